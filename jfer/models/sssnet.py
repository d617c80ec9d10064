"""The shallow single-stream network."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Float

from jfer.features.checks import check_array
from jfer.models.batch_last import BatchNorm, Weights, dropout
from jfer.types import Array

SMALLEST_SIDE = 16


class _ConvolutionBlock(nnx.Module):
    """Convolution, ReLU, max-pool and batch norm."""

    def __init__(self, side: int, inputs: int, outputs: int, pool: int, rngs: nnx.Rngs) -> None:
        self.pool = pool
        self.conv = Weights(side, side, inputs, outputs, rngs=rngs)
        self.norm = BatchNorm(outputs)

    def __call__(self, maps: Float[jax.Array, "I H W B"], training: bool) -> jax.Array:
        pooled = jax.nn.relu(self.conv.add_bias(self.conv.convolve(maps, self.pool)))
        return self.norm(pooled, pooled if training else None)


class SSSNet(nnx.Module):
    """The shallow single-stream network, which classifies optical flow.

    It has two blocks of convolution, ReLU, max-pool, batch norm and channel dropout: 5×5 pooled
    by 3, then 3×3 pooled by 2. Two dense layers follow.

    Args:
        classes: the number of logits.
        side: the height and width of a flow; at least 16.
        widths: the channels of the two blocks, and the units of the hidden layer.
        dropout: the rate after each block and after the hidden layer.
        rngs: draws the first weights.

    Examples:
        >>> def classify(flows):
        ...     return SSSNet(classes=3, side=28, rngs=nnx.Rngs(0))(flows)
        >>> jax.eval_shape(classify, jnp.zeros((5, 28, 28, 3))).shape
        (5, 3)

    References:
        Varanka, Peng and Zhao, doi:10.2352/ISSN.2470-1173.2021.11.HVEI-157.
    """

    def __init__(
        self,
        *,
        classes: int,
        side: int = 64,
        widths: tuple[int, int, int] = (32, 64, 256),
        dropout: float = 0.5,
        rngs: nnx.Rngs,
    ) -> None:
        if side < SMALLEST_SIDE:
            raise ValueError(f"side must be at least {SMALLEST_SIDE}, not {side}")
        first, second, hidden = widths
        self.side, self.rate = side, dropout
        self.first = _ConvolutionBlock(5, 3, first, 3, rngs)
        self.second = _ConvolutionBlock(3, first, second, 2, rngs)
        after_first = (side - 4) // 3
        after_second = (after_first - 2) // 2
        self.hidden = Weights(second * after_second**2, hidden, rngs=rngs)
        self.output = Weights(hidden, classes, rngs=rngs)

    def __call__(
        self, flows: Float[Array, "B side side 3"], key: jax.Array | None = None
    ) -> Float[jax.Array, "B classes"]:
        """Give the logits of a batch of flows, whose channels are u, v and strain.

        With a key it trains: dropout is on, and the batch's statistics are used and recorded.
        """
        check_array("flows", flows, "B", self.side, self.side, 3)
        keys = [None] * 3 if key is None else list(jax.random.split(key, 3))
        maps = jnp.swapaxes(flows, 0, 3)
        for block, block_key in zip((self.first, self.second), keys, strict=False):
            maps = dropout(block_key, block(maps, key is not None), self.rate, shared=(1, 2))
        hidden = dropout(keys[2], jax.nn.relu(self.hidden.dense(maps)), self.rate)
        return self.output.dense(hidden).T
