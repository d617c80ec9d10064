"""Going through a convolution's outputs a tile at a time, so that the work stays in the cache."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from jfer.cpu_forms import sliding
from jfer.cpu_forms.arranged import in_long_rows, long_rows
from jfer.cpu_forms.sliding import Slide, Window
from jfer.types import Tree

ENTRIES = 2**17  # of a tile's work: half of a core's own cache

type Corner = list[Any]
"""A tile's first place along each spatial axis."""


def _nearest_divisor(number: int, wanted: float) -> int:
    divisors = [size for size in range(1, number + 1) if number % size == 0]
    return min(divisors, key=lambda size: abs(math.log(size / wanted)))


class Tiling(NamedTuple):
    """Equal tiles of maps of shape (channels, *space, batch), each with all channels and images.

    Attributes:
        places: the outputs' length along each spatial axis.
        sides: a tile's length along each. The last tile may reach past the end.
        batch: the number of images.
    """

    places: Sequence[int]
    sides: Sequence[int]
    batch: int

    @classmethod
    def of(cls, places: Sequence[int], batch: int, columns: float) -> Self:
        """Tiles with about so many places × images each, which fill the last axes first."""
        sides: list[int] = []
        for length in reversed(places):
            sides.insert(0, _nearest_divisor(length, columns / batch / math.prod(sides)))
        return cls(places, sides, batch)

    @property
    def counts(self) -> list[int]:
        pairs = zip(self.places, self.sides, strict=True)
        return [math.ceil(length / side) for length, side in pairs]

    def fold(self, step: Callable[[Corner, Tree], Tree], start: Tree) -> Tree:
        """Apply `step(corner, carried)` for each tile in turn."""
        if math.prod(self.counts) == 1:
            return step([0] * len(self.sides), start)

        def on_tile(number: jax.Array, carried: Tree) -> Tree:
            corner: Corner = []
            for count, side in zip(self.counts[::-1], self.sides[::-1], strict=True):
                corner.insert(0, jax.lax.rem(number, count) * side if count > 1 else 0)
                number = jax.lax.div(number, count)
            return step(corner, carried)

        return jax.lax.fori_loop(0, math.prod(self.counts), on_tile, start)

    def padded(self, maps: jax.Array, window: Window) -> jax.Array:
        """The maps with all the padding that the tiles' windows see."""
        covered = [count * side for count, side in zip(self.counts, self.sides, strict=True)]
        covering = list(map(Slide.covering, window, maps.shape[1:-1], covered, strict=True))
        return in_long_rows(sliding.padded(in_long_rows(maps), sliding.over_maps(covering)))

    def read(self, padded: jax.Array, window: Window, corner: Corner) -> jax.Array:
        """What the windows of one tile see of `padded` maps."""
        *starts, start = [at * slide.stride for at, slide in zip(corner, window, strict=True)]
        *sizes, size = map(Slide.reach, window, self.sides, strict=True)
        part = jax.lax.dynamic_slice(
            long_rows(padded),
            (0, *starts, start * self.batch),
            (len(padded), *sizes, size * self.batch),
            allow_negative_indices=False,
        )
        return part.reshape(len(padded), *sizes, size, self.batch)

    def joined(self, tile_at: Callable[[Corner], Tree], channels: int, dtypes: Tree) -> Tree:
        """The maps that all tiles make, or a tree of them like `dtypes`.

        The last tiles are moved back, to end with the maps.
        """
        *lengths, length = map(min, self.places, self.sides, strict=True)

        def write(corner: Corner, rows: jax.Array, tile: jax.Array) -> jax.Array:
            tile = tile.reshape(channels, *self.sides[:-1], -1)
            tile = jax.lax.slice(tile, [0] * tile.ndim, (channels, *lengths, length * self.batch))
            *starts, start = corner
            return jax.lax.dynamic_update_slice(
                rows, tile, (0, *starts, start * self.batch), allow_negative_indices=False
            )

        def add_tile(corner: Corner, rows: Tree) -> Tree:
            corner = [
                at if end % side == 0 or side > end else jnp.minimum(at, end - side)
                for at, end, side in zip(corner, self.places, self.sides, strict=True)
            ]
            return jax.tree.map(functools.partial(write, corner), rows, tile_at(corner))

        shape = channels, *self.places[:-1], self.places[-1] * self.batch
        rows = self.fold(add_tile, jax.tree.map(functools.partial(jnp.zeros, shape), dtypes))
        return jax.tree.map(lambda one: one.reshape(channels, *self.places, self.batch), rows)
