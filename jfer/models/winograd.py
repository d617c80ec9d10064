"""3×3 convolutions with a quarter of the multiplications: F(4×4, 3×3) of Lavin and Gray, 2016."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

# Polynomials are evaluated at these points and at infinity.
_POINTS = np.array([0, 1, -1, 2, -2])


def _evaluation(terms: int) -> np.ndarray:
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


def _on_both_axes(matrix: np.ndarray) -> np.ndarray:
    return np.kron(matrix, matrix).astype(np.float32)


_OF_TILE = _on_both_axes(np.linalg.inv(_evaluation(6)).T)
_OF_KERNEL = _on_both_axes(_evaluation(3))
_TO_OUTPUT = _on_both_axes(_evaluation(4).T)


def winograd_kernel(kernel: Float[jax.Array, "3 3 C O"]) -> Float[jax.Array, "36 C O"]:
    return (_OF_KERNEL @ kernel.reshape(9, -1)).reshape(36, *kernel.shape[2:])


def winograd_conv(
    images: Float[jax.Array, "B H W C"], kernel: Float[jax.Array, "36 C O"]
) -> Float[jax.Array, "B H W O"]:
    """Convolve by a `winograd_kernel`, with a zero border. It pays from hundreds of channels."""
    count, height, width, channels = images.shape
    rows, columns = math.ceil(height / 4), math.ceil(width / 4)
    border = (0, 0), (1, 4 * rows - height + 1), (1, 4 * columns - width + 1), (0, 0)
    padded = jnp.pad(images, border)
    y, x, image, row, column = np.ix_(*map(range, (6, 6, count, rows, columns)))
    pixels = np.ravel_multi_index((image, 4 * row + y, 4 * column + x), padded.shape[:3])
    tiles = padded.reshape(-1, channels).at[pixels.ravel()].get(mode="promise_in_bounds")

    spectra = (_OF_TILE @ tiles.reshape(36, -1)).reshape(36, -1, channels)
    products = spectra @ kernel
    blocks = (_TO_OUTPUT @ products.reshape(36, -1)).reshape(4, 4, count, rows, columns, -1)
    outputs = blocks.transpose(2, 3, 0, 4, 1, 5).reshape(count, 4 * rows, 4 * columns, -1)
    return outputs[:, :height, :width]
