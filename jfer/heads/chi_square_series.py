"""The chi-square kernel as a plain product of a few terms per feature.

For one feature, `2xy / (|x| + |y|)` is a series of products `c_k(x) c_k(y)` that converges
geometrically: Li, Lebanon and Sminchisescu, "A linear approximation to the χ² kernel with geometric
convergence". Each term has a pivot, a value at which the series is exact from that term on.
"""

from typing import Any

import numpy as np
from jaxtyping import Float

from jfer.types import Array

_MOST_TERMS = 24
_TOLERANCE = 1e-4  # of the variance in the kernel's space, and so below an SVM solver's own
_TINY = 1e-30


def _next_term(rest: Any, sizes: Any, pivots: Array) -> tuple[Any, Any]:
    """One term of each feature, and what is left of the features after it."""
    total = sizes + pivots + _TINY
    return 2 * pivots**0.5 * (rest / total), rest * ((sizes - pivots) / total)


def fit_pivots(features: Float[np.ndarray, "N D"]) -> Float[np.ndarray, "terms D"]:
    """Add pivots, each at the median of the error that is left, until that error is negligible."""
    rest = np.take_along_axis(features, np.abs(features).argsort(0), axis=0).astype(np.float32)
    sizes, pivots, variance = np.abs(rest), list[np.ndarray](), 0.0
    while len(pivots) < _MOST_TERMS:
        errors = (rest * (rest / (sizes + _TINY))).cumsum(0, dtype=float)  # on the diagonal
        if pivots and errors[-1].sum() / len(features) <= _TOLERANCE * variance:
            break
        median = (errors >= errors[-1] / 2).argmax(0)
        pivots.append(np.take_along_axis(sizes, median[None], axis=0))
        term, rest = _next_term(rest, sizes, pivots[-1])
        variance += term.var(0, dtype=float).sum()
    return np.concatenate(pivots)


def series_terms(features: Float[Array, "N D"], pivots: Float[Array, "terms D"]) -> Any:
    """Rows whose products are the kernel: each feature's first term, then each one's second, ...

    The result, of shape (N, terms × D), is an array of the same library as `features`.

    >>> pair = np.array([[1.0], [3.0]], np.float32)
    >>> first, second = series_terms(pair, fit_pivots(pair))
    >>> round(float(first @ second), 5)
    1.5
    """
    sizes, rest, terms = abs(features), features, []
    for index in range(len(pivots)):
        term, rest = _next_term(rest, sizes, pivots[index : index + 1])
        terms.append(term)
    return rest.__array_namespace__().concat(terms, axis=1)
