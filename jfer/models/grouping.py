"""Passing a batch through some layers a few images at a time, as suits a CPU."""

from collections.abc import Callable

import jax
from jaxtyping import Float, Real

from jfer.types import Tree


def _group_size(images: jax.Array, pixels: int) -> int:
    """The largest that divides the batch and has at most so many pixels; or else one."""
    count, height, width = images.shape[:3]
    most = max(1, pixels // (height * width))
    return max(size for size in range(1, most + 1) if count % size == 0)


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
    count, size = len(images), _group_size(images, pixels)
    if size == count:
        return layers(images)
    results = jax.lax.map(layers, images.reshape(-1, size, *images.shape[1:]))
    return results.reshape(count, *results.shape[2:])


def mean_loss_by_groups(
    loss: Callable[[Tree, jax.Array], jax.Array],
    params: Tree,
    images: Real[jax.Array, "B H W"],
    pixels: int,
) -> Float[jax.Array, ""]:
    """A mean loss whose gradient is taken a group at a time, while its maps are in the cache.

    Args:
        loss: the mean loss of some parameters over a batch, each image on its own.
        params: what it can be differentiated by. The images count as constants.
        images: the whole batch.
        pixels: the most pixels in a group.

    Returns:
        What `loss(params, images)` gives.
    """
    size = _group_size(images, pixels)
    if size == len(images):
        return loss(params, images)

    def with_gradient(params: Tree, images: jax.Array) -> tuple[jax.Array, Tree]:
        groups = images.reshape(-1, size, *images.shape[1:])
        each = jax.lax.map(lambda group: jax.value_and_grad(loss)(params, group), groups)
        return jax.tree.map(lambda leaf: leaf.mean(0), each)

    def scaled(gradient: Tree, factor: jax.Array) -> tuple[Tree, None]:
        return jax.tree.map(lambda leaf: (factor * leaf).astype(leaf.dtype), gradient), None

    grouped = jax.custom_vjp(loss)
    grouped.defvjp(with_gradient, scaled)
    return grouped(params, images)
