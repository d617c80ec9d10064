import functools

import jax
import numpy as np
import pytest
from gabor_reference import by_opencv
from hypothesis import given, settings
from hypothesis import strategies as st

import jfer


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
