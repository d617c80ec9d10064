"""Turning optical flow into a network's input. A flow is (H, W, 2), x before y."""

from typing import Literal

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Float, Real

from jfer.features.roots import safe_sqrt
from jfer.types import Array

type Normalization = Literal["minmax", "median"]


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


@jax.jit(inline=True)
def optical_strain(flow: Real[Array, "H W 2"]) -> Float[jax.Array, "H W"]:
    """The size of the strain tensor, √(uₓ² + vᵧ² + (uᵧ + vₓ)² / 2), by central differences.

    It is zero wherever the face only shifts or turns.

    >>> y, x = jnp.indices((3, 3))
    >>> optical_strain(jnp.stack([2 * x - y, x], axis=-1))[1].tolist()
    [2.0, 2.0, 2.0]
    """
    chex.assert_shape(flow, (None, None, 2))
    down, across = jnp.gradient(jnp.asarray(flow, jnp.float32), axis=(0, 1))
    shear = down[..., 0] + across[..., 1]
    return safe_sqrt(across[..., 0] ** 2 + down[..., 1] ** 2 + shear**2 / 2)


def with_strain(flow: Real[Array, "H W C"]) -> Float[jax.Array, "H W 3"]:
    """u, v and strain. A flow that has its third channel keeps it."""
    values = jnp.asarray(flow, jnp.float32)
    return values if flow.shape[2] == 3 else jnp.dstack([values, optical_strain(values)])


def centre_flow(flow: Real[Array, "H W C"]) -> Float[jax.Array, "H W C"]:
    """Each channel's distance from its median, as a share of its range.

    The median takes out head translation. Any earlier scaling of a channel, such as min-max, makes
    no difference.
    """
    scaled = normalize_flow(flow)
    return scaled - jnp.median(scaled, axis=(0, 1))


def standardize_flow(flow: Real[Array, "H W C"]) -> Float[jax.Array, "H W C"]:
    """asinh of `centre_flow` over its mean size, which keeps a blink from drowning the rest."""
    centred = centre_flow(flow)
    spread = jnp.abs(centred).mean((0, 1))
    return jnp.arcsinh(centred / jnp.where(spread > 0, spread, 1))


def mirror_flow(flow: Real[Array, "H W C"], *, zero: float = 0) -> Float[jax.Array, "H W C"]:
    """The flow of the mirrored clip: left and right change places, and u turns about `zero`.

    That is 0.5 after `normalize_flow`, and 127.5 for min-max scaled bytes.

    >>> mirror_flow(jnp.array([[[1.0, 2.0], [3.0, 4.0]]])).tolist()
    [[[-3.0, 4.0], [-1.0, 2.0]]]
    """
    chex.assert_rank(flow, 3)
    flipped = jnp.asarray(flow, float)[:, ::-1]
    return jnp.where(jnp.arange(flow.shape[2]) == 0, 2 * zero - flipped, flipped)


def augment_flow(
    key: jax.Array,
    flow: Float[Array, "H W C"],
    *,
    mirror: bool = True,
    shift: int = 2,
    zero: float = 0,
) -> Float[jax.Array, "H W C"]:
    """`mirror_flow` half of the time, and a move of up to `shift` pixels along each axis."""
    mirror_key, shift_key = jax.random.split(key)
    if mirror:
        flow = jnp.where(jax.random.bernoulli(mirror_key), mirror_flow(flow, zero=zero), flow)
    if not shift:
        return jnp.asarray(flow)
    top, left = jax.random.randint(shift_key, (2,), 0, 2 * shift + 1)
    padded = jnp.pad(flow, ((shift, shift), (shift, shift), (0, 0)), "edge")
    return jax.lax.dynamic_slice(padded, (top, left, 0), flow.shape)
