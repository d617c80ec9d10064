"""What heads do with features before they fit: scaling, distances and filling up."""

import numpy as np
from jaxtyping import Float, Shaped

_VARIANCE_FLOOR = 0.01  # of the mean variance, so that nearly dead features are not blown up


def mean_and_scale(
    features: Float[np.ndarray, "N D"],
) -> tuple[Float[np.ndarray, " D"], Float[np.ndarray, " D"]]:
    mean, variance = features.mean(0, dtype=float), features.var(0, dtype=float)
    return mean, np.sqrt(variance + _VARIANCE_FLOOR * (variance.mean() or 1))


def squared_distances(
    first: Float[np.ndarray, "N D"], second: Float[np.ndarray, "M D"]
) -> Float[np.ndarray, "N M"]:
    lengths = np.square(first).sum(1)[:, None] + np.square(second).sum(1)
    return np.maximum(lengths - 2 * (first @ second.T), 0)


def fill_to_power_of_two(rows: Shaped[np.ndarray, "N D"]) -> Shaped[np.ndarray, "S D"]:
    """Add zero rows, so that folds of different sizes share compiled code."""
    return np.pad(rows, ((0, (1 << (len(rows) - 1).bit_length()) - len(rows)), (0, 0)))
