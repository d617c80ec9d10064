"""Turning optical flow into a network's input. A flow is (H, W, 2), x before y."""

from typing import Literal

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Float, Real

from jfer.types import Array

Normalization = Literal["minmax", "median"]


def resize_flow(flow: Real[Array, "H W C"], size: int) -> Float[jax.Array, "size size C"]:
    """Resample to a square, averaging when it shrinks. The values keep their unit."""
    chex.assert_rank(flow, 3)
    return jax.image.resize(jnp.asarray(flow, jnp.float32), (size, size, flow.shape[2]), "linear")


def normalize_flow(
    flow: Real[Array, "H W C"], *, mode: Normalization = "minmax"
) -> Float[jax.Array, "H W C"]:
    """Scale a flow to [0, 1].

    `"minmax"` stretches each component on its own. `"median"` subtracts each component's median,
    which removes head translation, then divides all by one number, which keeps directions; no
    motion is 0.5. A constant flow is 0.5 in both modes.

    >>> flow = jnp.array([[[0.0, 1.0], [1.0, 1.0], [4.0, 1.0]]])
    >>> normalize_flow(flow)[0].tolist()
    [[0.0, 0.5], [0.25, 0.5], [1.0, 0.5]]
    """
    chex.assert_rank(flow, 3)
    values = jnp.asarray(flow, jnp.float32)
    if mode == "minmax":
        low, high = (end(values, axis=(0, 1), keepdims=True) for end in (jnp.min, jnp.max))
        centred, span = values - (low + high) / 2, high - low
    elif mode == "median":
        centred = values - jnp.median(values, axis=(0, 1), keepdims=True)
        span = 2 * jnp.abs(centred).max()
    else:
        raise ValueError(f"mode must be 'minmax' or 'median', not {mode!r}")
    return jnp.clip(0.5 + centred / jnp.where(span > 0, span, 1), 0, 1)
