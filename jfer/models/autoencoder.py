"""The convolutional autoencoder of Wen and others (doi:10.3778/j.issn.1002-8331.1911-0399)."""

import chex
import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Float

from jfer.models import phases
from jfer.types import Array


class _Weights(nnx.Module):
    """The parameters of a 3×3 convolution, laid out as in `nnx.Conv`."""

    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        # Glorot's, but drawn flat: on CPU, a small draw with four axes takes seconds to compile.
        draws = jax.random.uniform(rngs(), (9 * inputs * outputs,), minval=-1)
        bound = jnp.sqrt(3 * jnp.float32(2 / (9 * (inputs + outputs))))
        self.kernel = nnx.Param(bound * draws.reshape(3, 3, inputs, outputs))
        self.bias = nnx.Param(jnp.zeros(outputs))

    def __call__(self) -> tuple[jax.Array, jax.Array]:
        return self.kernel[...], self.bias[...]


class Autoencoder(nnx.Module):
    """Conv, pool, conv, pool; upsample, conv, upsample, conv, conv.

    Kernels are 3×3 with zero padding. Each convolution is followed by ReLU, and the last by a
    sigmoid. Images are grey, in [0, 1], with sides that four divides.

    >>> model = Autoencoder(filters=(16, 8), rngs=nnx.Rngs(0))
    >>> model.encode(jnp.zeros((5, 28, 28))).shape
    (5, 7, 7, 8)
    """

    def __init__(self, *, filters: tuple[int, int] = (16, 8), rngs: nnx.Rngs) -> None:
        outer, inner = filters
        self.down1 = _Weights(1, outer, rngs)
        self.down2 = _Weights(outer, inner, rngs)
        self.up1 = _Weights(inner, inner, rngs)
        self.up2 = _Weights(inner, outer, rngs)
        self.output = _Weights(outer, 1, rngs)

    def encode(self, images: Float[Array, "B H W"]) -> Float[jax.Array, "B H/4 W/4 inner"]:
        chex.assert_rank(images, 3)
        for side in images.shape[1:]:
            chex.assert_is_divisible(side, 4)
        maps = jnp.moveaxis(images, 0, -1)[None]
        maps = phases.conv_relu_pool(maps, *self.down1())
        return jnp.swapaxes(phases.conv_relu_pool(maps, *self.down2()), 0, 3)

    def decode(self, codes: Float[Array, "B h w inner"]) -> Float[jax.Array, "B 4*h 4*w"]:
        chex.assert_rank(codes, 4)
        maps = phases.upsample_conv_relu(phases.pad(jnp.swapaxes(codes, 0, 3)), *self.up1())
        maps = phases.upsample_conv_relu(phases.merge_phases(maps), *self.up2())
        images = jax.nn.sigmoid(phases.conv_of_phases(maps, *self.output()))
        return jnp.moveaxis(phases.merge_phases(images)[0], -1, 0)

    def __call__(self, images: Float[Array, "B H W"]) -> Float[jax.Array, "B H W"]:
        """The reconstruction."""
        return self.decode(self.encode(images))
