"""TV-L1 optical flow, following OpenCV's DualTVL1 at its default settings.

Grey values run from 0 to 255. Inside this module a flow is (2, H, W), x before y.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float, Real

from jfer.features.checks import check_array
from jfer.features.tvl1.median import median_5x5
from jfer.features.tvl1.resample import resize_bilinear, warp_bicubic
from jfer.platforms import by_platform
from jfer.types import Array

_TAU = 0.25  # step of the dual update
_THETA = 0.3  # coupling of the data and smoothness terms
_SCALE_STEP = 0.8
_SMALLEST_SIDE = 16
_OUTER_STEPS = 10
_INNER_STEPS = 30


class _Iterate(NamedTuple):
    """The flow so far, and the dual variables of its total variation."""

    flow: Float[jax.Array, "2 H W"]
    dual_x: Float[jax.Array, "2 H W"]
    dual_y: Float[jax.Array, "2 H W"]
    change: Float[jax.Array, ""]  # summed square of the last update


class _DataTerm(NamedTuple):
    """The brightness difference, linearised: `offset + gradient · flow`."""

    gradient: Float[jax.Array, "2 H W"]
    offset: Float[jax.Array, "H W"]
    gain: Float[jax.Array, "H W"]  # −1 / |gradient|²


def _divergence(along_x: jax.Array, along_y: jax.Array) -> jax.Array:
    from_left = jnp.pad(along_x[:, :, :-1], ((0, 0), (0, 0), (1, 0)))
    from_above = jnp.pad(along_y[:, :-1], ((0, 0), (1, 0), (0, 0)))
    return (along_x - from_left) + (along_y - from_above)


def _forward_differences(flow: jax.Array) -> tuple[jax.Array, jax.Array]:
    _, height, width = flow.shape
    padded = jnp.pad(flow, ((0, 0), (0, 1), (0, 1)))
    _, y, x = jnp.indices(flow.shape)
    return (
        jnp.where(x < width - 1, padded[:, :-1, 1:] - flow, 0),
        jnp.where(y < height - 1, padded[:, 1:, :-1] - flow, 0),
    )


def _with_gradient(image: Float[jax.Array, "H W"]) -> Float[jax.Array, "3 H W"]:
    padded = jnp.pad(image, 1, mode="edge")
    along_x = 0.5 * (padded[1:-1, 2:] - padded[1:-1, :-2])
    along_y = 0.5 * (padded[2:, 1:-1] - padded[:-2, 1:-1])
    return jnp.stack([image, along_x, along_y])


def _linearise(first: jax.Array, second_and_gradient: jax.Array, flow: jax.Array) -> _DataTerm:
    warped = warp_bicubic(second_and_gradient, flow)
    image, along_x, along_y = warped
    return _DataTerm(
        gradient=warped[1:],
        offset=image - along_x * flow[0] - along_y * flow[1] - first,
        gain=-1 / jnp.maximum(along_x * along_x + along_y * along_y, 1e-7),
    )


def _step(state: _Iterate, term: _DataTerm, data_weight: float) -> _Iterate:
    """Threshold the data term, then take one primal and one dual step."""
    residual = term.offset + (term.gradient[0] * state.flow[0] + term.gradient[1] * state.flow[1])
    pull = jnp.clip(residual * term.gain, -data_weight * _THETA, data_weight * _THETA)
    flow = state.flow + pull[None] * term.gradient
    flow = flow + _THETA * _divergence(state.dual_x, state.dual_y)
    update = flow - state.flow

    along_x, along_y = _forward_differences(flow)
    rate = _TAU / _THETA
    shrink = 1 / (1 + rate * jnp.sqrt(along_x * along_x + along_y * along_y))
    return _Iterate(
        flow,
        (state.dual_x + rate * along_x) * shrink,
        (state.dual_y + rate * along_y) * shrink,
        # On a CPU, the product is much faster than a sum of squares.
        by_platform(update, cpu=lambda u: jnp.vdot(u, u), accelerator=lambda u: (u * u).sum()),
    )


def _refine(
    pair: Float[jax.Array, "2 H W"],
    flow: Float[jax.Array, "2 H W"],
    warps: int,
    data_weight: float,
    tolerance: float,
) -> Float[jax.Array, "2 H W"]:
    """Solve at one scale, starting from `flow`."""
    first, second_and_gradient = pair[0], _with_gradient(pair[1])
    settled = tolerance**2 * first.size
    unsettled = jnp.float32(jnp.inf)

    def until_settled(
        step: Callable[[_Iterate], _Iterate], state: _Iterate, limit: int
    ) -> _Iterate:
        return jax.lax.while_loop(
            lambda carry: (carry[0] < limit) & (carry[1].change > settled),
            lambda carry: (carry[0] + 1, step(carry[1])),
            (0, state),
        )[1]

    def warp(_: int, state: _Iterate) -> _Iterate:
        term = _linearise(first, second_and_gradient, state.flow)

        def outer_step(state: _Iterate) -> _Iterate:
            filtered = state._replace(flow=median_5x5(state.flow))
            return until_settled(lambda s: _step(s, term, data_weight), filtered, _INNER_STEPS)

        return until_settled(outer_step, state._replace(change=unsettled), _OUTER_STEPS)

    zeros = jnp.zeros_like(flow)
    return jax.lax.fori_loop(0, warps, warp, _Iterate(flow, zeros, zeros, unsettled)).flow


@functools.partial(jax.jit, static_argnames=("scales", "warps", "data_weight", "tolerance"))
def tvl1_flow(
    first: Real[Array, "H W"],
    second: Real[Array, "H W"],
    *,
    scales: int = 5,
    warps: int = 5,
    data_weight: float = 0.15,
    tolerance: float = 0.01,
) -> Float[jax.Array, "H W 2"]:
    """Estimate the optical flow between two images by TV-L1.

    Minimises `Σ |∇u| + |∇v| + λ |second(p + flow) − first(p)|`, coarse to fine.

    Args:
        first, second: grey images of one size, with values from 0 to 255.
        scales: most levels in the pyramid. Each is 0.8 of the last; none is under 16 pixels.
        warps: how often the data term is linearised at each level.
        data_weight: λ. Smaller values give smoother flow.
        tolerance: iteration stops when the root mean square update is below this, in pixels.

    Returns:
        For each pixel of `first`, its motion along x and along y, in pixels.

    Examples:
        >>> y, x = jnp.indices((24, 24))
        >>> blob = lambda centre: 200 * jnp.exp(-((x - centre) ** 2 + (y - 12) ** 2) / 20)
        >>> round(float(tvl1_flow(blob(11), blob(12), scales=1)[12, 9, 0]), 1)
        1.0

    References:
        Zach, Pock and Bischof, "A duality based approach for realtime TV-L1 optical flow", 2007.
    """
    check_array("first", first, "H", "W")
    check_array("second", second, *first.shape)

    pyramid = [jnp.stack([first, second]).astype(jnp.float32)]
    while len(pyramid) < scales:
        height, width = (round(side * _SCALE_STEP) for side in pyramid[-1].shape[1:])
        if min(height, width) < _SMALLEST_SIDE:
            break
        pyramid.append(resize_bilinear(pyramid[-1], (height, width), step=1 / _SCALE_STEP))

    flow = jnp.zeros_like(pyramid[-1])
    for pair in reversed(pyramid):
        if pair is not pyramid[-1]:
            flow = resize_bilinear(flow, (pair.shape[1], pair.shape[2])) / _SCALE_STEP
        flow = _refine(pair, flow, warps, data_weight, tolerance)
    return jnp.moveaxis(flow, 0, -1)
