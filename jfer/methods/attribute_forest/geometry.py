"""Distances between landmarks as features, for one of attribute-forest's ablations."""

import collections
import copy

import numpy as np

from jfer.datasets.dataset import Dataset
from jfer.errors import JferError
from jfer.features.stills import landmark_geometry
from jfer.parallel.mapping import map_samples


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
