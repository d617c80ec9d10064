"""Whether a model declines to answer for a sample, and why."""

import numpy as np
from jaxtyping import UInt8

from jfer.deployment.declining.distances import (
    FeatureSpread,
    MeanFace,
    face_vector,
    feature_vector,
    middle_face,
)
from jfer.methods.saved import SavedModel

DECLINED = "declined: "
"""The start of the note of a row that has no answer because it lies beyond a limit."""


def _objection(cause: str, distance: float, limit: float) -> str:
    return f"{DECLINED}{cause} (distance {distance:.3g}, limit {limit:.3g})"


def face_objection(model: SavedModel, faces: UInt8[np.ndarray, "T H W ..."]) -> str:
    """Why the model declines a sample with those aligned faces; blank if it does not."""
    if "face" not in model.references:
        return ""
    vector, limit = face_vector(middle_face(faces)), model.card["limit"]["face"]
    (distance,) = MeanFace(*model.references["face"]).distances(vector[None])
    if distance <= limit:
        return ""
    is_seen = vector[-1]
    cause = "the face looks unlike the training faces" if is_seen else "it seems to show no face"
    return _objection(cause, distance, limit)


def feature_objection(model: SavedModel, features: np.ndarray) -> str:
    """Why the model declines a sample with those features; blank if it does not."""
    if "features" not in model.references:
        return ""
    vector = feature_vector(model.pipeline.extractor, features)
    (distance,) = FeatureSpread(*model.references["features"]).distances(vector[None])
    limit = model.card["limit"]["features"]
    if distance <= limit:
        return ""
    return _objection("its features lie too far from the training data", distance, limit)
