"""The estimate from which a unit counts as present."""

import numpy as np
from jaxtyping import Bool, Float
lazy from scipy import special

from jfer.types import Array

EVEN = 0.5
NEVER = 1.0

_LOG_ODDS = np.linspace(-7, 7, 281)
_SMALLEST = 1e-6


def best_threshold(estimates: Float[np.ndarray, " N"], present: Bool[np.ndarray, " N"]) -> float:
    """The threshold with the best F1 on held-out estimates, steadied against chance.

    With a dozen positives, the very best threshold hangs on single samples. So this is a mean
    over all thresholds, in log odds, weighted by F1 to the power of twice the number of positives.
    It lies in the middle of a clean gap, and tends to the very best as samples grow.

    Args:
        estimates: each sample's estimated probability, from a model that has not seen it.
        present: whether the sample shows the unit.

    Returns:
        A probability. It is `NEVER` if no sample shows the unit.

    Example:
        >>> estimates = np.repeat([0.02, 0.1, 0.4, 0.9], 10)
        >>> round(best_threshold(estimates, estimates > 0.3), 1)
        0.2
    """
    if not present.any():
        return NEVER

    def count_above(values: np.ndarray) -> np.ndarray:
        return len(values) - np.searchsorted(np.sort(values), special.expit(_LOG_ODDS))

    hits = count_above(estimates[present])
    if not hits.any():
        return float(special.expit(_LOG_ODDS[0]))
    f1 = 2 * hits / (count_above(estimates) + present.sum())
    weights = (f1 / f1.max()) ** (2 * present.sum())
    return float(special.expit(np.average(_LOG_ODDS, weights=weights)))


def shifted(
    estimates: Float[Array, "*rows C"], thresholds: Float[Array, " C"]
) -> Float[Array, "*rows C"]:
    """Estimates whose odds are divided by those of the thresholds, which so come to one half.

    Example:
        >>> shifted(np.array([0.2, 0.2, 1.3]), np.array([0.2, 0.5, NEVER])).round(3).tolist()
        [0.5, 0.2, 0.0]
    """
    estimates = estimates.clip(_SMALLEST, 1 - _SMALLEST)
    thresholds = thresholds.reshape((1,) * (estimates.ndim - 1) + (-1,))
    present = estimates * (1 - thresholds)
    absent = (1 - estimates) * thresholds
    total = present + absent
    return present / total
