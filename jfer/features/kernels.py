"""Kernels between two sets of feature vectors."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jfer.features.checks import check_array
from jfer.platforms import by_platform
from jfer.types import Array

type AdditiveKernel = Literal["chi-square", "intersection"]

_STEP = 8  # features in one pass
_LANES = 8  # floats in one vector instruction
_TILE_ENTRIES = 2**16  # for one core
_SHARED_TILE_ENTRIES = 2**18  # for all cores together
_LONGEST_SUM = 4096  # on a GPU, XLA keeps a hundred partial results of each longer one
_TINY = 1e-30


def _check_pair(first: Array, second: Array) -> None:
    check_array("first", first, "N", "D")
    check_array("second", second, "M", first.shape[1])


def rbf_kernel(
    first: Float[Array, "N D"], second: Float[Array, "M D"], gamma: float | Array
) -> Float[jax.Array, "N M"]:
    """Compute the Gaussian kernel, `exp(−gamma |x − y|²)`.

    Args:
        first: N vectors, one per row.
        second: M vectors of the same length.
        gamma: larger values make the kernel narrower.

    Returns:
        The kernel between each row of `first` and each row of `second`.

    Examples:
        >>> rbf_kernel(jnp.zeros((1, 2)), jnp.zeros((2, 2)), 0.5).tolist()
        [[1.0, 1.0]]
    """
    _check_pair(first, second)
    products = jnp.matmul(first, second.T, precision="highest")
    distances = jnp.square(first).sum(1)[:, None] + jnp.square(second).sum(1)[None] - 2 * products
    return jnp.exp(-gamma * jnp.maximum(distances, 0))


@jax.custom_jvp
def _chi_square(x: jax.Array, y: jax.Array) -> jax.Array:
    return 2 * x * y / (jnp.abs(x) + (jnp.abs(y) + _TINY))


@_chi_square.defjvp
def _chi_square_jvp(
    primals: tuple[jax.Array, jax.Array], tangents: tuple[jax.Array, jax.Array]
) -> tuple[jax.Array, jax.Array]:
    """The quotient rule would square `_TINY`, which gives NaN where both bins are empty."""
    (x, y), (x_change, y_change) = primals, tangents
    total = jnp.abs(x) + jnp.abs(y)
    x_share, y_share = (one / jnp.where(total > 0, total, 1) for one in (x, y))
    change = 2 * y_share * jnp.abs(y_share) * x_change + 2 * x_share * jnp.abs(x_share) * y_change
    return _chi_square(x, y), change


def _intersection(x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.where(x < y, x, y)


_TERMS: frozendict[str, Callable[..., jax.Array]] = frozendict(
    {"chi-square": _chi_square, "intersection": _intersection}
)


def _sums_at_once(
    kernel: AdditiveKernel,
    first: Float[Array, "D N"],
    second: Float[Array, "D M"],
    counts: Sequence[int],
) -> Float[jax.Array, "counts N M"]:
    """The definition. On an accelerator XLA adds the terms up as it computes them."""
    xs, ys = jnp.asarray(first, jnp.float32).T, jnp.asarray(second, jnp.float32).T
    ends = sorted({*range(_LONGEST_SUM, counts[-1], _LONGEST_SUM), *counts})
    sums = (
        _TERMS[kernel](xs[:, None, start:stop], ys[None, :, start:stop]).sum(-1)
        for start, stop in itertools.pairwise([0, *ends])
    )
    totals = dict(zip(ends, itertools.accumulate(sums), strict=True))
    return jnp.stack([totals[count] for count in counts])


def _sums_in_steps(
    kernel: AdditiveKernel,
    first: Float[Array, "D N"],
    second: Float[Array, "D M"],
    counts: Sequence[int],
    all_cores: bool,
) -> Float[jax.Array, "counts N M"]:
    """For a CPU: `_STEP` features at a time, so that no array of size N×M×D exists."""
    stretches = list(itertools.pairwise([0, *counts]))
    # Each is filled up with zeros, which add nothing, to whole steps and one more.
    ends = np.cumsum([0, *(math.ceil((stop - start) / _STEP) + 1 for start, stop in stretches)])

    def in_steps(columns: Array, extra_rows: int = 0) -> jax.Array:
        parts = [
            jnp.pad(columns[start:stop], ((0, (start - stop) % _STEP + _STEP), (0, extra_rows)))
            for start, stop in stretches
        ]
        return jnp.concatenate(parts, dtype=jnp.float32).reshape(ends[-1], _STEP, -1)

    def sum_tile(xs: Float[jax.Array, "steps step n"]) -> Float[jax.Array, "counts n M"]:
        def add(step: jax.Array, carry: tuple) -> tuple:
            # Features wait one step in the carry. Sliced in the same loop as the sum, they would
            # stop XLA from vectorising it on CPU, which costs a factor of ten.
            total, x, y = carry
            terms = (_TERMS[kernel](x[i, :, None], y[i, None]) for i in range(_STEP))
            if all_cores:
                # This changes no step, but XLA runs a loop on one core unless it holds an
                # operation, such as a sort, that needs a library.
                step = jnp.sort(jnp.array([step, len(xs)]))[0]
            return total + sum(terms), xs[step], ys[step]

        def add_stretch(total: jax.Array, steps: tuple[Any, Any]) -> tuple[jax.Array, jax.Array]:
            total = jax.lax.fori_loop(*steps, add, (total, xs[-1], ys[-1]))[0]
            return total, total

        zero = jnp.zeros((xs.shape[2], width), jnp.float32)
        if len(counts) == 1:  # with fixed bounds, the loop can be differentiated
            return add_stretch(zero, (0, int(ends[1])))[1][None]
        return jax.lax.scan(add_stretch, zero, (ends[:-1], ends[1:]))[1]

    # Tiles of rows keep the running total in cache.
    rows, width = first.shape[1], second.shape[1]
    entries = _SHARED_TILE_ENTRIES if all_cores else _TILE_ENTRIES
    tiles = math.ceil(rows / math.ceil(entries / width))
    xs, ys = in_steps(first, -rows % tiles), in_steps(second)
    tiled = jnp.moveaxis(xs.reshape(len(xs), _STEP, tiles, -1), 2, 0)
    return jax.lax.map(sum_tile, tiled).swapaxes(0, 1).reshape(len(counts), -1, width)[:, :rows]


def _grams_by_thirds(
    kernel: AdditiveKernel, columns: Float[Array, "D N"], counts: Sequence[int]
) -> Float[jax.Array, "counts N N"]:
    """For a CPU: each third of the samples meets itself and the next. Symmetry gives the rest."""
    samples = columns.shape[1]
    third = math.ceil(samples / 3)
    width = _LANES * math.ceil(2 * third / _LANES)
    ring = jnp.pad(columns, ((0, 0), (0, 3 * third - samples)))
    ring = jnp.pad(ring, ((0, 0), (0, width)), mode="wrap")

    def from_third(start: jax.Array) -> jax.Array:
        window = jax.lax.dynamic_slice_in_dim(ring, start, width, axis=1)
        return _sums_in_steps(kernel, window[:, :third], window, counts, all_cores=False)

    sums = jax.lax.map(from_third, third * jnp.arange(3))
    (aa, bb, cc), (ab, bc, ca) = sums[..., :third], sums[..., third : 2 * third]
    return jnp.block([[aa, ab, ca.mT], [ab.mT, bb, bc], [ca, bc.mT, cc]])[:, :samples, :samples]


@functools.partial(jax.jit, static_argnums=0)
def additive_kernel(
    kernel: AdditiveKernel, first: Float[Array, "N D"], second: Float[Array, "M D"]
) -> Float[jax.Array, "N M"]:
    """Compute `chi_square_kernel` or `intersection_kernel`, chosen by name."""
    _check_pair(first, second)
    is_large = 4 * len(first) * len(second) > _TILE_ENTRIES  # else the cores would mostly wait
    counts = [first.shape[1]]
    return by_platform(
        first.T,
        second.T,
        cpu=functools.partial(_sums_in_steps, kernel, counts=counts, all_cores=is_large),
        accelerator=functools.partial(_sums_at_once, kernel, counts=counts),
    )[0]


def additive_kernel_row(
    kernel: AdditiveKernel, sample: Float[Array, " D"], others: Float[Array, "M D"]
) -> Float[jax.Array, " M"]:
    """One row of `additive_kernel`, in the form that suits a single sample."""
    return _TERMS[kernel](jnp.asarray(others), jnp.asarray(sample)[None]).sum(1)


def growing_grams(
    kernel: AdditiveKernel, columns: Float[Array, "D N"], counts: Sequence[int]
) -> Float[jax.Array, "counts N N"]:
    """The Gram matrix of the first `count` features, for each rising count, in one pass."""
    return by_platform(
        columns,
        cpu=functools.partial(_grams_by_thirds, kernel, counts=counts),
        accelerator=lambda columns: _sums_at_once(kernel, columns, columns, counts),
    )


def chi_square_kernel(
    first: Float[Array, "N D"], second: Float[Array, "M D"]
) -> Float[jax.Array, "N M"]:
    """Compute the additive chi-square kernel, `Σ 2xy / (|x| + |y|)`, with 0/0 as zero.

    Args:
        first: N histograms, one per row.
        second: M histograms of the same length.

    Returns:
        The kernel between each row of `first` and each row of `second`.

    Examples:
        >>> chi_square_kernel(jnp.array([[1.0, 0.0]]), jnp.array([[3.0, 0.0]])).tolist()
        [[1.5]]
    """
    return additive_kernel("chi-square", first, second)


def intersection_kernel(
    first: Float[Array, "N D"], second: Float[Array, "M D"]
) -> Float[jax.Array, "N M"]:
    """Compute the histogram intersection kernel, `Σ min(x, y)`.

    Args:
        first: N histograms, one per row.
        second: M histograms of the same length.

    Returns:
        The kernel between each row of `first` and each row of `second`.

    Examples:
        >>> intersection_kernel(jnp.array([[1.0, 4.0]]), jnp.array([[3.0, 2.0]])).tolist()
        [[3.0]]
    """
    return additive_kernel("intersection", first, second)
