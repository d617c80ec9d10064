"""LSTM layers, and a stack of them in which later layers may also see the input."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Float


class Lstm(nnx.Module):
    """PyTorch's layer from a zero state, with one bias. The gates are input, forget, cell, output.

    Unlike a scan over Flax's cell, it multiplies all steps' inputs in one product.
    """

    def __init__(self, inputs: int, width: int, *, rngs: nnx.Rngs) -> None:
        self.input = nnx.Linear(inputs, 4 * width, rngs=rngs)
        self.recurrent = nnx.Linear(width, 4 * width, use_bias=False, rngs=rngs)
        self.input.bias = nnx.Param(jnp.repeat(jnp.array([0.0, 1, 0, 0]), width))  # remember

    def __call__(self, steps: Float[jax.Array, "T B D"]) -> Float[jax.Array, "T B width"]:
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
    """Stacked layers. With `skip`, each later one takes the input joined to the output below."""

    def __init__(
        self,
        inputs: int,
        widths: Sequence[int] = (2048, 2048),
        *,
        skip: bool = True,
        rngs: nnx.Rngs,
    ) -> None:
        self.skip = skip
        sizes = [inputs, *(width + skip * inputs for width in widths[:-1])]
        self.layers = nnx.List([Lstm(*pair, rngs=rngs) for pair in zip(sizes, widths, strict=True)])

    def __call__(self, steps: Float[jax.Array, "T B D"]) -> Float[jax.Array, "T B width"]:
        first, *later = self.layers
        outputs = first(steps)
        for layer in later:
            outputs = layer(jnp.concatenate([outputs, steps], -1) if self.skip else outputs)
        return outputs
