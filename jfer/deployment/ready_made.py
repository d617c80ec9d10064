"""An image classifier that was trained elsewhere, opened as if jfer had saved it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jfer.methods.saved import SavedModel
from jfer.store import model_folder
lazy from jfer.methods.transformers.hub_classifier import is_classifier, open_classifier


def is_ready_made(place: Path) -> bool:
    """Whether that is a transformers model's folder or a name on the hub, and no model of jfer's.

    A missing folder inside one that exists is a slip, and is not looked for on the hub.
    """
    is_slip = not place.exists() and place.parent.is_dir()
    return not (is_slip or (place / model_folder.RECORD).exists()) and is_classifier(place)


def open_ready_made(place: Path, overrides: Mapping[str, Any] | None) -> SavedModel:
    """The classifier, with a card that claims nothing about its training."""
    name = str(place) if place.exists() else place.as_posix()
    method, pipeline, state, labels = open_classifier(name, overrides)
    some_scores = np.full((1, len(labels)), 1 / len(labels))
    card = {
        "method": method.method,
        "weights": name,
        "code": None,
        "data": "unknown data",
        "kind": "stills",
        "cropped": False,
        "feature_shape": None,
        method.task_type.names_key: list(labels),
        "calibration": method.task_type(labels).calibrate(some_scores, None),
        "limit": None,
    }
    return SavedModel(method, pipeline, state, card, seen=np.zeros(0, np.uint64))
