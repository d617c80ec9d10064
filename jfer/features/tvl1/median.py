"""A 5×5 median filter made of elementwise operations, which XLA fuses and vectorises."""

import jax
import jax.numpy as jnp
from jaxtyping import Float

_SORTING_NETWORKS = frozendict(
    {
        3: ((0, 1), (1, 2), (0, 1)),
        5: ((0, 1), (3, 4), (2, 4), (2, 3), (0, 3), (0, 2), (1, 4), (1, 3), (1, 2)),
    }
)


def _sorted(values: list[jax.Array]) -> list[jax.Array]:
    """Sort three or five arrays elementwise. XLA drops the comparisons that nobody reads."""
    values = list(values)
    for i, j in _SORTING_NETWORKS[len(values)]:
        # Faster than minimum and maximum, which also propagate NaN.
        a, b = values[i], values[j]
        is_sorted = jax.lax.lt(a, b)  # lax traces several times as fast as jax.numpy
        values[i], values[j] = jax.lax.select(is_sorted, a, b), jax.lax.select(is_sorted, b, a)
    return values


def median_5x5(planes: Float[jax.Array, "C H W"]) -> Float[jax.Array, "C H W"]:
    """The median of each pixel's 5×5 window, with edges repeated.

    Once a window's columns and then its rows are sorted, its median is the middle one of three
    values: the median of the main anti-diagonal, the maximum of the one before, and the minimum
    of the one after. Neighbouring windows share their sorted columns.
    """
    _, height, width = planes.shape
    padded = jnp.pad(planes, ((0, 0), (2, 2), (2, 2)), mode="edge")
    columns = jnp.stack(_sorted([padded[:, y : y + height] for y in range(5)]))
    grid = [_sorted([columns[y, ..., x : x + width] for x in range(5)]) for y in range(5)]

    before = [grid[y][3 - y] for y in range(4)]
    main = [grid[y][4 - y] for y in range(5)]
    after = [grid[y][5 - y] for y in range(1, 5)]
    candidates = [
        _sorted([*before, before[0]])[4],
        _sorted(main)[2],
        _sorted([*after, after[0]])[0],
    ]
    return _sorted(candidates)[1]
