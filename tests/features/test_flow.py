import cv2
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage

import jfer
from jfer.features.flow import (
    augment_flow,
    mirror_flow,
    optical_strain,
    resize_flow,
    standardize_flow,
    with_strain,
)
from jfer.features.flow_views import flow_views
from jfer.features.tvl1.median import median_5x5
from jfer.features.tvl1.resample import resize_bilinear, warp_bicubic


def pairs_of(clips, height, width):
    frames = clips["frames"][::8, :, 40 : 40 + height, 40 : 40 + width]
    return frames[:, 0], frames[:, 2]


def opencv_flows(firsts, seconds):
    solver = cv2.optflow.DualTVL1OpticalFlow_create()
    return np.stack([solver.calc(a.copy(), b.copy(), None) for a, b in zip(firsts, seconds)])


def distance(flow, reference):
    return np.linalg.norm(flow - reference, axis=-1).mean()


@pytest.mark.parametrize(
    ("shape", "mapper"),
    [((71, 90), jfer.map_samples), ((30, 25), lambda fn, *xs: jax.vmap(fn)(*xs))],
    ids=["five scales, one at a time", "three scales, under vmap"],
)
def test_tvl1_matches_opencv(clips, shape, mapper, request):
    if mapper is jfer.map_samples:  # as in a run
        request.getfixturevalue("optimised")
    pairs = pairs_of(clips, *shape)
    reference = opencv_flows(*pairs)
    assert distance(0, reference) > 0.3
    # OpenCV's own flow of these pairs moves by 0.01 px if their last bits change.
    assert distance(mapper(jfer.tvl1_flow, *pairs), reference) < 0.02


def test_tvl1_finds_a_known_shift_as_x_then_y(rng):
    first = ndimage.gaussian_filter(rng.uniform(0, 255, (30, 25)), 1)
    second = ndimage.shift(first, (-0.5, 1.25), mode="nearest")
    pairs = np.uint8([[first, first, 0 * first], [second, first, 0 * first]])
    shifted, still, black = np.array(jax.vmap(jfer.tvl1_flow)(*pairs))  # as compiled above
    np.testing.assert_allclose(np.median(shifted, axis=(0, 1)), [1.25, -0.5], atol=0.1)
    np.testing.assert_allclose(still, 0, atol=1e-4)
    assert not black.any()


@given(st.integers(0, 2**31), st.sampled_from([2, 3, 1000]))
def test_median_matches_scipy_with_and_without_ties(seed, levels):
    planes = np.random.default_rng(seed).integers(levels, size=(2, 23, 31)).astype(np.float32)
    expected = ndimage.median_filter(planes, (1, 5, 5), mode="nearest")
    np.testing.assert_array_equal(jax.jit(median_5x5)(planes), expected)


def test_resampling_matches_opencv(rng):
    image = rng.random((20, 30), np.float32)
    np.testing.assert_allclose(
        resize_bilinear(image[None], (25, 37))[0], cv2.resize(image, (37, 25)), atol=1e-5
    )
    # Multiples of 1/32, to which some OpenCV releases round. Some point far outside the image.
    flow = (rng.integers(-200, 200, (2, 20, 30)) / 32).astype(np.float32)
    y, x = np.indices(image.shape, np.float32)
    expected = cv2.remap(image, x + flow[0], y + flow[1], cv2.INTER_CUBIC)
    np.testing.assert_allclose(warp_bicubic(image[None], flow)[0], expected, atol=1e-5)


def test_minmax_matches_opencv_under_vmap(rng):
    flows = rng.normal(size=(3, 9, 7, 2)).astype(np.float32)
    for flow, scaled in zip(flows, jax.jit(jax.vmap(jfer.normalize_flow))(flows)):
        for component in range(2):
            expected = cv2.normalize(flow[..., component], None, 0, 1, cv2.NORM_MINMAX)
            np.testing.assert_allclose(scaled[..., component], expected, atol=1e-6)


def test_median_mode_removes_head_motion_and_keeps_direction():
    flow = np.zeros((5, 5, 2))
    flow[2, 2] = 2, -1
    scaled = jfer.normalize_flow(flow + np.array([7, 3]), mode="median")
    np.testing.assert_allclose(scaled[2, 2], [1, 0.25])
    np.testing.assert_allclose(scaled[0, 0], [0.5, 0.5])


@given(
    arrays(np.float32, (4, 3, 2), elements=st.integers(-1000, 1000)),
    st.sampled_from(["minmax", "median"]),
)
def test_normalised_flow_is_in_range_and_ignores_scale(flow, mode):
    scaled = jfer.normalize_flow(flow, mode=mode)
    assert 0 <= scaled.min() <= scaled.max() <= 1
    np.testing.assert_allclose(jfer.normalize_flow(4 * flow, mode=mode), scaled, atol=1e-6)


def test_shrinking_a_flow_averages_it():
    stripes = np.tile([2.0, 0.0], (112, 56))[..., None]
    np.testing.assert_allclose(resize_flow(stripes, 28)[:, 1:-1], 1, atol=1e-5)


def test_strain_is_the_norm_of_the_symmetric_gradient(rng):
    flow = rng.normal(size=(9, 7, 2))
    jacobian = np.stack(np.gradient(flow, axis=(1, 0)), axis=-1)
    expected = np.linalg.norm((jacobian + jacobian.swapaxes(2, 3)) / 2, axis=(2, 3))
    np.testing.assert_allclose(jax.jit(jax.vmap(optical_strain))(flow[None])[0], expected, 1e-5)
    y, x = np.indices((9, 7))
    np.testing.assert_allclose(optical_strain(np.dstack([3 - y, x])), 0)


def test_a_mirrored_flow_is_the_flow_of_the_mirrored_frames(clips):
    firsts, seconds = pairs_of(clips, 71, 90)
    flow = with_strain(opencv_flows(firsts, seconds)[0])
    of_mirror = with_strain(opencv_flows(firsts[..., ::-1], seconds[..., ::-1])[0])
    assert distance(mirror_flow(flow), of_mirror) < 0.2 * distance(flow[:, ::-1], of_mirror)
    np.testing.assert_allclose(
        mirror_flow(jfer.normalize_flow(flow), zero=0.5),
        jfer.normalize_flow(mirror_flow(flow)),
        atol=1e-6,
    )
    as_bytes = np.array([[[200, 7, 9]]], np.uint8)
    assert mirror_flow(as_bytes, zero=127.5).tolist() == [[[55, 7, 9]]]


def test_augmenting_gives_every_shift_of_a_flow_and_of_its_mirror_image():
    flow = np.zeros((7, 8, 3), np.float32)
    flow[3, 2] = 1, 2, 3
    keys = jax.random.split(jax.random.key(0), 300)
    variants = np.array(jax.jit(jax.vmap(lambda key: augment_flow(key, flow, shift=1)))(keys))
    seen = {(y, x, *variants[n, y, x]) for n, y, x in np.argwhere(variants[..., 1])}
    centres = [(2, 1), (5, -1)]
    assert seen == {(y, x + d, u, 2, 3) for y in (2, 3, 4) for d in (-1, 0, 1) for x, u in centres}


@given(arrays(np.float32, (4, 3, 3), elements=st.integers(-100, 100)), st.integers(1, 9))
def test_standardising_ignores_each_channel_s_scale_and_zero(flow, factor):
    standard = standardize_flow(flow)
    np.testing.assert_allclose(standardize_flow(flow * [factor, 1, 2] + 50), standard, atol=1e-5)
    expected = np.ptp(flow, axis=(0, 1)) > 0
    np.testing.assert_allclose(np.abs(np.sinh(standard)).mean((0, 1)), expected, atol=1e-5)


def test_mirroring_keeps_distances_in_every_view(rng):
    """Without that, the kernel over mirror images would not be symmetric."""
    flows = rng.normal(size=(3, 30, 30, 3)) * np.reshape([1, 1, 0], (3, 1, 1, 1))
    for (first, first_mirrored), (second, second_mirrored), still in jax.jit(jax.vmap(flow_views))(
        flows
    ):
        one_way, other_way = first - second_mirrored, first_mirrored - second
        np.testing.assert_allclose(np.linalg.norm(one_way), np.linalg.norm(other_way), rtol=1e-4)
        assert not np.allclose(first, first_mirrored, atol=0.01)
        assert not still.any()
