"""EfficientNet B0 to B3, whole or as a run of its stages.

The stages are numbered as in the paper's table: 1 is the stem, 2 to 8 are inverted residual
blocks, and 9 is the last 1×1 convolution. Images are (batch, H, W, 3) RGB, or grey with one
channel, from 0 to 255. Padding and normalisation are those of timm's `efficientnet_b*`.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Float, Real

from jfer.features.checks import check_array
from jfer.models.efficientnet.convolution import Maps, convolve
from jfer.models.grouping import few_at_a_time
from jfer.platforms import on_cpu
from jfer.types import Array

type Variant = Literal["b0", "b1", "b2", "b3"]
type Vector = Float[jax.Array, " C"]
STAGES = 9

_WIDTH_AND_DEPTH = frozendict(b0=(1.0, 1.0), b1=(1.0, 1.1), b2=(1.1, 1.2), b3=(1.2, 1.4))
_MEAN = 255 * np.array([0.485, 0.456, 0.406], np.float32)
_DEVIATION = 255 * np.array([0.229, 0.224, 0.225], np.float32)
_MOMENTUM, _EPSILON = 0.9, 1e-5
_PIXELS_AT_ONCE = 200


class StageShape(NamedTuple):
    """A stage's output channels, blocks, kernel side, first stride and inner widening."""

    channels: int
    repeats: int = 1
    size: int = 1
    stride: int = 1
    expansion: int = 6


_B0 = (
    StageShape(32, size=3, stride=2),
    StageShape(16, 1, 3, 1, expansion=1),
    StageShape(24, 2, 3, 2),
    StageShape(40, 2, 5, 2),
    StageShape(80, 3, 3, 2),
    StageShape(112, 3, 5, 1),
    StageShape(192, 4, 5, 2),
    StageShape(320, 1, 3, 1),
    StageShape(1280),
)


def stage(variant: Variant, number: int) -> StageShape:
    """A stage of B0, widened to a multiple of eight channels and deepened."""
    base, (width, depth) = _B0[number - 1], _WIDTH_AND_DEPTH[variant]
    wanted = base.channels * width
    channels = 8 * math.floor(wanted / 8 + 0.5)
    if channels < 0.9 * wanted:  # rounding may not cost more than a tenth
        channels += 8
    repeats = math.ceil(base.repeats * depth) if 1 < number < STAGES else 1
    return base._replace(channels=channels, repeats=repeats)


def _silu(x: jax.Array) -> jax.Array:
    half = 0.5 * x  # XLA's tanh is faster than its exponential and division
    return half + half * jnp.tanh(half)


def _wide(vector: Vector) -> Float[jax.Array, "1 1 1 C"]:
    return vector[None, None, None]


def _normalised(
    maps: Maps, scale: Vector, bias: Vector, mean: Vector, variance: Vector, activates: bool
) -> Maps:
    factor = scale * jax.lax.rsqrt(variance + _EPSILON)
    result = maps * _wide(factor) + _wide(bias - mean * factor)
    return (_silu(result) if activates else result).astype(maps.dtype)


# May be computed again in the backward pass, so that only its input need be held.
@functools.partial(jax.checkpoint, static_argnums=3)
def _by_the_batch(
    maps: Maps, scale: Vector, bias: Vector, activates: bool
) -> tuple[Maps, tuple[Vector, Vector]]:
    exact = maps.astype(jnp.float32)
    mean = exact.mean((0, 1, 2))
    variance = jnp.maximum(jnp.square(exact).mean((0, 1, 2)) - mean**2, 0)
    return _normalised(maps, scale, bias, mean, variance, activates), (mean, variance)


class _Convolution(nnx.Module):
    """A kernel, the batch norm that follows it, and mostly SiLU."""

    def __init__(self, shape: tuple[int, ...], rngs: nnx.Rngs, *, activates: bool = True) -> None:
        self.activates = activates
        deviation = math.sqrt(2 / math.prod(shape[:-1]))
        self.kernel = nnx.Param(deviation * jax.random.normal(rngs(), shape))
        self.scale = nnx.Param(jnp.ones(shape[-1]))
        self.bias = nnx.Param(jnp.zeros(shape[-1]))
        self.mean = nnx.BatchStat(jnp.zeros(shape[-1]))
        self.variance = nnx.BatchStat(jnp.ones(shape[-1]))

    def normalise(self, maps: Maps, training: bool) -> Maps:
        scale, bias, mean, variance = (
            one[...] for one in (self.scale, self.bias, self.mean, self.variance)
        )
        if not training:
            return _normalised(maps, scale, bias, mean, variance, self.activates)
        maps, (batch_mean, batch_variance) = _by_the_batch(maps, scale, bias, self.activates)
        self.mean[...] = _MOMENTUM * mean + (1 - _MOMENTUM) * batch_mean
        self.variance[...] = _MOMENTUM * variance + (1 - _MOMENTUM) * batch_variance
        return maps

    def __call__(self, maps: Maps, training: bool, stride: int = 1) -> Maps:
        kernel = self.kernel[...]
        side = len(kernel) if kernel.ndim > 2 else 1
        kernel = kernel.reshape(side, side, -1, kernel.shape[-1])
        maps = convolve(maps.astype(kernel.dtype), kernel, stride, training=training)
        return self.normalise(maps, training)


class _Stem(_Convolution):
    def __call__(self, images: Maps, training: bool, stride: int = 2) -> Maps:
        standard = (images - _MEAN[None, None, None]) / _DEVIATION[None, None, None]
        return super().__call__(standard, training, stride)


class _Block(nnx.Module):
    """Expand, filter each channel, gate the channels by their means, and project."""

    def __init__(self, inputs: int, shape: StageShape, stride: int, rngs: nnx.Rngs) -> None:
        inner, squeezed = inputs * shape.expansion, inputs // 4
        self.stride = stride
        self.expand = _Convolution((inputs, inner), rngs) if inner > inputs else None
        self.filter = _Convolution((shape.size, shape.size, inner), rngs)
        self.squeeze = nnx.Linear(inner, squeezed, rngs=rngs)
        self.excite = nnx.Linear(squeezed, inner, rngs=rngs)
        self.project = _Convolution((inner, shape.channels), rngs, activates=False)

    def __call__(self, maps: Maps, training: bool) -> Maps:
        inner = self.expand(maps, training) if self.expand else maps
        inner = self.filter(inner, training, self.stride)
        gate = jax.nn.sigmoid(self.excite(_silu(self.squeeze(inner.mean((1, 2))))))
        result = self.project(inner * gate[:, None, None], training)
        return result + maps.astype(result.dtype) if result.shape == maps.shape else result


def _in_turn(layers: Sequence[Callable[[Maps, bool], Maps]], training: bool, maps: Maps) -> Maps:
    for layer in layers:
        maps = layer(maps, training)
    return maps


class EfficientNet(nnx.Module):
    """EfficientNet without its classifier, whole or as a run of its stages.

    Args:
        variant: `"b0"` to `"b3"`.
        first: the first stage, from 1, which is the stem.
        last: the last stage, up to 9, which is the final 1×1 convolution.
        rngs: draws the first weights. `weights.efficientnet_state` gives pretrained ones.

    Examples:
        >>> def convolve(images):
        ...     return EfficientNet("b3", last=2, rngs=nnx.Rngs(0))(images)
        >>> jax.eval_shape(convolve, jnp.zeros((2, 64, 64, 3))).shape
        (2, 32, 32, 24)

    References:
        Tan and Le, 2019, arXiv:1905.11946.
    """

    def __init__(
        self, variant: Variant = "b0", *, first: int = 1, last: int = STAGES, rngs: nnx.Rngs
    ) -> None:
        layers: dict[str, nnx.Module] = {}
        for number in range(first, last + 1):
            shape = stage(variant, number)
            inputs = stage(variant, number - 1).channels if number > 1 else 3
            if number == 1:
                layers["1_0"] = _Stem((3, 3, inputs, shape.channels), rngs)
            elif number == STAGES:
                layers["9_0"] = _Convolution((inputs, shape.channels), rngs)
            else:
                layers[f"{number}_0"] = _Block(inputs, shape, shape.stride, rngs)
                for repeat in range(1, shape.repeats):
                    layers[f"{number}_{repeat}"] = _Block(shape.channels, shape, 1, rngs)
        self.layers = nnx.Dict({f"stage{name}": layer for name, layer in layers.items()})

    def __call__(self, maps: Real[Array, "B H W C"], *, training: bool = False) -> Maps:
        """Give the last stage's maps.

        Args:
            maps: images from 0 to 255 if the first stage is 1, or else the maps of the one before.
            training: whether batch norm uses the batch's statistics, and updates its own. Outside
                jfer's own training loop, a CPU then needs `jfer.with_cpu_forms` to be fast.
        """
        check_array("maps", maps, "B", "H", "W", "C")
        result = jnp.asarray(maps)
        in_groups = not training and on_cpu()
        for _, names in itertools.groupby(sorted(self.layers), lambda name: name.split("_")[0]):
            run = functools.partial(_in_turn, [self.layers[name] for name in names], training)
            result = few_at_a_time(run, result, _PIXELS_AT_ONCE) if in_groups else run(result)
        return result
