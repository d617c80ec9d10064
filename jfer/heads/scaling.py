"""Standardising features."""

import numpy as np
from jaxtyping import Float

_VARIANCE_FLOOR = 0.01  # of the mean variance, so that nearly dead features are not blown up


def mean_and_scale(
    features: Float[np.ndarray, "N D"],
) -> tuple[Float[np.ndarray, " D"], Float[np.ndarray, " D"]]:
    mean, variance = features.mean(0, dtype=float), features.var(0, dtype=float)
    return mean, np.sqrt(variance + _VARIANCE_FLOOR * (variance.mean() or 1))
