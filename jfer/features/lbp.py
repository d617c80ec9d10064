"""Local binary patterns on three orthogonal planes (Zhao and Pietikäinen, 2007).

Clips are (T, H, W), with grey values from 0 to 255.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Float, Int, Real

from jfer.features.blocks import GREY_TOLERANCE, Blocks, Neighbours, Plane, block_histograms
from jfer.types import Array

type Radii = tuple[float, float, float]
MOST_POINTS = 16


def uniform_bins(points: int) -> int:
    """The number of bins: one for each uniform pattern, and one for all the others."""
    return points * (points - 1) + 3


def _taps(offset: float) -> list[tuple[int, float]]:
    """The whole offsets and weights that interpolate linearly at `offset`."""
    offset = round(offset, 9)
    below = math.floor(offset)
    taps = [(below, below + 1 - offset), (below + 1, offset - below)]
    return [(at, weight) for at, weight in taps if weight]


def _corners(offsets: Sequence[float]) -> Iterator[tuple[tuple[int, ...], float]]:
    """The whole shifts around a point of the clip, each with its weight in the interpolation."""
    for taps in itertools.product(*map(_taps, offsets)):
        shift, weights = zip(*taps, strict=True)
        yield shift, math.prod(weights)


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
            weight * (neighbours(shift) - centre) for shift, weight in _corners(offsets)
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
    start = jax.lax.population_count(run_starts - 1)  # the number of zeros below its one bit
    label = 1 + (length - 1) * points + jnp.where(start == 0, 0, points - start)
    last = uniform_bins(points) - 1
    all_bits_equal = run_starts == 0
    label = jnp.where(all_bits_equal, jnp.where(codes == 0, 0, last - 1), label)
    is_uniform = run_starts & (run_starts - 1) == 0  # at most one bit is set
    return jnp.where(is_uniform, label, last)


@functools.partial(jax.jit, static_argnames=("blocks", "points", "radii"))
def lbp_top(
    clip: Real[Array, "T H W"],
    blocks: Blocks = (1, 1, 1),
    *,
    points: int = 8,
    radii: Radii = (1, 1, 1),
) -> Float[jax.Array, " D"]:
    """Describe a clip by local binary patterns on three orthogonal planes (LBP-TOP).

    In each plane a voxel's pattern is `Σ 2ᵖ [neighbour p ≥ centre]`, over a circle of neighbours
    that are sampled bilinearly. Each uniform pattern, one with at most one run of ones, has its own
    bin. All planes use the same voxels: those at least a radius from each end.

    Args:
        clip: grey frames, with values from 0 to 255.
        blocks: how many blocks along rows, columns and time. They need not divide the clip.
        points: neighbours on each circle, from 2 to 16.
        radii: of the circles along rows, columns and time.

    Returns:
        The histograms, flattened from (rows, columns, time, plane, bin), with planes XY, XT, YT and
        `points × (points − 1) + 3` bins. Each sums to one.

    Examples:
        >>> lbp_top(jnp.zeros((10, 32, 32)), blocks=(6, 6, 3)).shape
        (19116,)

    References:
        Zhao and Pietikäinen, 2007.
    """
    if not 2 <= points <= MOST_POINTS or min(radii) <= 0:
        raise ValueError(f"points must be from 2 to {MOST_POINTS}, and radii above zero")
    by_axis = (radii[2], radii[0], radii[1])

    def vote(neighbours: Neighbours, plane: Plane) -> tuple[jax.Array, int]:
        return uniform_labels(lbp_codes(neighbours, plane, by_axis, points), points), 1

    margins = [math.ceil(radius) for radius in by_axis]
    return block_histograms(clip, vote, uniform_bins(points), margins, blocks)
