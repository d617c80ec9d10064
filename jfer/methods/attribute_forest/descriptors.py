"""The features without a network that attribute-forest's ablations compare it with."""

import collections
import copy
from typing import Literal

import jax
import numpy as np
from jaxtyping import Float, UInt8

from jfer.datasets.dataset import Dataset
from jfer.errors import JferError
from jfer.features.gabor import gabor_magnitudes
from jfer.features.stills import dense_sift, hog, landmark_geometry
from jfer.methods.attribute_forest.network import Still
from jfer.parallel.mapping import map_samples
from jfer.types import Array

_CELLS = 8  # along each side of the face


class Descriptor(Still):
    kind: Literal["hog", "sift", "gabor"]

    def __call__(self, faces: UInt8[Array, "1 H W"]) -> Float[jax.Array, " D"]:
        face, cell = faces[0], faces.shape[1] // _CELLS
        if self.kind == "hog":
            return hog(face, cell=cell)
        return (
            dense_sift(face) if self.kind == "sift" else gabor_magnitudes(face, stride=cell).ravel()
        )


def with_geometry(dataset: Dataset) -> Dataset:
    """The dataset as features: the distances between its landmarks."""
    if dataset.stage == "features":
        return dataset
    cells = dataset.columns.get("landmarks", np.full(len(dataset), ""))
    counts = [len(cell.split()) // 2 for cell in cells.tolist()]
    if not any(counts):
        raise JferError(
            f"features.kind=geometry needs landmarks, and {dataset.name} has none. RAF-DB, "
            "AffectNet and CK+ ship them, and a manifest takes a 'landmarks' column."
        )
    usual = collections.Counter(filter(None, counts)).most_common(1)[0][0]
    dataset = dataset.without(
        {
            row: f"it has {count or 'no'} landmarks, and most samples have {usual}"
            for row, count in enumerate(counts)
            if count != usual
        }
    )
    points = [np.array(cell.split(), np.float32) for cell in dataset.columns["landmarks"].tolist()]
    features = map_samples(landmark_geometry, np.reshape(points, (-1, usual, 2)))
    return copy.replace(dataset, stage="features", inputs=features)
