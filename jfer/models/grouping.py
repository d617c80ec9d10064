"""Passing a batch through some layers a few images at a time, as suits a CPU."""

from collections.abc import Callable

import jax
from jaxtyping import Float, Real


def few_at_a_time(
    layers: Callable[[jax.Array], jax.Array], images: Real[jax.Array, "B H W C"], pixels: int
) -> Float[jax.Array, "B h w O"]:
    """In even groups of up to so many `pixels`: they stay in the cache, and share the weights."""
    count, height, width, _ = images.shape
    most = max(1, pixels // (height * width))
    size = max(size for size in range(1, most + 1) if count % size == 0)
    if size == count:
        return layers(images)
    results = jax.lax.map(layers, images.reshape(-1, size, *images.shape[1:]))
    return results.reshape(count, *results.shape[2:])
