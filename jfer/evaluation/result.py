"""What an experiment yields, and its plain-text files."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jfer.reports.tables import csv_text

SCORE_NAMES = {
    "uf1": "UF1",
    "uar": "UAR",
    "accuracy": "Accuracy",
    "mean_subject_accuracy": "Mean per-subject accuracy",
}
PROTOCOL_NAMES = {
    "loso": "leave-one-subject-out",
    "kfold": "subject-wise k-fold",
    "split": "fixed split",
}


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
    """A finished run.

    Attributes:
        metrics: the content of `metrics.json`.
        predictions: the columns of `predictions.csv`, with rows in dataset order.
        folder: where the run and its `report.html` lie.
        folds: the name of the fold that tested each row of `predictions`.
        seconds: spent fitting and predicting, with compiling but without extraction.
    """

    metrics: Mapping[str, Any]
    predictions: Mapping[str, np.ndarray]
    folder: Path
    folds: np.ndarray
    seconds: float

    def __repr__(self) -> str:
        shown = (f"{key}={self.metrics[key]:.3f}" for key in ("uf1", "uar", "accuracy"))
        leak_free, coverage = self.metrics["leak_free"], self.metrics["coverage"]
        covers = f"{coverage['scored']} of {coverage['test_samples']} samples"
        covers += f", {len(coverage['classes'])} classes"
        return f"Result({', '.join(shown)}, {covers=}, {leak_free=}, folder='{self.folder}')"


def result_files(result: Result) -> dict[str, str]:
    metrics = json.dumps(result.metrics, indent=2, ensure_ascii=False, allow_nan=False)
    return {"predictions.csv": csv_text(result.predictions), "metrics.json": metrics}
