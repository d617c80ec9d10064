"""Kernels between two sets of feature vectors."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Float

from jfer.types import Array

AdditiveKernel = Literal["chi-square", "intersection"]

_STEP = 8  # features in one pass
_TILE_ENTRIES = 2**16
_TINY = 1e-30


def rbf_kernel(
    first: Float[Array, "N D"], second: Float[Array, "M D"], gamma: float | Array
) -> Float[jax.Array, "N M"]:
    """`exp(−gamma |x − y|²)` for each pair of rows."""
    chex.assert_rank([first, second], 2)
    products = jnp.matmul(first, second.T, precision="highest")
    distances = jnp.square(first).sum(1)[:, None] + jnp.square(second).sum(1) - 2 * products
    return jnp.exp(-gamma * jnp.maximum(distances, 0))


def _chi_square(x: jax.Array, y: jax.Array) -> jax.Array:
    return 2 * x * y / (jnp.abs(x) + (jnp.abs(y) + _TINY))


def _intersection(x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.where(x < y, x, y)


_TERMS = {"chi-square": _chi_square, "intersection": _intersection}


def _sum_of_terms(
    kernel: AdditiveKernel, first: Float[Array, "D N"], second: Float[Array, "D M"]
) -> Float[jax.Array, "N M"]:
    """A few features at a time, so that nothing of size N×M×D exists. Zeros add nothing."""

    def add(carry: tuple, following: tuple[jax.Array, jax.Array]) -> tuple[tuple, None]:
        # Features wait one step in the carry. Sliced in the same loop as the sum, they would stop
        # XLA from vectorising it on CPU, which costs a factor of ten.
        total, (xs, ys) = carry
        terms = (_TERMS[kernel](xs[i, :, None], ys[i]) for i in range(_STEP))
        return (total + sum(terms), following), None

    def in_steps(columns: Array, extra_rows: int = 0) -> jax.Array:
        filling = ((0, -len(columns) % _STEP + _STEP), (0, extra_rows))
        padded = jnp.pad(jnp.asarray(columns, jnp.float32), filling)
        return padded.reshape(-1, _STEP, padded.shape[1])

    def sum_tile(xs: Float[jax.Array, "steps step n"]) -> Float[jax.Array, "n M"]:
        zero = jnp.zeros((xs.shape[2], width), jnp.float32)
        return jax.lax.scan(add, (zero, (xs[-1], ys[-1])), (xs, ys))[0][0]

    # Tiles of rows keep the running total in cache.
    rows, width = first.shape[1], second.shape[1]
    tiles = math.ceil(rows / math.ceil(_TILE_ENTRIES / width))
    xs, ys = in_steps(first, -rows % tiles), in_steps(second)
    tiled = jnp.moveaxis(xs.reshape(len(xs), _STEP, tiles, -1), 2, 0)
    return jax.lax.map(sum_tile, tiled).reshape(-1, width)[:rows]


def additive_kernel(
    kernel: AdditiveKernel, first: Float[Array, "N D"], second: Float[Array, "M D"]
) -> Float[jax.Array, "N M"]:
    chex.assert_rank([first, second], 2)
    chex.assert_equal_shape_suffix([first, second], 1)
    return _sum_of_terms(kernel, first.T, second.T)


def additive_kernel_row(
    kernel: AdditiveKernel, sample: Float[Array, " D"], others: Float[Array, "M D"]
) -> Float[jax.Array, " M"]:
    """One row of `additive_kernel`, in the form that suits a single sample."""
    return _TERMS[kernel](jnp.asarray(others), jnp.asarray(sample)).sum(1)


def growing_grams(
    kernel: AdditiveKernel, columns: Float[Array, "D N"], counts: Sequence[int]
) -> Float[jax.Array, "counts N N"]:
    """The Gram matrix of the first `count` features, for each rising count, in one pass."""
    parts = [columns[start:stop] for start, stop in itertools.pairwise([0, *counts])]
    return jnp.stack(list(itertools.accumulate(_sum_of_terms(kernel, p, p) for p in parts)))


def chi_square_kernel(
    first: Float[Array, "N D"], second: Float[Array, "M D"]
) -> Float[jax.Array, "N M"]:
    """`Σ 2xy / (|x| + |y|)` for each pair of rows, with 0/0 as zero. Histograms are not negative.

    >>> chi_square_kernel(jnp.array([[1.0, 0.0]]), jnp.array([[3.0, 0.0]])).tolist()
    [[1.5]]
    """
    return additive_kernel("chi-square", first, second)


def intersection_kernel(
    first: Float[Array, "N D"], second: Float[Array, "M D"]
) -> Float[jax.Array, "N M"]:
    """`Σ min(x, y)` for each pair of rows."""
    return additive_kernel("intersection", first, second)
