"""A convolution of few channels together with the max pooling after it, a tile at a time.

Such a first layer multiplies little, and its outputs are a network's largest arrays, so moving
them would be most of its time. Here they exist only as tiles in the cache, in both directions.
Any elementwise work, such as a bias and ReLU, may lie between the two.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jfer.cpu_forms import dense, sliding
from jfer.cpu_forms.arranged import Arranged, in_long_rows, in_memory
from jfer.cpu_forms.sliding import Slide, Window
from jfer.cpu_forms.tiles import Corner, Tiling
from jfer.cpu_forms.winners import SparseGradient, at_winners, find_winners, to_adjacent_windows

MOST_CHANNELS = 8

type Elementwise = Callable[[jax.Array], jax.Array]


def suits(pool: Window) -> bool:
    """Whether a pooling's windows over maps lie side by side, with no padding."""
    are_adjacent = all(slide == Slide(slide.size, slide.size) for slide in pool)
    return are_adjacent and pool[0].size == pool[-1].size == 1


class _Tilings(NamedTuple):
    """The same tiles, in the places of the convolution's outputs and in those of the pooling's."""

    fine: Tiling
    coarse: Tiling
    sizes: Sequence[int]  # of the pooling's window

    @classmethod
    def of(cls, maps: jax.Array, outputs: int, window: Window, pool: Window) -> _Tilings:
        sizes = [slide.size for slide in pool[1:-1]]
        convolved = sliding.result_shape(maps.shape, sliding.over_maps(window))
        *places, batch = sliding.result_shape(convolved, pool)[1:]
        columns = dense.tile_columns(len(maps), outputs, window) / math.prod(sizes)
        coarse = Tiling.of(places, batch, columns)
        return cls(Tiling(_times(places, sizes), _times(coarse.sides, sizes), batch), coarse, sizes)


def _times(lengths: Sequence, sizes: Sequence[int]) -> list:
    return [length * size for length, size in zip(lengths, sizes, strict=True)]


@dataclasses.dataclass(eq=False)
class FirstLayer:
    """A convolution's operands, and the poolings that have been computed from them."""

    maps: jax.Array
    kernel: jax.Array
    window: Window
    _pooled: dict[tuple, list[jax.Array]] = dataclasses.field(default_factory=dict)

    def pool(self, elementwise: Elementwise, pool: Window) -> list[jax.Array]:
        """The winners of `elementwise(outputs)`, and the convolution's outputs at them."""
        key = elementwise, *pool
        if key not in self._pooled:  # the gradient asks for them again
            self._pooled[key] = self._pool(elementwise, pool)
        return self._pooled[key]

    def _pool(self, elementwise: Elementwise, pool: Window) -> list[jax.Array]:
        outputs = len(self.kernel)
        fine, coarse, sizes = _Tilings.of(self.maps, outputs, self.window, pool)
        convolve = dense.tiles_of(self.maps, self.kernel, self.window, fine)

        def tiles_at(corner: Corner) -> list[jax.Array]:
            tile = convolve(_times(corner, sizes)).reshape(outputs, *fine.sides, fine.batch)
            winners = find_winners(elementwise(tile), pool)
            return [winners, in_memory(at_winners(tile, winners, pool))]

        return coarse.joined(tiles_at, outputs, [jnp.int32, self.maps.dtype])


class Derived(NamedTuple):
    """A value that follows entry for entry from a first layer's outputs.

    Attributes:
        layer: that layer.
        elementwise: gives its entries from any of the outputs, with the channels first.
    """

    layer: FirstLayer
    elementwise: Elementwise


def derive(operation: Callable[..., jax.Array], values: Sequence[Arranged]) -> Derived | None:
    """An elementwise operation's result, if its other operands vary only by channel."""
    leader = next((value for value in values if value.derived), None)
    if leader is None:
        return None
    layer, channel_axis = leader.derived.layer, leader.order[0]

    def function_of(value: Arranged) -> Elementwise | None:
        if value.derived and value.derived.layer is layer:
            return value.derived.elementwise
        if not value.shape:
            return lambda outputs: value.array
        lengths = dict(zip(value.order, value.array.shape, strict=True))
        if lengths[channel_axis] < value.array.size:
            return None
        return lambda outputs: jnp.broadcast_to(value.compact(leader.order), outputs.shape)

    functions = [function for value in values if (function := function_of(value))]
    is_broadcast = jnp.broadcast_shapes(*[value.shape for value in values]) != leader.shape
    if len(functions) < len(values) or is_broadcast:
        return None
    return Derived(layer, lambda outputs: operation(*[one(outputs) for one in functions]))


def kernel_gradient(maps: jax.Array, gradient: SparseGradient, window: Window) -> jax.Array:
    """The gradient of the layer's kernel, with each tile of the outputs' gradient made in turn."""
    outputs, pool, pointwise = len(gradient.entries), gradient.window, [Slide()] * len(window)
    fine, coarse, sizes = _Tilings.of(maps, outputs, window, pool)
    sparse = in_long_rows(gradient.entries.astype(maps.dtype)), gradient.winners

    def gradient_at(corner: Corner) -> jax.Array:
        corner = [at // size for at, size in zip(corner, sizes, strict=True)]
        entries, winners = (in_long_rows(coarse.read(one, pointwise, corner)) for one in sparse)
        return to_adjacent_windows(entries, winners, pool)

    return dense.sum_over_tiles(maps, gradient_at, outputs, window, fine)
