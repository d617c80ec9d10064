"""Convolutions in which each output channel sees every input channel, as kernel × patches.

Maps are (channels, *space, batch) and kernels (outputs, inputs, *taps).
"""

import jax
import jax.numpy as jnp
from jaxtyping import Float

from jfer.cpu_forms import sliding, tiles
from jfer.cpu_forms.layouts import in_memory
from jfer.cpu_forms.sliding import Slide, Window
from jfer.cpu_forms.tiles import Corner, Tiling

_LEAST_COLUMNS = 256  # of a product, so that reading the kernel again costs little


def _tiling(maps: jax.Array, outputs: int, window: Window) -> Tiling:
    *places, batch = sliding.result_shape(maps.shape, sliding.over_maps(window))[1:]
    if sliding.tap_count(window) == 1:  # the patches are the maps
        return Tiling(places, places, batch)
    entries_per_column = len(maps) * sliding.tap_count(window) + outputs
    return Tiling.of(places, batch, max(_LEAST_COLUMNS, tiles.ENTRIES / entries_per_column))


def _patches(part: Float[jax.Array, "I ..."], window: Window) -> Float[jax.Array, "rows columns"]:
    """A row for each channel and tap, and a column for each place and image."""
    # An axis with room for just one window holds the taps already, and needs no slices.
    while len(window) > 1 and part.shape[1] == window[0].size:
        part, window = jax.lax.collapse(part, 0, 2), window[1:]
    taps = sliding.long_taps(part, sliding.over_maps(window))
    return in_memory(jnp.stack(taps, 1)).reshape(len(part) * len(taps), -1)


def convolve(
    maps: Float[jax.Array, "I ..."], kernel: Float[jax.Array, "O I ..."], window: Window
) -> Float[jax.Array, "O ..."]:
    """The maps of the outputs."""
    tiling, matrix = _tiling(maps, len(kernel), window), in_memory(jax.lax.collapse(kernel, 1))
    padded = tiling.padded(maps, window)

    def tile_at(corner: Corner) -> jax.Array:
        return matrix @ _patches(tiling.read(padded, window, corner), window)

    return tiling.joined(tile_at, len(kernel), maps.dtype)


def kernel_gradient(
    maps: Float[jax.Array, "I ..."], gradient: Float[jax.Array, "O ..."], window: Window
) -> Float[jax.Array, "O I ..."]:
    """The gradient of the kernel, from that of the outputs."""
    tiling, pointwise = _tiling(maps, len(gradient), window), [Slide()] * len(window)
    padded, gradient = tiling.padded(maps, window), tiling.padded(gradient, pointwise)

    def add_tile(corner: Corner, total: jax.Array) -> jax.Array:
        patches = _patches(tiling.read(padded, window, corner), window)
        return total + patches @ jax.lax.collapse(tiling.read(gradient, pointwise, corner), 1).T

    total = jnp.zeros((len(maps) * sliding.tap_count(window), len(gradient)), maps.dtype)
    sizes = [slide.size for slide in window]
    return tiling.fold(add_tile, total).T.reshape(len(gradient), len(maps), *sizes)
