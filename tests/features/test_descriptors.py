import functools
import itertools
import math

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.feature import local_binary_pattern

import jfer
from jfer.features.lbp import uniform_labels

PLANES = [(1, 2), (0, 2), (0, 1)]


def plain_histograms(clip, blocks, margins, bins, vote):
    """One voxel at a time."""
    histograms = np.zeros((*blocks, 3, bins))
    inner = np.array(clip.shape) - 2 * np.array(margins)
    for t, y, x in np.ndindex(*inner):
        block = (y * blocks[0] // inner[1], x * blocks[1] // inner[2], t * blocks[2] // inner[0])
        for index, plane in enumerate(PLANES):
            chosen, weight = vote(np.array([t, y, x]) + margins, plane)
            histograms[(*block, index, chosen)] += weight
    return (histograms / np.maximum(histograms.sum(-1, keepdims=True), 1e-12)).ravel()


@functools.cache
def uniform_patterns(points):
    """No ones; runs of each length, each turned clockwise step by step; all ones."""
    runs = [
        tuple(np.roll(np.arange(points) < length, -turn))
        for length in range(1, points)
        for turn in range(points)
    ]
    return {bits: label for label, bits in enumerate([(False,) * points, *runs, (True,) * points])}


def plain_lbp(clip, blocks, points, radii):
    by_axis, table = np.array([radii[2], radii[0], radii[1]]), uniform_patterns(points)
    angles = 2 * np.pi * np.arange(points) / points

    def vote(centre, plane):
        circle = np.zeros((3, points))
        circle[list(plane)] = -np.sin(angles), np.cos(angles)
        places = centre[:, None] + by_axis[:, None] * circle
        grey = ndimage.map_coordinates(clip.astype(float), places, order=1, mode="nearest")
        return table.get(tuple(grey >= clip[tuple(centre)] - 1e-6), len(table)), 1

    return plain_histograms(clip, blocks, np.ceil(by_axis).astype(int), len(table) + 1, vote)


def plain_gradients(clip, blocks, bins, weighted):
    def vote(centre, plane):
        steps = np.eye(3, dtype=int)[list(plane)]
        down, across = (int(clip[tuple(centre + s)]) - int(clip[tuple(centre - s)]) for s in steps)
        turn = (math.atan2(down, across) + math.pi) / (2 * math.pi)
        size = math.hypot(down, across)
        return math.floor(turn * bins + 1e-9) % bins, size if weighted else size > 0

    return plain_histograms(clip, blocks, (1, 1, 1), bins, vote)


def some_clips(rng, shape):
    """One with many ties and zero gradients, and one with the full range of greys."""
    return np.stack([rng.integers(levels, size=shape, dtype=np.uint8) for levels in (3, 256)])


@pytest.mark.parametrize(
    ("shape", "blocks", "points", "radii"),
    [
        ((7, 13, 12), (3, 4, 2), 8, (1, 1, 1)),
        ((6, 11, 14), (2, 1, 3), 4, (2, 3, 1)),
        ((7, 12, 9), (1, 2, 1), 16, (2.5, 1.5, 2)),
        ((3, 55, 5), (2, 1, 1), 5, (1, 1, 1)),
    ],
)
def test_lbp_top_equals_a_plain_loop(rng, shape, blocks, points, radii, request):
    if points == 8:  # the default
        request.getfixturevalue("optimised")
    clips = some_clips(rng, shape)
    described = jax.vmap(lambda clip: jfer.lbp_top(clip, blocks, points=points, radii=radii))(clips)
    expected = [plain_lbp(clip, blocks, points, radii) for clip in clips]
    np.testing.assert_allclose(described, expected, atol=1e-6)


@pytest.mark.filterwarnings("ignore:Applying `local_binary_pattern`")
@pytest.mark.parametrize(("points", "radius"), [(8, 1), (12, 2)])
def test_lbp_codes_equal_scikit_images(rng, points, radius):
    # With one voxel in each block, a histogram's only full bin is that voxel's code.
    clip, inner = rng.uniform(0, 255, (3 + 2 * radius,) * 3), (slice(radius, -radius),) * 3
    described = jfer.lbp_top(clip, (3, 3, 3), points=points, radii=(radius,) * 3)
    codes = described.reshape(3, 3, 3, 3, -1).argmax(-1).transpose(3, 2, 0, 1)
    for across in range(3):
        slices = np.moveaxis(clip, across, 0)
        expected = [local_binary_pattern(one, points, radius, "nri_uniform") for one in slices]
        np.testing.assert_array_equal(codes[across], np.moveaxis(expected, 0, across)[inner])


@pytest.mark.parametrize("points", [2, 3, 8, 16])
def test_every_pattern_gets_its_uniform_label(points):
    patterns = [bits[::-1] for bits in itertools.product([False, True], repeat=points)]
    table = uniform_patterns(points)
    labels = jax.jit(uniform_labels, static_argnums=1)(np.arange(2**points), points)
    assert labels.tolist() == [table.get(bits, len(table)) for bits in patterns]


@pytest.mark.parametrize(("describe", "weighted"), [(jfer.hog_top, True), (jfer.higo_top, False)])
@pytest.mark.parametrize(
    ("shape", "blocks", "bins"),
    [((7, 13, 12), (3, 4, 2), 8), ((4, 55, 6), (2, 1, 1), 9), ((5, 8, 9), (1, 2, 3), 20)],
)
def test_gradient_descriptors_equal_a_plain_loop(
    rng, describe, weighted, shape, blocks, bins, request
):
    if bins == 8:  # the default
        request.getfixturevalue("optimised")
    clips = some_clips(rng, shape)
    described = jax.vmap(lambda clip: describe(clip, blocks=blocks, bins=bins))(clips)
    expected = [plain_gradients(clip, blocks, bins, weighted) for clip in clips]
    np.testing.assert_allclose(described, expected, atol=1e-6)


def test_a_flat_clip_gives_no_nan():
    flat = np.full((4, 6, 6), 77.7)
    assert not np.any(jfer.hog_top(flat)) and not np.any(jfer.higo_top(flat))
    assert np.flatnonzero(jfer.lbp_top(flat)).tolist() == [57, 116, 175]


def test_impossible_options_are_refused():
    with pytest.raises(ValueError, match="4 frames, less a margin of 1 at each end, cannot make 3"):
        jfer.hog_top(np.zeros((4, 9, 9)), blocks=(1, 1, 3))
    with pytest.raises(ValueError, match="from 2 to 16"):
        jfer.lbp_top(np.zeros((4, 9, 9)), points=17)


@pytest.mark.parametrize(("old", "new"), [(7, 10), (23, 10), (2, 4)])
def test_time_interpolation_equals_the_graph_embedding_of_the_paper(rng, old, new):
    clip = rng.uniform(0, 255, (old, 6, 5))
    frames, k = clip.reshape(old, -1), np.arange(1, old)

    def curve(t):
        return np.sin(np.pi * np.outer(t, k) + np.pi * (old - k) / (2 * old))

    to_pixels = np.linalg.lstsq(curve(np.arange(1, old + 1) / old), frames - frames.mean(0))[0]
    expected = frames.mean(0) + curve(np.linspace(1, old, new) / old) @ to_pixels
    interpolated = jax.vmap(lambda clip: jfer.interpolate_time(clip, new))(clip[None])
    np.testing.assert_allclose(interpolated.reshape(new, -1), expected, atol=1e-3)


@given(st.integers(0, 2**31))
def test_the_method_interpolates_as_the_public_function_does(seed):
    clip = np.random.default_rng(seed).integers(256, size=(13, 4, 4), dtype=np.uint8)
    gathered = jfer.load_config("fisher-top").extractor().gather(clip)
    np.testing.assert_allclose(gathered, jfer.interpolate_time(clip), atol=1e-3)
    np.testing.assert_allclose(gathered[[0, -1]], clip[[0, -1]], atol=1e-3)


def test_magnification_equals_a_plain_loop(rng):
    clip = rng.uniform(0, 255, (9, 12, 7))
    blurred, expected = (
        np.stack([ndimage.gaussian_filter(frame, 1.5) for frame in clip]),
        clip.copy(),
    )
    for half_cycles in (2, 3):
        wave = np.cos(np.pi * half_cycles * (np.arange(9) + 0.5) / 9)[:, None, None]
        expected += 5 * wave * (wave * blurred).sum(0) / np.square(wave).sum()
    magnified = jax.jit(lambda clip: jfer.magnify_motion(clip, 5, band=(1, 1.5), blur=1.5))(clip)
    np.testing.assert_allclose(magnified, expected, atol=1e-2)


def test_magnification_multiplies_a_small_movement():
    shift = 0.1 * np.cos(2 * np.pi * (np.arange(10) + 0.5) / 10)[:, None, None]

    def wave(shift):
        return 100 * np.sin((np.arange(200) - shift) / 20) * np.ones((3, 1))

    magnified = jfer.magnify_motion(wave(shift), 4)
    np.testing.assert_allclose(magnified[..., 10:-10], wave(5 * shift)[..., 10:-10], atol=0.06)
