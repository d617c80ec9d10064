"""Histograms over the blocks of a clip. Clips are (T, H, W); `blocks` is (rows, columns, time)."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, Real

from jfer.features.checks import check_array
from jfer.platforms import by_platform
from jfer.types import Array

type Blocks = tuple[int, int, int]
type Plane = tuple[int, int]

PLANES: frozendict[str, Plane] = frozendict({"XY": (1, 2), "XT": (0, 2), "YT": (0, 1)})
"""The three orthogonal planes, each as its (vertical, horizontal) axes of the clip."""

GREY_TOLERANCE = 1e-4
"""Grey values closer than this are equal, so that rounding decides no tie."""

_MOST_TILE_ROWS = 24
_MOST_MASKED_BINS = 16

type Neighbours = Callable[[Sequence[int]], Float[jax.Array, " voxels"]]
"""The grey values at a (t, y, x) shift from each of some voxels."""

type Vote = Callable[[Neighbours, Plane], tuple[Int[jax.Array, " voxels"], jax.Array | int]]
"""Each voxel's bin in a plane, and its weight. The bin past the last is not counted."""


def check_fit(shape: Sequence[int], margins: Sequence[int], blocks: Blocks) -> None:
    """Raise a ValueError unless each block of a clip of this shape holds at least one voxel."""
    rows, columns, time = blocks
    names = ("frames", "rows", "columns")
    for name, size, margin, count in zip(names, shape, margins, (time, rows, columns), strict=True):
        if not 1 <= count <= size - 2 * margin:
            raise ValueError(
                f"{size} {name}, less a margin of {margin} at each end, cannot make {count} blocks"
            )


def _edges(size: int, count: int) -> Int[np.ndarray, " {count}+1"]:
    """Index i lies in block `i × count // size`, so blocks differ in size by at most one."""
    return np.ceil(np.arange(count + 1) * size / count).astype(int)


class _Counter(NamedTuple):
    """A way to add the votes of flat tiles to a total, and to turn that into histograms."""

    empty: jax.Array
    add: Callable[[jax.Array, jax.Array, jax.Array], jax.Array]
    finish: Callable[[jax.Array], Float[jax.Array, "columns bins"]]


def _scattering(column_of: Int[np.ndarray, " W"], columns: int, bins: int) -> _Counter:
    """Add each vote to its bin, at a cost that does not grow with the number of bins."""
    shape = (columns + 1, bins + 1)

    def add(total: jax.Array, chosen: jax.Array, weight: jax.Array) -> jax.Array:
        at = total.at[np.resize(column_of * shape[1], len(chosen)) + chosen]
        return at.add(weight, mode="promise_in_bounds", wrap_negative_indices=False)

    empty = jnp.zeros(math.prod(shape), jnp.float32)
    return _Counter(empty, add, lambda total: total.reshape(shape)[:columns, :bins])


def _masking(column_of: Int[np.ndarray, " W"], columns: int, bins: int) -> _Counter:
    """Add up a tile's rows under each bin's mask. With few bins, vectors beat a scatter."""
    width = len(column_of)
    wanted = np.arange(bins, dtype=np.int32)[:, None]
    in_column = (column_of == np.arange(columns)[:, None]).astype(np.float32)

    def add(total: jax.Array, chosen: jax.Array, weight: jax.Array) -> jax.Array:
        rows = [slice(start, start + width) for start in range(0, len(chosen), width)]
        votes = [
            jnp.where(chosen[None, row] == wanted, weight[None, row] if weight.ndim else weight, 0)
            for row in rows
        ]
        # In three chains, so that an addition need not wait for the one before.
        return total + sum(votes[::3]) + (sum(votes[1::3]) + sum(votes[2::3]))

    empty = jnp.zeros((bins, width), jnp.float32)
    return _Counter(empty, add, lambda total: jnp.matmul(in_column, total.T, precision="highest"))


def _count_by_tiles(
    clip: Real[Array, "T H W"], vote: Vote, bins: int, margins: Sequence[int], blocks: Blocks
) -> Float[jax.Array, "rows columns time planes bins"]:
    """For a CPU: by tiles of a few whole rows, which stay in the fastest cache.

    A tile is flat, so that its neighbours at any shift are one contiguous slice of the flattened
    clip.
    """
    rows, columns, time = blocks
    frames, height, width = (size - 2 * m for size, m in zip(clip.shape, margins, strict=True))
    stride = clip.shape[2]
    strides = np.array([clip.shape[1] * stride, stride, 1])
    tiles = math.ceil(height / rows / _MOST_TILE_ROWS)  # in one frame of a row of blocks
    tile_rows = math.ceil(height / rows / tiles)
    flat = jnp.pad(jnp.ravel(clip), (0, (tiles + 1) * stride)).astype(jnp.float32)

    # A flat row runs on through the side margins, which belong to no column of blocks.
    column_of = np.full(stride, columns, np.int32)
    column_of[:width] = np.arange(width) * columns // width
    make_counter = _masking if bins <= _MOST_MASKED_BINS else _scattering
    counter = make_counter(column_of, columns, bins)

    def add_tile(top: jax.Array, bottom: jax.Array, tile: jax.Array, totals: list) -> list:
        """Add one tile of the rows from `top` to `bottom` to each plane's total."""
        frame, y = jax.lax.div(tile, tiles), top + jax.lax.rem(tile, tiles) * tile_rows
        inside = jnp.arange(tile_rows * stride) < (bottom - y) * stride

        def neighbours(shift: Sequence[int]) -> jax.Array:
            start = frame * int(strides[0]) + y * stride + int(strides @ np.add(margins, shift))
            return jax.lax.dynamic_slice(flat, [start], inside.shape, allow_negative_indices=False)

        votes = [vote(neighbours, plane) for plane in PLANES.values()]
        chosen = [jnp.where(inside, choice, bins).astype(jnp.int32) for choice, _ in votes]
        weights = [jnp.asarray(weight, jnp.float32) for _, weight in votes]
        # The branch also stops XLA from computing the votes anew for each bin's mask.
        return jax.lax.cond(
            y < bottom,
            lambda: list(map(counter.add, totals, chosen, weights, strict=True)),
            lambda: totals,
        )

    def count(ends: Int[jax.Array, "2 2"]) -> Float[jax.Array, "planes ..."]:
        """The totals of all blocks that share a range of rows and a range of frames."""
        (top, bottom), (first, last) = ends
        add = functools.partial(add_tile, top, bottom)
        empty = [counter.empty] * len(PLANES)
        return jnp.stack(jax.lax.fori_loop(first * tiles, last * tiles, add, empty))

    spans = itertools.pairwise(_edges(height, rows)), itertools.pairwise(_edges(frames, time))
    totals = jax.lax.map(count, np.array(list(itertools.product(*spans))))
    histograms = jax.vmap(jax.vmap(counter.finish))(totals)
    return histograms.reshape(rows, time, len(PLANES), columns, bins).transpose(0, 3, 1, 2, 4)


def _by_block(
    values: Real[jax.Array, "t h w"], blocks: Blocks, fill: int
) -> Real[jax.Array, "rows columns time voxels"]:
    """Each block's values in a row, which `fill` brings to the length of the largest block."""
    rows, columns, time = blocks
    for axis, count in [(2, columns), (1, rows), (0, time)]:
        edges = _edges(values.shape[axis], count)
        places = edges[:-1, None] + np.arange(np.diff(edges).max())
        places[places >= edges[1:, None]] = edges[-1]  # past the end
        values = jnp.take(values, places, axis, fill_value=fill)
    return values.transpose(2, 4, 0, 1, 3, 5).reshape(*blocks, -1)


def _count_at_once(
    clip: Real[Array, "T H W"], vote: Vote, bins: int, margins: Sequence[int], blocks: Blocks
) -> Float[jax.Array, "rows columns time planes bins"]:
    """For an accelerator: all votes, then a sum for each bin.

    A scatter would add in another order each time.
    """
    grey = jnp.asarray(clip, jnp.float32)
    inner = [size - 2 * margin for size, margin in zip(clip.shape, margins, strict=True)]

    def neighbours(shift: Sequence[int]) -> jax.Array:
        start = np.add(margins, shift)
        return jax.lax.slice(grey, start.tolist(), (start + inner).tolist()).ravel()

    def count(plane: Plane) -> jax.Array:
        # The barrier stops XLA from computing the votes anew for each bin.
        chosen, weight = vote(neighbours, plane)
        chosen = jax.lax.optimization_barrier(_by_block(chosen.reshape(inner), blocks, bins))
        if isinstance(weight, jax.Array):
            weight = jax.lax.optimization_barrier(_by_block(weight.reshape(inner), blocks, 0))
            weight = weight[..., None, :]
        is_chosen = chosen[..., None, :] == np.arange(bins).reshape(1, 1, 1, bins, 1)
        return jnp.where(is_chosen, weight, 0).sum(-1, dtype=jnp.float32)

    return jnp.stack([count(plane) for plane in PLANES.values()], axis=3)


def block_histograms(
    clip: Real[Array, "T H W"], vote: Vote, bins: int, margins: Sequence[int], blocks: Blocks
) -> Float[jax.Array, " D"]:
    """Count the votes of a clip's voxels, in each block and each of the three planes.

    Args:
        clip: grey frames.
        vote: gives each voxel's bin and weight from its neighbours.
        bins: the length of one histogram.
        margins: how far `vote` looks along time, rows and columns. Voxels this near a border cast
            no vote.
        blocks: how many blocks along rows, columns and time.

    Returns:
        The histograms, flattened from (rows, columns, time, plane, bin). Each sums to one, or to
        zero if it has no vote.
    """
    check_array("clip", clip, "T", "H", "W")
    check_fit(clip.shape, margins, blocks)
    histograms = by_platform(
        cpu=lambda: _count_by_tiles(clip, vote, bins, margins, blocks),
        accelerator=lambda: _count_at_once(clip, vote, bins, margins, blocks),
    )
    sums = histograms.sum(-1, keepdims=True)
    return (histograms / jnp.where(sums > 0, sums, 1)).ravel()
