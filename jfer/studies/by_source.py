"""The scores of a study's row, on all samples and on each source dataset's."""

from typing import Any

import numpy as np
from natsort import natsorted

from jfer.tasks.bootstrap import Predictions, score_predictions


def scores_with_sources(
    predictions: Predictions, sources: np.ndarray | None, seed: int
) -> dict[str, Any]:
    """Scores as in `metrics.json`, with `per_dataset` if each sample's source is given."""
    names = [] if sources is None else natsorted(set(sources.tolist()) - {""})
    per_dataset = {
        name: score_predictions(predictions.of_rows(sources == name), seed) for name in names
    }
    return {**score_predictions(predictions, seed), "per_dataset": per_dataset}
