"""The convolutional autoencoder of the method flow-autoencoder."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Float

from jfer.features.checks import check_array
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
    """A convolutional autoencoder of grey images.

    The encoder is conv, pool, conv, pool, and the decoder upsample, conv, upsample, conv, conv.
    Kernels are 3×3 with zero padding. Each convolution is followed by ReLU, and the last by a
    sigmoid. `phases` explains the form in which they are computed.

    Args:
        filters: the channels of the outer convolutions, and of the inner ones and the code.
        rngs: draws the first weights.

    Examples:
        >>> def encode(images):
        ...     return Autoencoder(filters=(16, 8), rngs=nnx.Rngs(0)).encode(images)
        >>> jax.eval_shape(encode, jnp.zeros((5, 28, 28))).shape
        (5, 7, 7, 8)

    References:
        Wen and others, 2021, doi:10.3778/j.issn.1002-8331.1911-0399.
    """

    def __init__(self, *, filters: tuple[int, int] = (16, 8), rngs: nnx.Rngs) -> None:
        outer, inner = filters
        self.down1 = _Weights(1, outer, rngs)
        self.down2 = _Weights(outer, inner, rngs)
        self.up1 = _Weights(inner, inner, rngs)
        self.up2 = _Weights(inner, outer, rngs)
        self.output = _Weights(outer, 1, rngs)

    def encode(self, images: Float[Array, "B H W"]) -> Float[jax.Array, "B H//4 W//4 inner"]:
        """Turn images in [0, 1], with sides that four divides, into codes."""
        check_array("images", images, "B", "H", "W")
        if any(side % 4 for side in images.shape[1:]):
            raise ValueError(f"images must have sides divisible by 4, not {images.shape[1:]}.")
        maps = jnp.moveaxis(images, 0, -1)[:, None]
        maps = phases.conv_relu_pool(maps, *self.down1())
        return phases.conv_relu_pool(maps, *self.down2()).transpose(3, 0, 2, 1)

    def decode(self, codes: Float[Array, "B h w inner"]) -> Float[jax.Array, "B 4*h 4*w"]:
        """Turn codes into images in [0, 1]."""
        check_array("codes", codes, "B", "h", "w", self.up1.kernel.shape[2])
        maps = phases.upsample_conv_relu(
            phases.pad(jnp.transpose(codes, (1, 3, 2, 0))), *self.up1()
        )
        maps = phases.upsample_conv_relu(phases.merge_phases(maps), *self.up2())
        images = jax.nn.sigmoid(phases.conv_of_phases(maps, *self.output()))
        return jnp.moveaxis(phases.merge_phases(images)[:, 0], -1, 0)

    def __call__(self, images: Float[Array, "B H W"]) -> Float[jax.Array, "B H W"]:
        """Reconstruct images from their codes."""
        return self.decode(self.encode(images))
