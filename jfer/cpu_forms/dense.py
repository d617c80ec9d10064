"""Convolutions in which each output channel sees every input channel, as kernel × patches.

Maps are (channels, *space, batch) and kernels (outputs, inputs, *taps).
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Float

from jfer.cpu_forms import sliding, tiles
from jfer.cpu_forms.arranged import in_long_rows, in_memory
from jfer.cpu_forms.sliding import Slide, Window
from jfer.cpu_forms.tiles import Corner, Tiling

_LEAST_COLUMNS = 256  # of a product, so that reading the kernel again costs little


def tile_columns(inputs: int, outputs: int, window: Window) -> float:
    """How many places × images a tile should have."""
    return max(_LEAST_COLUMNS, tiles.ENTRIES / (inputs * sliding.tap_count(window) + outputs))


def _tiling(maps: jax.Array, outputs: int, window: Window) -> Tiling:
    *places, batch = sliding.result_shape(maps.shape, sliding.over_maps(window))[1:]
    if sliding.tap_count(window) == 1:  # the patches are the maps
        return Tiling(places, places, batch)
    return Tiling.of(places, batch, tile_columns(len(maps), outputs, window))


def _patches(part: Float[jax.Array, "I ..."], window: Window) -> Float[jax.Array, "rows columns"]:
    """A row for each channel and tap, and a column for each place and image."""
    # An axis with room for just one window holds the taps already, and needs no slices.
    while len(window) > 1 and part.shape[1] == window[0].size:
        part, window = jax.lax.collapse(part, 0, 2), window[1:]
    # The others go one at a time, from the last, so that all later copies are of long runs.
    *leading, last = window
    columns = sliding.long_taps(part, sliding.over_maps([Slide()] * len(leading) + [last]))
    patches = jnp.stack(columns, 1)
    for axis, slide in reversed(list(enumerate(leading))):
        patches = jax.lax.collapse(in_memory(patches), axis + 3)
        rows = sliding.taps(patches, [Slide()] * (axis + 2) + [slide, Slide()])
        patches = jax.lax.collapse(jnp.stack(rows, 1), 1, 3)
    return in_memory(patches).reshape(len(part) * sliding.tap_count(window), -1)


def tiles_of(
    maps: Float[jax.Array, "I ..."],
    kernel: Float[jax.Array, "O I ..."],
    window: Window,
    tiling: Tiling,
) -> Callable[[Corner], jax.Array]:
    """A function that gives one tile of the outputs, with a row per channel."""
    padded, matrix = tiling.padded(maps, window), in_memory(jax.lax.collapse(kernel, 1))
    return lambda corner: matrix @ _patches(tiling.read(padded, window, corner), window)


def convolve(
    maps: Float[jax.Array, "I ..."], kernel: Float[jax.Array, "O I ..."], window: Window
) -> Float[jax.Array, "O ..."]:
    """The maps of the outputs."""
    tiling = _tiling(maps, len(kernel), window)
    return tiling.joined(tiles_of(maps, kernel, window, tiling), len(kernel), maps.dtype)


def sum_over_tiles(
    maps: Float[jax.Array, "I ..."],
    gradient_at: Callable[[Corner], jax.Array],
    outputs: int,
    window: Window,
    tiling: Tiling,
) -> Float[jax.Array, "O I ..."]:
    """The gradient of the kernel, from a function that gives each tile of the outputs' one."""
    padded = tiling.padded(maps, window)

    def add_tile(corner: Corner, total: jax.Array) -> jax.Array:
        patches = _patches(tiling.read(padded, window, corner), window)
        return total + patches @ gradient_at(corner).reshape(outputs, -1).T

    total = jnp.zeros((len(maps) * sliding.tap_count(window), outputs), maps.dtype)
    sizes = [slide.size for slide in window]
    return tiling.fold(add_tile, total).T.reshape(outputs, len(maps), *sizes)


def kernel_gradient(
    maps: Float[jax.Array, "I ..."], gradient: Float[jax.Array, "O ..."], window: Window
) -> Float[jax.Array, "O I ..."]:
    """The gradient of the kernel, from that of the outputs."""
    tiling, pointwise = _tiling(maps, len(gradient), window), [Slide()] * len(window)
    gradient_at = functools.partial(tiling.read, in_long_rows(gradient), pointwise)
    return sum_over_tiles(maps, gradient_at, len(gradient), window, tiling)
