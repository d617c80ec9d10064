"""How the skin moves from each aligned face to the next, once the head's share is taken out.

It is one step of Lucas and Kanade's method (1981) with the gradients of both frames. That is
antisymmetric in time, so a movement and its return cancel when the steps are summed.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Real

from jfer.features.face_motion.patches import PLACES
from jfer.platforms import by_platform
from jfer.types import Array

HEAD_VALUES = 4
"""A head's motion is a shift to the right and down, a turn and a growth."""

# The grid on which gradients are taken, in eye distances. Cells of it are summed.
_STEP, _CELL, _ROWS, _COLUMNS = 0.05, 3, 16, 14
_TOP, _LEFT = -0.68, -_STEP * _CELL * _COLUMNS / 2
_EYE_LINE, _EYE_DISTANCE = 0.33, 0.36  # in an aligned face of side one
_FINEST, _BROADEST = 0.036, 0.11  # of the detail that is kept; what is broader is lighting
_PATCH_RADIUS = 0.16
_FLAT = 5e-3  # a squared gradient, below which a patch is taken to stand still
_TILE = 16  # pairs of frames that a CPU takes at once

_einsum = functools.partial(jnp.einsum, precision=jax.lax.Precision.HIGHEST)


class _Geometry(NamedTuple):
    """Fixed weights over the cells."""

    skin: Float[np.ndarray, " cells"]
    eyes: Float[np.ndarray, " cells"]
    patches: Float[np.ndarray, "cells P"]
    head: Float[np.ndarray, "2 cells 6"]  # the flow of each way in which a head can move


@functools.cache
def _geometry() -> _Geometry:
    rows, columns = np.indices((_ROWS, _COLUMNS)).reshape(2, -1)
    x, y = _LEFT + (columns + 0.5) * _CELL * _STEP, _TOP + (rows + 0.5) * _CELL * _STEP
    eyes = ((abs(x) - 0.5) / 0.33) ** 2 + (y / 0.2) ** 2 < 1  # a blink outdoes a micro-expression
    skin = ((x / 0.98) ** 4 + ((y - 0.5) / 1.25) ** 4 < 1) & ~eyes
    across: np.ndarray = x[:, None] - PLACES[:, 0]
    down: np.ndarray = y[:, None] - PLACES[:, 1]
    distances = np.hypot(across, down)
    exponents: np.ndarray = -0.5 * (distances / _PATCH_RADIUS) ** 2
    closeness: np.ndarray = np.exp(exponents)
    patches = closeness * skin[:, None]

    # When a head nods or turns, what is nearer to the camera moves further: an ellipsoid's front,
    # and the nose on it.
    ellipsoid = np.sqrt(np.maximum(1 - (x / 1.2) ** 2 - ((y - 0.5) / 1.8) ** 2, 0))
    depth = ellipsoid + 0.35 * np.exp(-((x / 0.25) ** 2) - ((y - 0.5) / 0.35) ** 2)
    depth -= depth[skin].mean()
    one, zero = np.ones_like(x), np.zeros_like(x)
    flows = [(one, zero), (zero, one), (-y, x), (x, y), (depth, zero), (zero, depth)]
    weights = skin, eyes, patches / patches.sum(0), np.transpose(flows, (1, 2, 0))
    return _Geometry(*(one.astype(np.float32) for one in weights))


def _blurs(side: int, zero: float, start: float, cells: int) -> Float[np.ndarray, "2 points side"]:
    """From a line of pixels to the grid's points and one more at each end: fine, then broad."""
    pixels = ((np.arange(side) + 0.5) / side - zero) / _EYE_DISTANCE
    points = start + (np.arange(-1, cells * _CELL + 1) + 0.5) * _STEP
    widths = np.array([_FINEST, _BROADEST])[:, None, None]
    exponents = -0.5 * ((points[:, None] - pixels) / widths) ** 2
    weights = np.where(exponents > -20, np.exp(exponents), 0)  # a CPU is slow on denormal numbers
    return (weights / weights.sum(-1, keepdims=True)).astype(np.float32)


def _detail(faces: Real[Array, "T S S"]) -> Float[jax.Array, "H W T"]:
    """The faces' texture. In logarithms, the strength of the light is a constant, and drops out."""
    side = faces.shape[1]
    down, across = _blurs(side, _EYE_LINE, _TOP, _ROWS), _blurs(side, 0.5, _LEFT, _COLUMNS)
    logarithms = jnp.log(jnp.asarray(faces, jnp.float32) + 16)
    fine, broad = (
        _einsum("yr,trx->ytx", down[blur], _einsum("trc,xc->trx", logarithms, across[blur]))
        for blur in range(2)
    )
    return (fine - broad).transpose(0, 2, 1)


def _cell_moments(faces: Real[Array, "T S S"]) -> Float[jax.Array, "5 cells pairs"]:
    """Means of the products xx, xy, yy, xt and yt of the gradients, with time reversed."""
    detail = _detail(faces)
    both = detail[..., 1:] + detail[..., :-1]
    x = (both[1:-1, 2:] - both[1:-1, :-2]) / (4 * _STEP)
    y = (both[2:, 1:-1] - both[:-2, 1:-1]) / (4 * _STEP)
    t = detail[1:-1, 1:-1, :-1] - detail[1:-1, 1:-1, 1:]
    products = jnp.stack([x * x, x * y, y * y, x * t, y * t])
    pooling = np.repeat(np.eye(_COLUMNS, dtype=np.float32), _CELL, axis=1) / _CELL**2
    rows = products.reshape(5, _ROWS, _CELL, _COLUMNS * _CELL, -1)
    row_sums = sum(rows[:, :, row] for row in range(_CELL))
    return _einsum("cx,mrxt->mrct", pooling, row_sums).reshape(5, _ROWS * _COLUMNS, -1)


def _moments_in_tiles(faces: Real[Array, "T S S"]) -> Float[jax.Array, "5 cells pairs"]:
    pairs = len(faces) - 1
    starts = np.arange(0, pairs, _TILE)
    tiles = jnp.asarray(faces)[np.minimum(starts[:, None] + np.arange(_TILE + 1), pairs)]
    moments = jax.lax.map(_cell_moments, tiles).transpose(1, 2, 0, 3)
    return moments.reshape(5, _ROWS * _COLUMNS, -1)[..., :pairs]


def solve_positive(
    matrix: Float[Array, "*batch K K"], right: Float[Array, "*batch K N"]
) -> Float[jax.Array, "*batch K N"]:
    """Solve small positive definite systems by elimination, which needs no LAPACK."""
    size = matrix.shape[-1]

    def eliminate(index: int, rows: jax.Array) -> jax.Array:
        row = rows[..., index, None, :]
        pivot_row = row / row[..., index, None]
        is_pivot = (jnp.arange(size) == index).reshape((1,) * (rows.ndim - 2) + (size, 1))
        return jnp.where(is_pivot, pivot_row, rows - rows[..., index, None] * pivot_row)

    return jax.lax.fori_loop(0, size, eliminate, jnp.concatenate([matrix, right], -1))[..., size:]


def _head_motion(moments: Float[jax.Array, "5 cells T"]) -> Float[jax.Array, "T 6"]:
    """The mixture of the head's flows that explains most of the change in the skin."""
    geometry = _geometry()
    x, y = geometry.head
    pairs = np.einsum("aci,bcj,c->abcij", geometry.head, geometry.head, geometry.skin)
    weights = np.stack([pairs[0, 0], pairs[0, 1] + pairs[1, 0], pairs[1, 1]])
    normal = _einsum("mct,mcij->tij", moments[:3], weights)
    right = _einsum("mct,mci->ti", moments[3:], np.stack([x, y]) * geometry.skin[:, None])
    return solve_positive(normal + _FLAT * np.eye(6, dtype=np.float32)[None], right[..., None])[
        ..., 0
    ]


def face_velocities(faces: Real[Array, "T S S"]) -> Float[jax.Array, "T-1 D"]:
    """The motion from each aligned face to the next, in eye distances.

    It is accurate for steps of up to about a twentieth of an eye distance.

    Args:
        faces: grey, aligned as jfer aligns them, with pixels from 0 to 255.

    Returns:
        For each step: the head's `HEAD_VALUES`, the lids' movement downwards, and then the x and y
        of each of the patches, less the head's share.

    Example:
        >>> face_velocities(np.full((3, 96, 96), 128, np.uint8)).shape
        (2, 45)
    """
    geometry = _geometry()
    moments = by_platform(faces, cpu=_moments_in_tiles, accelerator=_cell_moments)
    head = _head_motion(moments)
    xx, xy, yy, xt, yt = moments
    head_x, head_y = _einsum("aci,ti->act", geometry.head, head)
    rest = jnp.stack([xx, xy, yy, xt - xx * head_x - xy * head_y, yt - xy * head_x - yy * head_y])

    areas = np.column_stack([geometry.eyes / geometry.eyes.sum(), geometry.patches])
    xx, xy, yy, xt, yt = _einsum("mct,cp->mtp", rest, areas)
    xx, yy = xx + _FLAT, yy + _FLAT
    flow = jnp.stack([yy * xt - xy * yt, xx * yt - xy * xt], -1) / (xx * yy - xy * xy)[..., None]
    lids, patches = flow[:, 0, 1:], flow[:, 1:].reshape(len(flow), -1)
    return jnp.concatenate([head[:, :HEAD_VALUES], lids, patches], axis=1)
