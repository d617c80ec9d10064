"""A Gabor bank on a grey image (H, W), as two matrix products.

With a round envelope a complex Gabor kernel is a column times a row. So filtering is a matrix on
each side of the image, and only the pixels that are asked for are ever computed.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, Real

from jfer.features.checks import check_array
from jfer.features.roots import safe_sqrt
from jfer.types import Array

type Window = tuple[int, int, int, int]
"""Left, top, width and height, in pixels."""

SIGMA = 0.56
"""The envelope's deviation in wavelengths, which makes a filter one octave wide."""

REACH = 3
"""A kernel ends this many deviations from its centre, rounded up to a pixel."""


def _filters(
    size: int, centres: Int[np.ndarray, " n"], wavelength: float, cosines: Float[np.ndarray, " D"]
) -> Float[np.ndarray, "D 2*n size"]:
    """Along one axis, for each direction: the real, then the imaginary filter at each centre."""
    sigma = SIGMA * wavelength
    radius = math.ceil(REACH * sigma)
    taps = np.arange(-radius, radius + 1)
    envelope = np.exp(-0.5 * (taps / sigma) ** 2)
    phases = 2 * np.pi / wavelength * cosines[:, None] * taps
    waves = np.stack([np.cos(phases), np.sin(phases)], axis=1) * envelope / envelope.sum()
    reads = np.pad(np.arange(size), radius, "reflect")[centres[:, None] + radius + taps]
    filters = np.tensordot(waves, reads[..., None] == np.arange(size), (2, 1))
    return filters.reshape(len(cosines), -1, size).astype(np.float32)


def _bank(
    size: int, start: int, length: int, stride: int, wavelengths: np.ndarray, cosines: np.ndarray
) -> tuple[Float[np.ndarray, "filters rows used"], slice]:
    """All scales' filters along one axis, and the part of that axis which they read."""
    if start < 0 or length < stride or start + length > size:
        raise ValueError(
            f"a window of {length} pixels from {start} must lie within the image's {size}, "
            f"and hold one stride of {stride}"
        )
    first = start + (length % stride + stride) // 2
    centres = first + stride * np.arange(length // stride)
    bank = np.concatenate([_filters(size, centres, one, cosines) for one in wavelengths])
    used = np.flatnonzero(bank.any(axis=(0, 1)))
    return bank[..., used[0] : used[-1] + 1], slice(used[0], used[-1] + 1)


def gabor_magnitudes(
    image: Real[Array, "H W"],
    *,
    scales: int = 5,
    directions: int = 8,
    wavelength: float = 4.0,
    stride: int = 4,
    window: Window | None = None,
) -> Float[jax.Array, "scales directions h w"]:
    """Filter an image with a Gabor bank, and give the magnitude of each response.

    The filter of scale s and direction d is g(x, y) exp(2πi (x cos θ + y sin θ) / λ), where
    λ = `wavelength` × √2ˢ pixels, θ = πd / `directions`, and g is a Gaussian of deviation 0.56 λ
    that sums to one. These are OpenCV's `getGaborKernel` with gamma 1, and its mirrored border.

    Args:
        image: grey values.
        scales: how many wavelengths.
        directions: how many angles, evenly spread over half a turn.
        wavelength: the shortest, in pixels; at least 2.
        stride: the side of a cell. Each cell gives the response at its centre.
        window: the left, top, width and height of the part that the cells fill; by default the
            whole image. Filters read the pixels around it too.

    Returns:
        A map of `height // stride` by `width // stride` cells for each scale and direction.

    Examples:
        >>> stripes = jnp.tile(jnp.array([100.0, 0, -100, 0]), (32, 8))
        >>> gabor_magnitudes(stripes)[0, :, 4, 4].round().tolist()
        [50.0, 19.0, 1.0, 0.0, 0.0, 0.0, 1.0, 19.0]
    """
    check_array("image", image, "H", "W")
    if min(scales, directions, stride) < 1 or wavelength < 2:
        raise ValueError("scales, directions and stride must be at least 1, and wavelength 2")
    left, top, width, height = window or (0, 0, image.shape[1], image.shape[0])
    wavelengths = wavelength * math.sqrt(2) ** np.arange(scales)
    # θ and π − θ differ only in the sign of the row's imaginary part, so they share all products.
    angles = np.pi * np.arange(directions // 2 + 1) / directions
    down, rows = _bank(image.shape[0], top, height, stride, wavelengths, np.sin(angles))
    across, columns = _bank(image.shape[1], left, width, stride, wavelengths, np.cos(angles))

    pixels = jnp.asarray(image[rows, columns], jnp.float32)
    half = jnp.matmul(down.reshape(-1, len(pixels)), pixels, precision="highest")
    half = half.reshape(*down.shape[:2], -1)
    h, w = height // stride, width // stride
    real, imaginary = (
        jnp.matmul(half, part.swapaxes(1, 2), precision="highest").reshape(scales, -1, 2, h * w)
        for part in np.split(across, 2, axis=1)
    )

    def magnitude(sign: int) -> jax.Array:
        """Of the complex product of column and row: 1 for the angles θ, and −1 for π − θ."""
        even = real[:, :, 0] - sign * imaginary[:, :, 1]
        odd = real[:, :, 1] + sign * imaginary[:, :, 0]
        return safe_sqrt(even * even + odd * odd)

    mirrored = magnitude(-1)[:, (directions - 1) // 2 : 0 : -1]
    return jnp.concatenate([magnitude(1), mirrored], axis=1).reshape(scales, directions, h, w)
