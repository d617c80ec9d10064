"""The trained part of cnn-lstm: from the frozen convolutions' features of a window to logits."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Float

from jfer.features.checks import check_array
from jfer.models.lstm import SkipLstm
from jfer.models.vgg.network import VggDense, dropout


class VideoNet(nnx.Module):
    """VGG's dense layers on each frame, then LSTMs, then logits at each step.

    A step's logits depend on no later frame, so a short window may be padded with anything. The
    variables `mean` and `scale` standardise the input; they are set, not trained.

    Args:
        inputs: the number of features of one frame.
        classes: the number of logits.
        dense: the width of the two dense layers.
        widths: the width of each LSTM. With none, each frame is classified alone.
        skip: as in `SkipLstm`.
        dropout: the rate after each dense layer and after the LSTMs.
        rngs: draws the first weights.

    Examples:
        >>> def classify(steps):
        ...     return VideoNet(32, 3, dense=8, widths=(4,), rngs=nnx.Rngs(0))(steps)
        >>> jax.eval_shape(classify, jnp.zeros((10, 2, 32))).shape
        (10, 2, 3)
    """

    def __init__(
        self,
        inputs: int,
        classes: int,
        *,
        dense: int = 4096,
        widths: Sequence[int] = (2048, 2048),
        skip: bool = True,
        dropout: float = 0.5,
        rngs: nnx.Rngs,
    ) -> None:
        self.rate = dropout
        self.mean, self.scale = nnx.Variable(jnp.zeros(inputs)), nnx.Variable(jnp.ones(()))
        self.dense = VggDense(inputs, dense, dropout, rngs=rngs)
        self.lstm = SkipLstm(dense, widths, skip=skip, rngs=rngs) if widths else None
        self.classifier = nnx.Linear([dense, *widths][-1], classes, rngs=rngs)

    def __call__(
        self, steps: Float[jax.Array, "T B D"], key: jax.Array | None = None
    ) -> Float[jax.Array, "T B C"]:
        """Give the logits at each step, with time first. Dropout is on if there is a key."""
        return self.classifier(self.encode(steps, key))

    def encode(
        self, steps: Float[jax.Array, "T B D"], key: jax.Array | None = None
    ) -> Float[jax.Array, "T B E"]:
        """Give what the classifier sees at each step. It takes what the call takes."""
        check_array("steps", steps, "T", "B", len(self.mean[...]))
        dense_key, lstm_key = (None, None) if key is None else jax.random.split(key)
        centred = (steps - self.mean[...][None, None]) / self.scale[...]
        values = self.dense(centred.astype(self.classifier.kernel.dtype), dense_key)
        if self.lstm is not None:
            values = dropout(self.lstm(values), self.rate, lstm_key)
        return values
