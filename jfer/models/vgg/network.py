"""VGG-16 (Simonyan and Zisserman, 2015), as its convolutions and its two dense layers."""

import functools
import itertools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Float

from jfer.features.checks import check_array
from jfer.models.grouping import few_at_a_time
from jfer.models.vgg.winograd import winograd_conv, winograd_kernel
from jfer.platforms import by_platform
from jfer.types import Array

BLOCKS = ((64, 64), (128, 128), (256, 256, 256), (512, 512, 512), (512, 512, 512))

_PIXELS_AT_ONCE = 3200


def feature_count(side: int, blocks: int) -> int:
    """How many values the first `blocks` blocks give for a square image."""
    return (side // 2**blocks) ** 2 * BLOCKS[blocks - 1][-1]


def _by_winograd(layer: nnx.Conv) -> Callable[[jax.Array], jax.Array]:
    kernel, bias = winograd_kernel(layer.kernel[...]), layer.bias[...]  # type: ignore[index]
    return lambda images: winograd_conv(images, kernel) + bias[None, None, None]


def _block(layers: Sequence[Callable[[jax.Array], jax.Array]], images: jax.Array) -> jax.Array:
    for layer in layers:
        images = nnx.relu(layer(images))
    even = images[:, : images.shape[1] // 2 * 2, : images.shape[2] // 2 * 2]
    return functools.reduce(jnp.maximum, [even[:, y::2, x::2] for y in (0, 1) for x in (0, 1)])


def _block_on_cpu(layers: Sequence[nnx.Conv], images: jax.Array) -> jax.Array:
    fastest = [one if one.in_features == 3 else _by_winograd(one) for one in layers]
    return few_at_a_time(functools.partial(_block, fastest), images, _PIXELS_AT_ONCE)


class VggConvolutions(nnx.Module):
    """The convolutions of VGG-16: blocks of 3×3 convolutions with ReLU, each pooled by two.

    On CPU they are computed by Winograd's algorithm, a few images at a time.

    Args:
        blocks: how many of the five blocks, from the first.
        rngs: draws the first weights. `weights.convolution_params` gives pretrained ones.

    Examples:
        >>> def convolve(images):
        ...     return VggConvolutions(blocks=1, rngs=nnx.Rngs(0))(images)
        >>> jax.eval_shape(convolve, jnp.zeros((2, 32, 32, 3))).shape
        (2, 16, 16, 64)

    References:
        Simonyan and Zisserman, 2015.
    """

    def __init__(self, blocks: int = 5, *, rngs: nnx.Rngs) -> None:
        self.blocks = BLOCKS[:blocks]
        widths = itertools.pairwise(itertools.chain([3], *self.blocks))
        self.layers = nnx.List([nnx.Conv(*pair, (3, 3), rngs=rngs) for pair in widths])

    def __call__(self, images: Float[Array, "B H W 3"]) -> Float[jax.Array, "B h w C"]:
        """Give the last pooling's maps for images that `weights.preprocess` has prepared."""
        check_array("images", images, "B", "H", "W", 3)
        maps, remaining = jnp.asarray(images), iter(self.layers)
        for widths in self.blocks:
            layers = [next(remaining) for _ in widths]
            on_a_cpu, elsewhere = (
                functools.partial(form, layers) for form in (_block_on_cpu, _block)
            )
            maps = by_platform(maps, cpu=on_a_cpu, accelerator=elsewhere)
        return maps


def dropout(values: jax.Array, rate: float, key: jax.Array | None) -> jax.Array:
    """Flax's dropout, which is off if there is no key."""
    return nnx.Dropout(rate, deterministic=key is None)(values, rngs=key)


class VggDense(nnx.Module):
    """The dense layers fc6 and fc7 of VGG-16, each followed by ReLU and dropout.

    Args:
        inputs: the size of an image's flattened maps.
        width: the units of each layer.
        dropout: the rate after each layer.
        rngs: draws the first weights. `weights.dense_params` gives pretrained ones.

    Examples:
        >>> jax.eval_shape(lambda: VggDense(rngs=nnx.Rngs(0))(jnp.zeros((2, 25_088)))).shape
        (2, 4096)
    """

    def __init__(
        self, inputs: int = 25_088, width: int = 4096, dropout: float = 0.5, *, rngs: nnx.Rngs
    ) -> None:
        self.rate = dropout
        self.fc6, self.fc7 = (nnx.Linear(size, width, rngs=rngs) for size in (inputs, width))

    def __call__(
        self, features: Float[jax.Array, "... D"], key: jax.Array | None = None
    ) -> Float[jax.Array, "... width"]:
        """Give fc7's outputs for flattened maps. Dropout is on if there is a key."""
        keys = (None, None) if key is None else jax.random.split(key)
        for layer, layer_key in zip((self.fc6, self.fc7), keys, strict=True):
            features = dropout(nnx.relu(layer(features)), self.rate, layer_key)
        return features
