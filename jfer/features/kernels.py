"""Kernels between two sets of feature vectors."""

import itertools
from collections.abc import Sequence
from typing import Literal

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Float

from jfer.types import Array

AdditiveKernel = Literal["chi-square", "intersection"]

_STEP = 4  # features in one pass; with eight, XLA no longer vectorises the chi-square on CPU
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

    def add(total: jax.Array, pair: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        xs, ys = pair
        return total + sum(_TERMS[kernel](xs[i, :, None], ys[i]) for i in range(len(xs))), None

    def in_steps(columns: Array) -> jax.Array:
        padded = jnp.pad(jnp.asarray(columns, jnp.float32), ((0, -len(columns) % _STEP), (0, 0)))
        return padded.reshape(-1, _STEP, columns.shape[1])

    zero = jnp.zeros((first.shape[1], second.shape[1]), jnp.float32)
    return jax.lax.scan(add, zero, (in_steps(first), in_steps(second)))[0]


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
