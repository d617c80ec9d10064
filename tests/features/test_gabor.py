import functools
import math

import cv2
import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jfer


def by_opencv(image, scales=5, directions=8, wavelength=4.0):
    """The magnitudes at every pixel."""
    maps = np.zeros((scales, directions, *image.shape))
    for scale, direction in np.ndindex(scales, directions):
        length = wavelength * 2 ** (scale / 2)
        sigma = 0.56 * length
        shape = (2 * math.ceil(3 * sigma) + 1,) * 2
        angle = np.pi * direction / directions
        total = cv2.getGaborKernel(shape, sigma, 0, 1e12, 1, 0).sum()
        kernels = [cv2.getGaborKernel(shape, sigma, angle, length, 1, p) for p in (0, np.pi / 2)]
        parts = [cv2.filter2D(image.astype(float), -1, kernel / total) for kernel in kernels]
        maps[scale, direction] = np.hypot(*parts)
    return maps


def test_the_default_bank_equals_opencv_under_jit_and_vmap(clips):
    faces = clips["frames"][:2, 0, 40:120, 48:112]
    expected = np.stack([by_opencv(face)[..., 2::4, 2::4] for face in faces])
    np.testing.assert_allclose(jax.jit(jfer.gabor_magnitudes)(faces[0]), expected[0], atol=2e-4)
    np.testing.assert_allclose(jax.jit(jax.vmap(jfer.gabor_magnitudes))(faces), expected, atol=2e-4)


@settings(max_examples=8)
@given(st.integers(1, 7), st.integers(1, 3), st.integers(0, 9), st.integers(9, 30))
def test_any_window_holds_the_whole_image_s_values(directions, stride, corner, height):
    """The longer kernels are wider than the image, so the border is mirrored more than once."""
    image = np.random.default_rng(0).integers(256, size=(corner + height, 23), dtype=np.uint8)
    bank = {"scales": 4, "directions": directions, "wavelength": 3.0}
    window = (corner, corner, 12, height - height % stride)
    found = jax.jit(functools.partial(jfer.gabor_magnitudes, stride=stride, window=window, **bank))
    inside = by_opencv(image, **bank)[..., corner : corner + window[3], corner : corner + 12]
    centres = slice(stride // 2, None, stride)
    np.testing.assert_allclose(found(image), inside[..., centres, centres], atol=2e-4)


@pytest.mark.parametrize(
    "options", [{"window": (20, 0, 16, 8)}, {"stride": 33}, {"wavelength": 1}, {"scales": 0}]
)
def test_impossible_banks_are_refused(options):
    with pytest.raises(ValueError, match="must"):
        jfer.gabor_magnitudes(np.zeros((32, 32)), **options)
