"""Scores of action units that were found, against those that were labelled."""

import numpy as np
from jaxtyping import Bool, Float

from jfer.tasks.task import Metric

UNIT_METRIC = Metric("f1", "F1")


def unit_scores(
    labelled: Bool[np.ndarray, "N U"], found: Bool[np.ndarray, "*grid N U"]
) -> Float[np.ndarray, "*grid U"]:
    """Each unit's binary F1. NaN for a unit that no sample is labelled with."""
    total = np.where(labelled.any(0), labelled.sum(0) + found.sum(-2), np.nan)
    return 2 * (labelled & found).sum(-2) / total


def mean_unit_score(
    labelled: Bool[np.ndarray, "N U"], found: Bool[np.ndarray, "*grid N U"]
) -> Float[np.ndarray, "*grid"]:
    """The mean of `unit_scores` over the units that occur, or zero if none does."""
    occurring = labelled.any(0).sum()
    return np.asarray(np.nansum(unit_scores(labelled, found), axis=-1) / max(occurring, 1))
