"""The trained part of cnn-lstm: from the frozen convolutions' features of a window to logits."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Float

from jfer.models.lstm import SkipLstm
from jfer.models.vgg.network import VggDense, dropout


class VideoNet(nnx.Module):
    """VGG's dense layers on each frame, LSTMs, and logits at each step.

    A step's logits depend on no later frame, so a short window may be padded with anything. With
    no LSTM `widths`, each frame is classified alone. `mean` and `scale` are set, not trained.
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
        dense_key, lstm_key = (None, None) if key is None else jax.random.split(key)
        centred = ((steps - self.mean[...]) / self.scale[...]).astype(self.classifier.kernel.dtype)
        values = self.dense(centred, dense_key)
        if self.lstm is not None:
            values = dropout(self.lstm(values), self.rate, lstm_key)
        return self.classifier(values)
