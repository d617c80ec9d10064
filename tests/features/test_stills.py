"""Crops, the descriptors of still faces, and damage to faces."""

import cv2
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage import data, feature

from jfer.features.crops import CROPS, face_crops
from jfer.features.stills import dense_sift, hog, landmark_geometry
from jfer.studies.corruptions import Corruption

FACE = data.astronaut()[70:170, 175:275]
GREY = cv2.cvtColor(FACE, cv2.COLOR_RGB2GRAY)


@pytest.mark.parametrize("size, how", [(16, cv2.INTER_AREA), (128, cv2.INTER_LINEAR)])
def test_crops_equal_opencvs(size, how):
    crops = jax.jit(jax.vmap(lambda face: face_crops(face, size)))(FACE[None])[0]
    for crop, box in zip(np.array(crops), CROPS.values()):
        left, top, right, bottom = (round(100 * edge) for edge in box)
        expected = cv2.resize(FACE[top:bottom, left:right] * 1.0, (size, size), interpolation=how)
        inner = np.s_[2:-2, 2:-2]  # OpenCV repeats the crop's edge, where jfer reads on
        np.testing.assert_allclose(crop[inner], expected[inner], atol=0.01)


def test_hog_equals_scikit_images():
    image = GREY[:61, :50]
    expected = feature.hog(image, pixels_per_cell=(6, 6), cells_per_block=(2, 2))
    np.testing.assert_allclose(jax.jit(lambda x: hog(x, cell=6))(image), expected, atol=1e-5)


def test_sift_equals_opencvs():
    # OpenCV's cells are 1.5 keypoint sizes wide, and it blurs from 0.5 up to `sigma` first.
    points = [cv2.KeyPoint(x, y, 10 / 1.5, 0) for y in (20, 40, 60, 80) for x in (20, 40, 60, 80)]
    expected = cv2.SIFT.create(sigma=0.5).compute(GREY, points)[1] / 512
    np.testing.assert_allclose(jax.jit(dense_sift)(GREY), expected.ravel(), atol=0.01)


@given(st.floats(0, 6), st.floats(0.1, 10))
def test_geometry_ignores_turn_scale_and_shift(angle, scale):
    points = np.random.default_rng(0).normal(size=(5, 2))
    turn = scale * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    np.testing.assert_allclose(
        landmark_geometry(points @ turn + 3), landmark_geometry(points), atol=1e-4
    )


FLAT = np.full((2, 100, 100), 128, np.uint8)


@given(st.floats(0.05, 1), st.text(max_size=4))
def test_occlusion_covers_its_share_in_one_place(level, sample):
    covered = Corruption(kind="occlusion", level=level)(FLAT, sample) == 0
    assert covered.mean() == pytest.approx(level, abs=0.011)
    assert np.array_equal(*covered)


def test_noise_has_its_level():
    noisy = Corruption(kind="gaussian", level=0.1)(FLAT, "a")
    assert (noisy.mean(), noisy.std()) == pytest.approx((128, 25.5), abs=0.5)
    speckled = Corruption(kind="salt-and-pepper", level=0.2)(FLAT, "a")
    shares = [np.mean(speckled == value) for value in (0, 128, 255)]
    assert shares == pytest.approx([0.1, 0.8, 0.1], abs=0.01)


def test_low_resolution_removes_fine_stripes_and_keeps_broad_ones():
    fine, broad = (200 * (np.indices(FLAT.shape)[2] // n % 2).astype(np.uint8) for n in (1, 20))
    half = Corruption(kind="resolution", level=0.5)
    assert (half(fine, "a") == 100).all()
    assert np.mean(half(broad, "a") == broad) > 0.9


@pytest.mark.parametrize("kind", ["occlusion", "gaussian", "salt-and-pepper"])
def test_damage_follows_the_sample_and_the_seed_but_not_colour(kind):
    damage = Corruption(kind=kind, level=0.2)
    grey, colour = damage(FLAT, "a"), damage(np.stack([FLAT] * 3, -1), "a")
    assert (colour == grey[..., None]).all()
    assert not np.array_equal(grey, damage(FLAT, "b"))
    assert not np.array_equal(grey, Corruption(kind=kind, level=0.2, seed=1)(FLAT, "a"))
