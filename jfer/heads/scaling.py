"""What heads do with features before they fit: scaling, distances and padding."""

import numpy as np
from jaxtyping import Float, Shaped

_VARIANCE_FLOOR = 0.01  # of the mean variance, so that nearly dead features are not blown up


def mean_and_scale(
    features: Float[np.ndarray, "N D"],
) -> tuple[Float[np.ndarray, " D"], Float[np.ndarray, " D"]]:
    """What standardises each feature: its mean, and its deviation with a floor under it."""
    mean, variance = features.mean(0, dtype=float), features.var(0, dtype=float)
    return mean, np.sqrt(variance + _VARIANCE_FLOOR * (variance.mean() or 1))


def squared_distances(
    first: Float[np.ndarray, "N D"], second: Float[np.ndarray, "M D"]
) -> Float[np.ndarray, "N M"]:
    """The squared Euclidean distance between each pair of rows."""
    lengths = np.square(first).sum(1)[:, None] + np.square(second).sum(1)
    return np.maximum(lengths - 2 * (first @ second.T), 0)


def next_power_of_two(count: int) -> int:
    """The smallest power of two that is at least `count`."""
    return 2 ** (count - 1).bit_length()


def pad_rows(rows: np.ndarray, count: int) -> np.ndarray:
    """Add zero rows until there are `count`."""
    padded = np.zeros((count, *rows.shape[1:]), rows.dtype)  # np.pad would write every zero
    padded[: len(rows)] = rows
    return padded


def pad_to_power_of_two(rows: Shaped[np.ndarray, "N D"]) -> Shaped[np.ndarray, "S D"]:
    """Add zero rows, so that folds of different sizes share compiled code."""
    return pad_rows(rows, next_power_of_two(len(rows)))
