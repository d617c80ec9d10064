"""3×3 convolutions with a quarter of the multiplications: F(4×4, 3×3) of Lavin and Gray, 2016.

The maps are cut into overlapping blocks of 6×6 pixels. Each block is transformed, multiplied by
the transformed kernel value for value, and transformed back into 4×4 pixels of the result.

Maps are (channels, *space, batch) and kernels (outputs, inputs, *taps). The blocks lie along the
last two spatial axes, and the taps of any others count as input channels.
"""

import functools
import math
import operator
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jfer.cpu_forms import sliding, tiles
from jfer.cpu_forms.arranged import in_memory, long_rows
from jfer.cpu_forms.sliding import Slide, Window
from jfer.cpu_forms.tiles import Corner, Tiling

_LEAST_CHANNELS = 16  # below that, the transforms cost more than they save
_LEAST_COLUMNS = 64


def transforms(*points: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The matrices that take 6 inputs, 3 taps and 4 outputs along one axis to 6 values each.

    They evaluate polynomials at those five points and at infinity.
    """

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    return np.linalg.inv(evaluation(6)).T, evaluation(3), evaluation(4)


_OF_INPUT, _OF_TAPS, _OF_OUTPUT = transforms(0, 2 / 3, -2 / 3, 1.5, -1.5)  # these round little
_OF_KERNEL = np.kron(_OF_TAPS, _OF_TAPS)


def suits(maps: Float[jax.Array, "I ..."], outputs: int, window: Window) -> bool:
    """Whether this form computes that convolution, and faster than kernel × patches."""
    planar = [(slide.size, slide.stride) for slide in window[-2:]]
    if planar != [(3, 1)] * 2 or any(slide.dilation > 1 for slide in window):
        return False
    *_, height, width, batch = sliding.result_shape(maps.shape, sliding.over_maps(window))
    has_columns = math.ceil(width / 4) * batch >= _LEAST_COLUMNS / 2
    return min(len(maps), outputs) >= _LEAST_CHANNELS and min(height, width) > 2 and has_columns


def _tiling(maps: Float[jax.Array, "I ..."], outputs: int, window: Window) -> Tiling:
    """Tiles of one row of blocks, or of a part of one."""
    *places, batch = sliding.result_shape(maps.shape, sliding.over_maps(window))[1:]
    inputs = len(maps) * sliding.tap_count(window[:-2])
    in_cache = 2 * tiles.ENTRIES / (36 * (inputs + outputs))
    columns = max(_LEAST_COLUMNS, in_cache, min(inputs, outputs))
    (blocks,) = Tiling.of([math.ceil(places[-1] / 4)], batch, columns).sides
    return Tiling(places, [1] * (len(places) - 2) + [4, 4 * blocks], batch)


def _mixed(matrix: np.ndarray, parts: Sequence[jax.Array], axis: int) -> jax.Array:
    """`matrix` times the parts, with the results along a new axis."""
    shape = [1] * (parts[0].ndim + 1)
    shape[axis] = len(matrix)
    columns = matrix.T.reshape(-1, *shape).astype(parts[0].dtype)
    pairs = zip(columns, parts, strict=True)
    products = [column * jnp.expand_dims(part, axis) for column, part in pairs]
    return functools.reduce(operator.add, products)


def _transformed(
    matrix: np.ndarray, tiling: Tiling, padded: jax.Array, window: Window, corner: Corner
) -> Float[jax.Array, "36 channels columns"]:
    """A tile's blocks with `matrix` applied along both axes, a column per block and image."""
    *leading, top, left = corner
    # Row by row: XLA's code for slices of one dynamic slice is ten times slower.
    one_row = tiling._replace(sides=[*tiling.sides[:-2], 1, tiling.sides[-1]])
    row_window = [*window[:-2], Slide(), window[-1]]
    block = Slide(matrix.shape[1], stride=4)
    rows = [one_row.read(padded, row_window, [*leading, top + y, left]) for y in range(block.size)]
    rows = [jax.lax.collapse(long_rows(row), 0, -1) for row in rows]
    half = in_memory(_mixed(matrix, rows, 0)).reshape(6, len(rows[0]), -1, tiling.batch)
    columns = sliding.taps(half, [Slide(), Slide(), block, Slide()])
    return in_memory(_mixed(matrix, columns, 1)).reshape(36, len(rows[0]), -1)


def convolve(
    maps: Float[jax.Array, "I ..."], kernel: Float[jax.Array, "O I ..."], window: Window
) -> Float[jax.Array, "O ..."]:
    """The maps of the outputs."""
    outputs, tiling = len(kernel), _tiling(maps, len(kernel), window)
    padded = tiling.padded(maps, window)
    matrices = _OF_KERNEL.astype(kernel.dtype) @ kernel.reshape(-1, 9).T
    matrices = in_memory(matrices.reshape(36, outputs, -1))

    def tile_at(corner: Corner) -> jax.Array:
        products = matrices @ _transformed(_OF_INPUT, tiling, padded, window, corner)
        products = products.reshape(6, 6, outputs, -1, tiling.batch)
        half = in_memory(_mixed(_OF_OUTPUT.T, jnp.unstack(products, axis=1), 3))
        return _mixed(_OF_OUTPUT.T, jnp.unstack(half.reshape(6, outputs, -1)), 1)

    return tiling.joined(tile_at, outputs, maps.dtype)


def kernel_gradient(
    maps: Float[jax.Array, "I ..."], gradient: Float[jax.Array, "O ..."], window: Window
) -> Float[jax.Array, "O I ..."]:
    """The gradient of the kernel, from that of the outputs."""
    outputs, tiling = len(gradient), _tiling(maps, len(gradient), window)
    pointwise = [Slide()] * len(window)
    padded, gradient = tiling.padded(maps, window), tiling.padded(gradient, pointwise)

    def add_tile(corner: Corner, total: jax.Array) -> jax.Array:
        of_inputs = _transformed(_OF_INPUT, tiling, padded, window, corner)
        of_outputs = _transformed(_OF_OUTPUT, tiling, gradient, pointwise, corner)
        return total + jnp.einsum("poc,pic->poi", of_outputs, of_inputs)

    total = jnp.zeros((36, outputs, len(maps) * sliding.tap_count(window[:-2])), maps.dtype)
    taps = _OF_KERNEL.T.astype(maps.dtype) @ jax.lax.collapse(tiling.fold(add_tile, total), 1)
    return taps.T.reshape(outputs, len(maps), *[slide.size for slide in window])
