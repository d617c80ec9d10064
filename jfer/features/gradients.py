"""Histograms of gradient direction on three orthogonal planes: HOG-TOP and HIGO-TOP.

Clips are (T, H, W), with grey values from 0 to 255.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, Real

from jfer.features.blocks import GREY_TOLERANCE, Blocks, Neighbours, Plane, block_histograms
from jfer.types import Array

_MARGINS = (1, 1, 1)


def _direction_bins(down: jax.Array, across: jax.Array, bins: int) -> Int[jax.Array, " voxels"]:
    """The bin of `atan2(down, across)`, counted from −π, which π equals.

    Counting the bin edges that a gradient has passed is much faster than the arctangent, and is
    exact on the edges.
    """
    negative = (down < 0) | ((down == 0) & (across < 0))
    # Turned by half a circle where needed, a gradient can have passed only the edges below π.
    down, across = jnp.abs(down), jnp.where(negative, -across, across)

    def passed(first_edge: float) -> jax.Array:
        count = jnp.zeros(down.shape, jnp.int32)
        for angle in np.arange(first_edge, bins / 2) * 2 * math.pi / bins:
            edge = np.array([math.cos(angle), math.sin(angle)])
            cos, sin = (edge / abs(edge).max()).round(9).tolist()
            count += cos * down >= sin * across
        return count

    return jnp.where(negative, passed(1), bins // 2 + passed(0.5 if bins % 2 else 1))


def _describe(clip: Array, blocks: Blocks, bins: int, *, weighted: bool) -> jax.Array:
    if bins < 1:
        raise ValueError(f"bins must be at least 1, not {bins}")

    def vote(neighbours: Neighbours, plane: Plane) -> tuple[jax.Array, jax.Array | int]:
        steps = np.eye(3, dtype=int)[list(plane)]
        down, across = (neighbours(step) - neighbours(-step) for step in steps)
        square, chosen = down * down + across * across, _direction_bins(down, across, bins)
        if weighted:
            return chosen, jnp.sqrt(square)
        return jnp.where(square > GREY_TOLERANCE**2, chosen, bins), 1

    return block_histograms(clip, vote, bins, _MARGINS, blocks)


@functools.partial(jax.jit, static_argnames=("blocks", "bins"))
def hog_top(
    clip: Real[Array, "T H W"], blocks: Blocks = (1, 1, 1), *, bins: int = 8
) -> Float[jax.Array, " D"]:
    """Describe a clip by histograms of oriented gradients on three orthogonal planes (HOG-TOP).

    In each plane, the gradient (a, b) at a voxel off the border is the difference by [−1 0 1]
    along the two axes. It adds `√(a² + b²)` to the bin of `atan2(a, b)`.

    Args:
        clip: grey frames, with values from 0 to 255.
        blocks: how many blocks along rows, columns and time. They need not divide the clip.
        bins: how many equal bins cover the directions from −π to π.

    Returns:
        The histograms, flattened from (rows, columns, time, plane, bin), with planes XY, XT, YT.
        Each sums to one, or to zero where its block has no gradient.

    Examples:
        >>> ramp = jnp.broadcast_to(jnp.arange(5), (3, 5, 5))
        >>> hog_top(ramp, bins=2).tolist()
        [0.0, 1.0, 0.0, 1.0, 0.0, 0.0]
    """
    return _describe(clip, blocks, bins, weighted=True)


@functools.partial(jax.jit, static_argnames=("blocks", "bins"))
def higo_top(
    clip: Real[Array, "T H W"], blocks: Blocks = (1, 1, 1), *, bins: int = 8
) -> Float[jax.Array, " D"]:
    """Describe a clip by histograms of gradient orientation on three planes (HIGO-TOP).

    This is `hog_top` with one vote for each voxel, whatever its contrast, so that lighting matters
    less. A zero gradient casts no vote.

    Args:
        clip: grey frames, with values from 0 to 255.
        blocks: how many blocks along rows, columns and time. They need not divide the clip.
        bins: how many equal bins cover the directions from −π to π.

    Returns:
        The histograms, flattened from (rows, columns, time, plane, bin), with planes XY, XT, YT.
        Each sums to one, or to zero where its block has no gradient.

    Examples:
        A steep rise counts no more than a gentle fall:

        >>> clip = jnp.broadcast_to(jnp.array([0, 1, 200, 0]), (3, 3, 4))
        >>> higo_top(clip, bins=2).tolist()
        [0.5, 0.5, 0.5, 0.5, 0.0, 0.0]
    """
    return _describe(clip, blocks, bins, weighted=False)
