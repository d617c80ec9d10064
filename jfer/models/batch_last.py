"""Layers for small networks on maps laid out as (channels, H, W, batch).

That is how `with_cpu_forms` lays them out too. Weights start, and statistics move, as in PyTorch.
"""

import math

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Float, Real

_MOMENTUM = 0.1
_EPSILON = 1e-5


def per_channel(values: Real[jax.Array, " C"], like: Float[jax.Array, "C ..."]) -> jax.Array:
    """Shape one value per channel so that it broadcasts over `like`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def windows(
    maps: Float[jax.Array, "C H W B"], side: int
) -> Float[jax.Array, "C h {side} w {side} B"]:
    """The whole pooling windows, each along axes 2 and 4."""
    channels, height, width, _ = maps.shape
    whole = maps[:, : height - height % side, : width - width % side]
    return whole.reshape(channels, height // side, side, width // side, side, -1)


def dropout(
    key: jax.Array | None, values: jax.Array, rate: float, *, shared: tuple[int, ...] = ()
) -> jax.Array:
    """Zero values at random, and scale the others to keep the mean.

    Args:
        key: a random key. Without one, nothing changes.
        values: any array.
        rate: the share to drop, which is rounded to 1/256.
        shared: the axes along which values are dropped together.
    """
    if key is None or not rate:
        return values
    shape = [1 if axis in shared else size for axis, size in enumerate(values.shape)]
    count, dropped = math.prod(shape), min(round(256 * rate), 255)
    # A byte per draw, since a hash for each would cost as much as the convolution.
    words = jax.random.bits(key, (math.ceil(count / 4),), jnp.uint32)
    draws = jax.lax.bitcast_convert_type(words, jnp.uint8).ravel()[:count].reshape(shape)
    return jnp.where(draws >= dropped, values * (256 / (256 - dropped)), 0)


class Weights(nnx.Module):
    """A kernel laid out as in `nnx.Conv` or `nnx.Linear`, and a bias."""

    def __init__(self, *shape: int, rngs: nnx.Rngs) -> None:
        bound = math.prod(shape[:-1]) ** -0.5
        kernel, bias = (  # flat, which compiles far faster
            jax.random.uniform(rngs(), (size,), minval=-bound, maxval=bound)
            for size in (math.prod(shape), shape[-1])
        )
        self.kernel, self.bias = nnx.Param(kernel.reshape(shape)), nnx.Param(bias)

    def add_bias(self, maps: Float[jax.Array, "O ..."]) -> Float[jax.Array, "O ..."]:
        return maps + per_channel(self.bias[...], maps)

    def dense(self, maps: Float[jax.Array, "... B"]) -> Float[jax.Array, "O B"]:
        """Apply the weights as a dense layer to each sample's flattened maps."""
        return self.add_bias(self.kernel[...].T @ maps.reshape(-1, maps.shape[-1]))

    def convolve(
        self, maps: Float[jax.Array, "I H W B"], pool: int = 1
    ) -> Float[jax.Array, "O h w B"]:
        """Convolve without padding, and max-pool. Add the bias afterwards, which is cheaper."""
        layout = "NHWC", "HWIO", "NHWC"
        dtype = jnp.result_type(maps, self.kernel[...])  # they can differ under mixed precision
        images, kernel = jnp.swapaxes(maps, 0, 3).astype(dtype), self.kernel[...].astype(dtype)
        maps = jax.lax.conv_general_dilated(
            images, kernel, (1, 1), "VALID", dimension_numbers=layout
        )
        pooled = nnx.max_pool(maps, (pool, pool), (pool, pool)) if pool > 1 else maps
        return jnp.swapaxes(pooled, 0, 3)


class BatchNorm(nnx.Module):
    """Batch normalisation over all axes but the first, with running statistics."""

    def __init__(self, channels: int) -> None:
        self.scale, self.bias = nnx.Param(jnp.ones(channels)), nnx.Param(jnp.zeros(channels))
        self.mean, self.var = nnx.BatchStat(jnp.zeros(channels)), nnx.BatchStat(jnp.ones(channels))

    def __call__(
        self, maps: Float[jax.Array, "C ..."], measured: Float[jax.Array, "C ..."] | None
    ) -> Float[jax.Array, "C ..."]:
        """Normalise by the statistics of `measured`, or with None by the running ones."""
        mean, var = self.mean[...], self.var[...]
        if measured is not None:
            values, axes = measured.astype(jnp.float32), tuple(range(1, measured.ndim))
            mean, count = values.mean(axes), values[0].size
            var = jnp.maximum(jnp.square(values).mean(axes) - mean**2, 0)
            self.mean[...] += _MOMENTUM * (mean - self.mean[...])
            self.var[...] += _MOMENTUM * (var * count / max(count - 1, 1) - self.var[...])
        factor = self.scale[...] * jax.lax.rsqrt(var + _EPSILON)
        shift = self.bias[...] - mean * factor
        return (maps * per_channel(factor, maps) + per_channel(shift, maps)).astype(maps.dtype)
