"""Passing a batch through some layers a few images at a time, as suits a CPU."""

from collections.abc import Callable

import jax
from jaxtyping import Float, Real


def few_at_a_time(
    layers: Callable[[jax.Array], jax.Array], images: Real[jax.Array, "B H W C"], pixels: int
) -> Float[jax.Array, "B h w O"]:
    """Apply `layers` to equal groups of images, small enough to stay in the cache.

    Args:
        layers: a function of a batch that treats each image on its own.
        images: the whole batch.
        pixels: the most pixels in a group. A larger image goes alone.

    Returns:
        What `layers(images)` gives.
    """
    count, height, width, _ = images.shape
    most = max(1, pixels // (height * width))
    size = max(size for size in range(1, most + 1) if count % size == 0)
    if size == count:
        return layers(images)
    results = jax.lax.map(layers, images.reshape(-1, size, *images.shape[1:]))
    return results.reshape(count, *results.shape[2:])
