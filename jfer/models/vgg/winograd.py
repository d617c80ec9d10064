"""Winograd's 3×3 convolution for VGG's frozen layers, on a few images with their channels last."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jfer.cpu_forms.winograd import transforms

_MOST_TILES = 48  # at once: enough to reuse the weights, and few enough to stay in a core's cache
_OF_TILE, _OF_KERNEL, _OF_OUTPUT = (
    np.kron(matrix, matrix).astype(np.float32) for matrix in transforms(0, 1, -1, 0.5, -2)
)


def winograd_kernel(kernel: Float[jax.Array, "3 3 C O"]) -> Float[jax.Array, "36 C O"]:
    """Transform a 3×3 kernel, once, into the 6×6 values that `winograd_conv` multiplies by."""
    return (_OF_KERNEL @ kernel.reshape(9, -1)).reshape(36, *kernel.shape[2:])


def winograd_conv(
    images: Float[jax.Array, "B H W C"], kernel: Float[jax.Array, "36 C O"]
) -> Float[jax.Array, "B H W O"]:
    """Convolve by a `winograd_kernel`, with a zero border. It pays from 64 channels on.

    The images are cut into overlapping tiles of 6×6 pixels. Each tile is transformed, multiplied
    by the kernel value for value, and transformed back into 4×4 pixels of the result.
    """
    count, height, width, channels = images.shape
    rows, columns = math.ceil(height / 4), math.ceil(width / 4)
    border = (0, 0), (1, 4 * rows - height + 1), (1, 4 * columns - width + 1), (0, 0)
    padded = jnp.pad(images, border)
    image, row, column, y, x = np.ix_(*map(range, (count, rows, columns, 6, 6)))
    pixels = np.ravel_multi_index((image, 4 * row + y, 4 * column + x), padded.shape[:3])
    tiles = count * rows * columns
    groups = math.ceil(tiles / _MOST_TILES)
    grouped = np.resize(pixels, (groups, math.ceil(tiles / groups), 36)).swapaxes(1, 2)
    flat = padded.reshape(-1, channels)

    def convolve(pixels: Int[jax.Array, "36 n"]) -> Float[jax.Array, "n 16 O"]:
        values = flat.at[pixels.ravel()].get(mode="promise_in_bounds", wrap_negative_indices=False)
        products = (_OF_TILE @ values.reshape(36, -1)).reshape(36, -1, channels) @ kernel
        return (
            (_OF_OUTPUT.T @ products.reshape(36, -1))
            .reshape(16, -1, kernel.shape[2])
            .swapaxes(0, 1)
        )

    blocks = jax.lax.map(convolve, grouped).reshape(-1, 16, kernel.shape[2])[:tiles]
    outputs = blocks.reshape(count, rows, columns, 4, 4, -1).swapaxes(2, 3)
    return outputs.reshape(count, 4 * rows, 4 * columns, -1)[:, :height, :width]
