"""Turning optical flow into a network's input. A flow is (H, W, 2), x before y."""

from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Float, Real

from jfer.features.checks import check_array
from jfer.features.roots import safe_sqrt
from jfer.types import Array

type Normalization = Literal["minmax", "median"]


def resize_flow(flow: Real[Array, "H W C"], size: int) -> Float[jax.Array, "{size} {size} C"]:
    """Resample a flow to a square, averaging where it shrinks.

    Args:
        flow: any number of channels.
        size: the side of the result.

    Returns:
        The resized flow. Its values keep their unit: pixels of the original frames.
    """
    check_array("flow", flow, "H", "W", "C")
    return jax.image.resize(jnp.asarray(flow, jnp.float32), (size, size, flow.shape[2]), "linear")


def normalize_flow(
    flow: Real[Array, "H W C"], *, mode: Normalization = "minmax"
) -> Float[jax.Array, "H W C"]:
    """Scale a flow to [0, 1].

    Args:
        flow: the components along the last axis.
        mode: `"minmax"` gives `(x − min) / (max − min)` for each component on its own. `"median"`
            subtracts each component's median, which removes head translation, then divides all by
            one number, which keeps directions; no motion is 0.5.

    Returns:
        The scaled flow, in float32. A constant flow is 0.5 in both modes.

    Examples:
        >>> flow = jnp.array([[[0.0, 1.0], [1.0, 1.0], [4.0, 1.0]]])
        >>> normalize_flow(flow)[0].tolist()
        [[0.0, 0.5], [0.25, 0.5], [1.0, 0.5]]
    """
    check_array("flow", flow, "H", "W", "C")
    values = jnp.asarray(flow, jnp.float32)
    if mode == "minmax":
        low, high = values.min((0, 1), keepdims=True), values.max((0, 1), keepdims=True)
        centred, span = values - (low + high) / 2, high - low
    elif mode == "median":
        centred = values - jnp.median(values, axis=(0, 1), keepdims=True)
        span = 2 * jnp.abs(centred).max()
    else:
        raise ValueError(f"mode must be 'minmax' or 'median', not {mode!r}")
    return jnp.clip(0.5 + centred / jnp.where(span > 0, span, 1), 0, 1)


@jax.jit(inline=True)
def optical_strain(flow: Real[Array, "H W 2"]) -> Float[jax.Array, "H W"]:
    """Measure how much a flow deforms the face at each pixel.

    This is the size of the strain tensor, `√(uₓ² + vᵧ² + (uᵧ + vₓ)² / 2)`, by central differences.

    Args:
        flow: u and v, the motion along x and along y.

    Returns:
        The strain, which is zero wherever the face only shifts or turns.

    Examples:
        >>> y, x = jnp.indices((3, 3))
        >>> optical_strain(jnp.stack([2 * x - y, x], axis=-1))[1].tolist()
        [2.0, 2.0, 2.0]
    """
    check_array("flow", flow, "H", "W", 2)
    down, across = jnp.gradient(jnp.asarray(flow, jnp.float32), axis=(0, 1))
    shear = down[..., 0] + across[..., 1]
    return safe_sqrt(across[..., 0] ** 2 + down[..., 1] ** 2 + shear**2 / 2)


def with_strain(flow: Real[Array, "H W C"]) -> Float[jax.Array, "H W 3"]:
    """Give a flow the three channels u, v and `optical_strain`, unless it has three already."""
    values = jnp.asarray(flow, jnp.float32)
    return values if flow.shape[2] == 3 else jnp.dstack([values, optical_strain(values)])


def centre_flow(flow: Real[Array, "H W C"]) -> Float[jax.Array, "H W C"]:
    """Each channel's distance from its median, as a share of its range.

    The median takes out head translation. Any earlier scaling of a channel, such as min-max, makes
    no difference.
    """
    scaled = normalize_flow(flow)
    return scaled - jnp.median(scaled, axis=(0, 1), keepdims=True)


def standardize_flow(flow: Real[Array, "H W C"]) -> Float[jax.Array, "H W C"]:
    """Scale each channel to `asinh(c / mean |c|)`, where c is `centre_flow`.

    The asinh keeps a large motion, such as a blink, from drowning the rest.
    """
    centred = centre_flow(flow)
    spread = jnp.abs(centred).mean((0, 1), keepdims=True)
    return jnp.arcsinh(centred / jnp.where(spread > 0, spread, 1))


def mirror_flow(flow: Real[Array, "H W C"], *, zero: float = 0) -> Float[jax.Array, "H W C"]:
    """Give the flow of the mirrored clip: left and right change places, and u becomes `2 zero − u`.

    Args:
        flow: u first. Further channels, such as v and strain, keep their values.
        zero: the value of u that means no motion. That is 0.5 after `normalize_flow`, and 127.5
            for min-max scaled bytes.

    Returns:
        The mirrored flow, as floats.

    Examples:
        >>> mirror_flow(jnp.array([[[1.0, 2.0], [3.0, 4.0]]])).tolist()
        [[[-3.0, 4.0], [-1.0, 2.0]]]
    """
    check_array("flow", flow, "H", "W", "C")
    flipped = jnp.asarray(flow, float)[:, ::-1]
    is_horizontal = jnp.arange(flow.shape[2])[None, None] == 0
    return jnp.where(is_horizontal, 2 * zero - flipped, flipped)


def augment_flow(
    key: jax.Array,
    flow: Float[Array, "H W C"],
    *,
    mirror: bool = True,
    shift: int = 2,
    zero: float = 0,
) -> Float[jax.Array, "H W C"]:
    """Mirror and move a flow at random, for training.

    Args:
        key: a random key.
        flow: u first, as for `mirror_flow`.
        mirror: whether to apply `mirror_flow` half of the time.
        shift: the largest move along each axis, in pixels. The edge is repeated to fill the gap.
        zero: the value of u that means no motion.

    Returns:
        A flow of the same shape.

    Examples:
        >>> upwards = jnp.broadcast_to(jnp.array([0.0, -1.0]), (4, 4, 2))
        >>> bool((jax.jit(augment_flow)(jax.random.key(0), upwards) == upwards).all())
        True
    """
    check_array("flow", flow, "H", "W", "C")
    mirror_key, shift_key = jax.random.split(key)
    if mirror:
        flow = jnp.where(jax.random.bernoulli(mirror_key), mirror_flow(flow, zero=zero), flow)
    if not shift:
        return jnp.asarray(flow)
    top, left = jax.random.randint(shift_key, (2,), 0, 2 * shift + 1)
    padded = jnp.pad(flow, ((shift, shift), (shift, shift), (0, 0)), "edge")
    return jax.lax.dynamic_slice(padded, (top, left, 0), flow.shape)
