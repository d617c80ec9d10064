"""LSTM layers, and a stack of them in which later layers may also see the input."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Float

from jfer.features.checks import check_array


class Lstm(nnx.Module):
    """One LSTM layer from a zero state: PyTorch's, with one bias.

    With `i, f, g, o = split(x W + h U + b)`, a step computes
    `c ← sigmoid(f) c + sigmoid(i) tanh(g)` and `h ← sigmoid(o) tanh(c)`. Unlike a scan over Flax's
    cell, it multiplies all steps' x in one product.

    Args:
        inputs: the size of x.
        width: the size of h.
        rngs: draws the first weights.

    Examples:
        >>> jax.eval_shape(lambda: Lstm(6, 4, rngs=nnx.Rngs(0))(jnp.zeros((10, 2, 6)))).shape
        (10, 2, 4)
    """

    def __init__(self, inputs: int, width: int, *, rngs: nnx.Rngs) -> None:
        self.input = nnx.Linear(inputs, 4 * width, rngs=rngs)
        self.recurrent = nnx.Linear(width, 4 * width, use_bias=False, rngs=rngs)
        # The forget gate starts open, so that an untrained layer remembers.
        self.input.bias = nnx.Param(jnp.repeat(jnp.array([0.0, 1, 0, 0]), width))

    def __call__(self, steps: Float[jax.Array, "T B D"]) -> Float[jax.Array, "T B width"]:
        """Give h at each step of a batch of sequences. Time is the first axis."""
        check_array("steps", steps, "T", "B", self.input.in_features)
        return _recur(self.input(steps), self.recurrent.kernel[...])


def _scan(driven: jax.Array, kernel: jax.Array) -> jax.Array:
    def step(state: tuple[jax.Array, jax.Array], drive: jax.Array) -> tuple[tuple, jax.Array]:
        memory, output = state
        admit, keep, content, show = jnp.split(drive + output @ kernel, 4, axis=-1)
        memory = nnx.sigmoid(keep) * memory + nnx.sigmoid(admit) * jnp.tanh(content)
        output = nnx.sigmoid(show) * jnp.tanh(memory)
        return (memory, output), output

    zeros = jnp.zeros((driven.shape[1], len(kernel)), driven.dtype)
    return jax.lax.scan(step, (zeros, zeros), driven)[1]


def _forward(driven: jax.Array, kernel: jax.Array) -> tuple[jax.Array, tuple]:
    outputs, pull_back = jax.vjp(lambda driven: _scan(driven, kernel), driven)
    return outputs, (outputs, pull_back)


def _backward(kept: tuple, cotangent: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The kernel's gradient is one product. The scan's own would rewrite it at every step."""
    outputs, pull_back = kept
    (of_driven,) = pull_back(cotangent)
    return of_driven, jnp.einsum("tbi,tbo->io", outputs[:-1], of_driven[1:])


_recur = jax.custom_vjp(_scan)
_recur.defvjp(_forward, _backward)


class SkipLstm(nnx.Module):
    """A stack of `Lstm` layers, in which later layers may also see the input.

    Args:
        inputs: the number of features at each step.
        widths: the width of each layer.
        skip: whether each later layer takes the input joined to the output of the layer below.
        rngs: draws the first weights.

    Examples:
        >>> def run(steps):
        ...     return SkipLstm(6, (8, 4), rngs=nnx.Rngs(0))(steps)
        >>> jax.eval_shape(run, jnp.zeros((10, 2, 6))).shape
        (10, 2, 4)
    """

    def __init__(
        self,
        inputs: int,
        widths: Sequence[int] = (2048, 2048),
        *,
        skip: bool = True,
        rngs: nnx.Rngs,
    ) -> None:
        self.skip = skip
        sizes = [inputs, *(width + inputs if skip else width for width in widths[:-1])]
        self.layers = nnx.List([Lstm(*pair, rngs=rngs) for pair in zip(sizes, widths, strict=True)])

    def __call__(self, steps: Float[jax.Array, "T B D"]) -> Float[jax.Array, "T B width"]:
        """Give the last layer's output at each step. Time is the first axis."""
        first, *later = self.layers
        outputs = first(steps)
        for layer in later:
            outputs = layer(jnp.concatenate([outputs, steps], -1) if self.skip else outputs)
        return outputs
