"""Local binary patterns on three orthogonal planes (Zhao and Pietikäinen, 2007).

Clips are (T, H, W), with grey values from 0 to 255.
"""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
from jaxtyping import Float, Int, Real

from jfer.features.blocks import GREY_TOLERANCE, Blocks, Neighbours, Plane, block_histograms
from jfer.types import Array

type Radii = tuple[float, float, float]
MOST_POINTS = 16


def uniform_bins(points: int) -> int:
    return points * (points - 1) + 3


def _taps(offset: float) -> list[tuple[int, float]]:
    """The whole offsets and weights that interpolate linearly at `offset`."""
    offset = round(offset, 9)
    below = math.floor(offset)
    taps = [(below, below + 1 - offset), (below + 1, offset - below)]
    return [(at, weight) for at, weight in taps if weight]


def lbp_codes(
    neighbours: Neighbours, plane: Plane, radii: Radii, points: int
) -> Int[jax.Array, " voxels"]:
    """The patterns in one plane. `radii` goes by the clip's axes.

    Bit p is set where neighbour p, counted anticlockwise from the right, is at least the centre.
    """
    vertical, horizontal = plane
    centre = neighbours((0, 0, 0))
    codes = jnp.zeros(centre.shape, jnp.int32)
    for point in range(points):
        angle = 2 * math.pi * point / points
        offsets = [0.0, 0.0, 0.0]
        offsets[vertical] = -radii[vertical] * math.sin(angle)
        offsets[horizontal] = radii[horizontal] * math.cos(angle)
        # Interpolating differences keeps a flat area at exactly zero.
        difference = sum(
            math.prod(weights) * (neighbours(shift) - centre)
            for taps in itertools.product(*map(_taps, offsets))
            for shift, weights in [zip(*taps, strict=True)]
        )
        codes |= jnp.where(difference >= -GREY_TOLERANCE, 1 << point, 0)
    return codes


def uniform_labels(codes: Int[jax.Array, "..."], points: int) -> Int[jax.Array, "..."]:
    """Number patterns as scikit-image's `nri_uniform` does, by arithmetic instead of a table.

    A uniform pattern has at most one run of ones, and goes by that run's length and start.
    """
    rotated = (codes << 1) | (codes >> (points - 1))
    run_starts = codes & ~rotated
    length = jax.lax.population_count(codes)
    start = jax.lax.population_count(run_starts - 1)
    label = 1 + (length - 1) * points + jnp.where(start == 0, 0, points - start)
    last = uniform_bins(points) - 1
    label = jnp.where(run_starts == 0, jnp.where(codes == 0, 0, last - 1), label)
    return jnp.where(run_starts & (run_starts - 1) == 0, label, last)


@functools.partial(jax.jit, static_argnames=("blocks", "points", "radii"))
def lbp_top(
    clip: Real[Array, "T H W"],
    blocks: Blocks = (1, 1, 1),
    *,
    points: int = 8,
    radii: Radii = (1, 1, 1),
) -> Float[jax.Array, " D"]:
    """Histograms of uniform patterns, per block and plane, each summing to one.

    Neighbours are sampled bilinearly. All planes use the same voxels: those at least a radius from
    each end. The result reshapes to (rows, columns, time, plane, bin), with planes XY, XT, YT and
    `points × (points − 1) + 3` bins.

    Args:
        clip: grey frames.
        blocks: how many blocks along rows, columns and time. They need not divide the clip.
        points: neighbours on each circle, from 2 to 16.
        radii: of the circles along rows, columns and time.

    >>> lbp_top(jnp.zeros((10, 32, 32)), blocks=(6, 6, 3)).shape
    (19116,)
    """
    if not 2 <= points <= MOST_POINTS or min(radii) <= 0:
        raise ValueError(f"points must be from 2 to {MOST_POINTS}, and radii above zero")
    by_axis = (radii[2], radii[0], radii[1])

    def vote(neighbours: Neighbours, plane: Plane) -> tuple[jax.Array, int]:
        return uniform_labels(lbp_codes(neighbours, plane, by_axis, points), points), 1

    margins = [math.ceil(radius) for radius in by_axis]
    return block_histograms(clip, vote, uniform_bins(points), margins, blocks)
