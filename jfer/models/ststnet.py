"""The shallow triple-stream network."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Float

from jfer.features.checks import check_array
from jfer.models.batch_last import BatchNorm, Weights, dropout, per_channel, windows
from jfer.types import Array

SIDE = 28
_FILTERS = 3 + 5 + 8  # every layer of a stream acts per channel, so the three run as one

# The pooling's padding takes the first place of 30 and pushes the last row and column out of its
# reach. They count for the batch norm, so they are computed in that place, and masked.
_OUT_OF_REACH = np.pad(np.zeros((29, 29), np.float32), (1, 0), constant_values=-np.inf)


class STSTNet(nnx.Module):
    """The shallow triple-stream network, which classifies optical flow of 28×28 pixels.

    Three streams of 3, 5 and 8 filters each have a 3×3 convolution, ReLU, batch norm, a 3×3
    max-pool and dropout. A 2×2 average pool and one dense layer follow.

    Args:
        classes: the number of logits.
        dropout: the rate after the max-pool.
        rngs: draws the first weights.

    Examples:
        >>> def classify(flows):
        ...     return STSTNet(classes=3, rngs=nnx.Rngs(0))(flows)
        >>> jax.eval_shape(classify, jnp.zeros((5, 28, 28, 3))).shape
        (5, 3)

    References:
        Liong and others, doi:10.1109/FG.2019.8756567.
    """

    def __init__(self, *, classes: int, dropout: float = 0.5, rngs: nnx.Rngs) -> None:
        self.rate = dropout
        self.conv = Weights(3, 3, 3, _FILTERS, rngs=rngs)
        self.norm = BatchNorm(_FILTERS)
        self.output = Weights(_FILTERS * 5 * 5, classes, rngs=rngs)

    def __call__(
        self, flows: Float[Array, "B 28 28 3"], key: jax.Array | None = None
    ) -> Float[jax.Array, "B classes"]:
        """Give the logits of a batch of flows, whose channels are u, v and strain.

        With a key it trains: dropout is on, and the batch's statistics are used and recorded.
        """
        check_array("flows", flows, "B", SIDE, SIDE, 3)
        maps = jnp.pad(jnp.swapaxes(flows, 0, 3), ((0, 0), (3, 1), (3, 1), (0, 0)))
        maps = maps.at[:, 0].set(maps[:, -2])
        maps = maps.at[:, :, 0].set(maps[:, :, -2])
        maps = jax.nn.relu(self.conv.add_bias(windows(self.conv.convolve(maps), 3)))

        # Pooling first leaves a ninth to normalise. A negative scale turns the maximum around.
        sign = jnp.where(self.norm.scale[...] < 0, -1, 1)
        mask = _OUT_OF_REACH.reshape(1, 10, 3, 10, 3, 1).astype(maps.dtype)
        pooled = (per_channel(sign, maps) * maps + mask).max((2, 4))
        pooled *= per_channel(sign, pooled)
        pooled = dropout(key, self.norm(pooled, None if key is None else maps), self.rate)
        return self.output.dense(windows(pooled, 2).mean((2, 4))).T
