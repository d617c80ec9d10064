"""The usual embeddings of a sample: its features, or what a network's last layer sees."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jfer.extraction.stacks import Features, Sequences


def as_vectors(features: Features) -> Float[np.ndarray, "N E"]:
    """Each sample's features in one row. Features per frame are averaged over the clip.

    >>> as_vectors(Sequences.of(np.array([[1], [3], [5]]), np.array([2, 1]))).tolist()
    [[2.0], [5.0]]
    """
    if isinstance(features, Sequences):
        features = np.stack([frames.mean(0, dtype=np.float32) for frames in features])
    return np.asarray(features, np.float32).reshape(len(features), -1)


def last_layer_input(logits: Callable[[], jax.Array]) -> Float[jax.Array, " E"]:
    """What the last dense layer gets while a network computes one sample's `logits`.

    The layer is found in the traced computation, so it may come from any library. A network that
    ends in no such layer gives its logits.

    >>> hidden, kernel = jax.numpy.arange(3.0), jax.numpy.ones((3, 2))
    >>> last_layer_input(lambda: (2 * hidden) @ kernel + 1).tolist()
    [0.0, 2.0, 4.0]
    """
    traced: Any = jax.make_jaxpr(logits)()
    (wanted,) = traced.outvars
    count = wanted.aval.size
    for equation in traced.eqns:
        if equation.primitive.name == "dot_general" and equation.outvars[0].aval.size == count:
            # Of two equal sizes, which a single output gives, the kernel comes second.
            wanted = min(equation.invars, key=lambda operand: operand.aval.size)
    (values,) = jax.core.eval_jaxpr(traced.replace(outvars=[wanted]), traced.consts)
    return jax.numpy.ravel(values).astype(np.float32)
