"""A Gabor bank on a grey image (H, W), as two matrix products.

With a round envelope a complex Gabor kernel is a column times a row. So filtering is a product
for each axis, and only the pixels that are asked for are ever computed.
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


def _radius(wavelength: float) -> int:
    return math.ceil(REACH * (SIGMA * wavelength))


def _waves(wavelengths: np.ndarray, cosines: np.ndarray) -> Float[np.ndarray, "filters 2 taps"]:
    """Along one axis, each scale's and direction's real and imaginary filter, at one length."""
    widest, by_scale = _radius(wavelengths.max()), []
    taps = np.arange(-widest, widest + 1)
    for wavelength in wavelengths:
        envelope = np.exp(-0.5 * (taps / (SIGMA * wavelength)) ** 2)
        envelope[np.abs(taps) > _radius(wavelength)] = 0
        phases = 2 * np.pi / wavelength * cosines[:, None] * taps
        waves = np.stack([np.cos(phases), np.sin(phases)], axis=1)
        by_scale.append(waves * envelope / envelope.sum())
    return np.concatenate(by_scale, dtype=np.float32)


def _reads(size: int, start: int, length: int, stride: int, taps: int) -> Int[np.ndarray, "taps n"]:
    """Along one axis, the pixel that each tap reads for each cell."""
    if start < 0 or length < stride or start + length > size:
        raise ValueError(
            f"a window of {length} pixels from {start} must lie within the image's {size}, "
            f"and hold one stride of {stride}"
        )
    first = start + (length % stride + stride) // 2
    centres = first + stride * np.arange(length // stride)
    return np.pad(np.arange(size), taps // 2, "reflect")[centres + np.arange(taps)[:, None]]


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
    down, across = _waves(wavelengths, np.sin(angles)), _waves(wavelengths, np.cos(angles))
    filters, _, taps = down.shape
    rows = _reads(image.shape[0], top, height, stride, taps)
    columns = _reads(image.shape[1], left, width, stride, taps)
    used, h, w = np.arange(columns.min(), columns.max() + 1), height // stride, width // stride

    pixels = jnp.asarray(image[:, used[0] : used[-1] + 1], jnp.float32)
    half = jnp.matmul(down.reshape(-1, taps), pixels[rows].reshape(taps, -1), precision="highest")
    # Gathering columns is slow, so along a row the filters become matrices.
    matrices = np.tensordot(across, columns[..., None] == used, 1).reshape(filters, 2 * w, -1)
    products = jnp.matmul(half.reshape(filters, 2 * h, -1), matrices.mT, precision="highest")
    real, imaginary = jnp.split(products.reshape(scales, -1, 2, h, 2 * w), 2, axis=-1)

    def magnitude(sign: int) -> jax.Array:
        """Of the complex product of column and row: 1 for the angles θ, and −1 for π − θ."""
        even = real[:, :, 0] - sign * imaginary[:, :, 1]
        odd = real[:, :, 1] + sign * imaginary[:, :, 0]
        return safe_sqrt(even * even + odd * odd)

    mirrored = magnitude(-1)[:, (directions - 1) // 2 : 0 : -1]
    return jnp.concatenate([magnitude(1), mirrored], axis=1).reshape(scales, directions, h, w)
