"""The Fisher score: how well each feature, on its own, separates the classes."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int, Real

from jfer.features.checks import check_array
from jfer.platforms import by_platform
from jfer.types import Array

_MOST_TRACED_CLASSES = 256
_BLOCK_ENTRIES, _FEWEST_COLUMNS = 2**18, 64
_RESOLUTION = 1e-6  # of a float32 sum of squares


def masked_fisher_scores(
    features: Real[Array, "N D"], members: Bool[Array, "C N"], masks: Bool[Array, "M N"]
) -> Float[jax.Array, "M D"]:
    """`fisher_score` under several masks at once, from two matrix products.

    Args:
        features: one row per sample.
        members: for each class, the samples that belong to it.
        masks: for each score wanted, the samples to use.

    Returns:
        A row of scores for each mask.
    """
    used = jnp.any(masks, axis=0)
    values = jnp.asarray(features, jnp.float32)
    # Measured from a row in use, a constant feature is exactly zero and a large offset is gone.
    values = jnp.where(used[:, None], values - values[jnp.argmax(used)][None], 0)

    weights = jnp.asarray(masks[:, None] & members[None], jnp.float32)
    counts = weights.sum(-1, keepdims=True)
    sums = jnp.matmul(weights, values, precision="highest")
    squares = jnp.matmul(weights.sum(1), values * values, precision="highest")

    means = sums / jnp.maximum(counts, 1)
    overall = sums.sum(1, keepdims=True) / jnp.maximum(counts.sum(1, keepdims=True), 1)
    between = (counts * jnp.square(means - overall)).sum(1)
    within = jnp.maximum(squares - (sums * means).sum(1), _RESOLUTION * squares)
    return between / jnp.where(within > 0, within, 1)


def _in_blocks(
    score: Callable[[Array], jax.Array], features: Real[Array, "N D"]
) -> Float[jax.Array, " D"]:
    """Score some columns at a time. Memory for copies of them all costs more than the sums."""
    count = features.shape[1]
    width = min(count, max(_FEWEST_COLUMNS, _BLOCK_ENTRIES // max(len(features), 1)))

    def add_block(block: jax.Array, scores: jax.Array) -> jax.Array:
        columns = jax.lax.dynamic_slice_in_dim(features, block * width, width, axis=1)
        return jax.lax.dynamic_update_slice(scores, score(columns), [block * width])

    blocks = math.ceil(count / max(width, 1))  # the last is moved back, to end with the features
    return jax.lax.fori_loop(0, blocks, add_block, jnp.zeros(count, jnp.float32))


@functools.partial(jax.jit, static_argnums=3)
def _fisher_score(features: Array, labels: Array, mask: Array, classes: int) -> jax.Array:
    index = jnp.unique(labels, return_inverse=True, size=len(labels))[1]
    members = index[None] == jnp.arange(classes)[:, None]

    def score(columns: Array) -> jax.Array:
        return masked_fisher_scores(columns, members, jnp.asarray(mask, bool)[None])[0]

    scores = by_platform(features, cpu=functools.partial(_in_blocks, score), accelerator=score)
    return jnp.where(index.max() < classes, scores, jnp.nan)


def fisher_score(
    features: Real[Array, "N D"],
    labels: Int[Array, " N"],
    mask: Bool[Array, " N"] | None = None,
) -> Float[jax.Array, " D"]:
    """Score how well each feature, on its own, separates the classes.

    The score is between-class over within-class scatter, `Σ n_c (μ_c − μ)² / Σ_c Σ_i (x_i − μ_c)²`,
    where class c has n_c samples with mean μ_c, and μ is the mean of all.

    Args:
        features: one row per sample.
        labels: integers. Under `jit`, more than 256 distinct ones give NaN.
        mask: the samples to use; by default all. The others may hold anything.

    Returns:
        One score per feature. A constant feature scores zero, and one that is constant within each
        class scores about a million.

    Examples:
        >>> features = jnp.array([[0, 5, 0], [2, 5, 2], [4, 5, 0], [6, 5, 2]])
        >>> fisher_score(features, jnp.array([0, 0, 1, 1])).tolist()
        [4.0, 0.0, 0.0]
    """
    check_array("features", features, "N", "D")
    mask = np.ones(len(features), bool) if mask is None else mask
    check_array("labels", labels, len(features))
    check_array("mask", mask, len(features))
    traced = isinstance(labels, jax.core.Tracer)
    classes = min(len(labels), _MOST_TRACED_CLASSES) if traced else len(np.unique(labels))
    return _fisher_score(features, labels, mask, classes)
