"""Liao and Xu's fusion of a face's instances, each weighted by attention."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Float

from jfer.features.checks import check_array
from jfer.types import Array

_HIDDEN = 64
_EPSILON = 1e-6


class Fused(NamedTuple):
    """Each face's fused features, and the attention that each of its instances got."""

    features: Float[jax.Array, "B size"]
    weights: Float[jax.Array, "B K"]


class InstanceAttention(nnx.Module):
    """Fuse the features of a face's instances, such as its crops, each weighted by attention.

    `y = dense(join(aₖ (xₖ W + b)) / mean(a))`, where `aₖ = sigmoid(Φ(xₖ))`. All instances share W
    and Φ, which has one hidden layer. Each xₖ is standardised first.

    Args:
        inputs: the number of features of one instance.
        instances: how many each face has.
        width: the size to which W projects an instance.
        size: the size of y.
        attention: whether to learn Φ. Without it, every aₖ is 1.
        rngs: draws the first weights.

    Examples:
        >>> def fuse():
        ...     return InstanceAttention(40, size=8, rngs=nnx.Rngs(0))(jnp.ones((5, 7, 40)))
        >>> [part.shape for part in jax.eval_shape(fuse)]
        [(5, 8), (5, 7)]
    """

    def __init__(
        self,
        inputs: int,
        *,
        instances: int = 7,
        width: int = 256,
        size: int = 128,
        attention: bool = True,
        rngs: nnx.Rngs,
    ) -> None:
        self.project = nnx.Linear(inputs, width, rngs=rngs)
        self.reduce = nnx.Linear(instances * width, size, rngs=rngs)
        self.hidden = nnx.Linear(inputs, _HIDDEN, rngs=rngs) if attention else None
        # From zero, so that all instances start with equal weights.
        zeros = nnx.initializers.zeros
        self.weigh = nnx.Linear(_HIDDEN, 1, kernel_init=zeros, rngs=rngs) if attention else None

    def __call__(self, instances: Float[Array, "B K inputs"]) -> Fused:
        """Give y and the weights a for each face of a batch."""
        count = self.reduce.in_features // self.project.out_features
        check_array("instances", instances, "B", count, self.project.in_features)
        standard = jax.nn.standardize(jnp.asarray(instances, jnp.float32))
        standard = standard.astype(self.project.kernel.dtype)
        weights = jnp.ones((*standard.shape[:2], 1), standard.dtype)
        if self.hidden and self.weigh:
            hidden = jnp.tanh(jax.nn.standardize(self.hidden(standard)))
            weights = jax.nn.sigmoid(self.weigh(hidden))
        # Without the division, training uses all weights together as a volume knob and sinks them.
        shares = weights / (weights.mean(1, keepdims=True) + _EPSILON)
        joined = (shares * self.project(standard)).reshape(len(standard), -1)
        return Fused(self.reduce(joined), weights[..., 0])
