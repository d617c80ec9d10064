"""The skin's motion and its pulses, on movements whose size is known."""

import cv2
import jax
import numpy as np
import pytest

from jfer.extraction.recordings.expressions import Movement, find_expressions
from jfer.extraction.recordings.frames import Frames
from jfer.features.face_motion.patches import PLACES
from jfer.features.face_motion.velocities import HEAD_VALUES, face_velocities, solve_positive
from jfer.platforms import accelerator_forms

SIDE, EYE_DISTANCE = 96, 0.36 * 96
BROW = 0  # the patch on the inner right brow


def test_velocities_tell_the_head_from_the_skin_and_ignore_light(rng):
    texture = cv2.GaussianBlur(rng.normal(size=(SIDE, SIDE)).astype(np.float32), (0, 0), 2)
    texture = np.clip(110 + 25 * texture / texture.std(), 20, 190)
    y, x = np.indices((SIDE, SIDE), np.float32)

    def moved(right, down):
        maps = (np.float32(x - right * EYE_DISTANCE), np.float32(y - down * EYE_DISTANCE))
        return cv2.remap(texture, *maps, cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT)

    brow_x, brow_y = PLACES[BROW] * EYE_DISTANCE + [0.5 * SIDE, 0.33 * SIDE]
    brow = np.exp(-((x - brow_x) ** 2 + (y - brow_y) ** 2) / 10**2)
    faces = np.stack(
        [texture, moved(0.02, -0.01), texture, moved(0, -0.02 * brow), texture, 1.3 * texture]
    )
    velocities = np.asarray(jax.jit(face_velocities)(faces))
    head, skin = velocities[:, :HEAD_VALUES], velocities[:, HEAD_VALUES + 1 :].reshape(5, -1, 2)
    np.testing.assert_allclose(head[0], [0.02, -0.01, 0, 0], atol=0.004)
    assert abs(skin[[0, 4]]).max() < 0.002 and abs(head[4]).max() < 0.001
    assert np.linalg.norm(skin[2], axis=1).argmax() == BROW and -0.02 < skin[2, BROW, 1] < -0.005
    np.testing.assert_allclose(velocities[[0, 2]], -velocities[[1, 3]], atol=1e-6)

    with accelerator_forms():
        np.testing.assert_allclose(jax.jit(face_velocities)(faces), velocities, atol=1e-5)


def test_small_systems_are_solved_as_numpy_does(rng):
    roots, right = rng.normal(size=(3, 9, 5)), rng.normal(size=(3, 5, 2))
    matrices = roots.mT @ roots
    expected = np.linalg.solve(matrices, right)
    np.testing.assert_allclose(solve_positive(matrices, right), expected, atol=1e-4)


def bump(seconds, start, end):
    return np.sin(np.pi * np.clip((seconds - start) / (end - start), 0, 1))


def movement(rng, seconds, brow, stretches=0):
    """A head that sways and nods, and lids that blink. Both drag the skin along."""
    causes = 0.03 * np.sin(seconds[:, None] * [0.9, 1.3, 0.7, 1.7, 0])
    causes[:, 1] += 0.1 * bump(seconds, 16, 17)
    causes[:, 4] = 0.05 * bump(seconds % 4, 3.3, 3.6)
    skin = causes @ rng.normal(0, 0.1, (5, PLACES.size))
    skin += rng.normal(0, 5e-4, skin.shape)
    skin[:, 2 * BROW + 1] += brow
    paths = np.hstack([causes, skin])
    steps = np.diff(paths, axis=0, prepend=paths[:1])
    head = np.zeros((len(seconds), HEAD_VALUES))
    return Movement.of(
        Frames(np.arange(len(seconds)), seconds, 0 * seconds + stretches, head, steps)
    )


@pytest.mark.parametrize("rate", [25, 32, "variable"])
def test_pulses_keep_their_times_across_windows(rng, rate):
    steps = rng.uniform(1 / 32, 1 / 15, 2000) if rate == "variable" else np.full(3000, 1 / rate)
    seconds, true = np.cumsum(steps), [(5, 5.4), (20, 23), (45.2, 46.4), (80, 80.3)]
    found = find_expressions(
        movement(rng, seconds, sum(0.02 * bump(seconds, *one) for one in true))
    )
    assert len(found) == len(true)
    for one, (start, end) in zip(found, true):
        expected = [start, (start + end) / 2, end]
        np.testing.assert_allclose(one[:3], expected, atol=0.06 + 0.05 * (end - start))
        assert one.regions == ["right brow"]


def test_a_held_expression_and_one_that_a_cut_divides_are_no_events(rng):
    seconds = np.arange(900) / 30
    brow = 0.02 * bump(seconds, 9, 11) + 0.02 * bump(np.minimum(seconds, 21), 20, 22)
    assert len(find_expressions(movement(rng, seconds, brow))) == 1
    assert not find_expressions(movement(rng, seconds, brow, stretches=seconds > 10))
    paused = movement(rng, seconds + 3600 * (seconds > 10), brow)
    assert len(paused.seconds) == len(seconds) and not find_expressions(paused)


def test_a_blink_that_drags_a_brow_more_than_usual_is_no_event(rng):
    seconds = np.arange(900) / 30
    amid_blink, apart = (0.015 * bump(seconds, start, start + 0.3) for start in (7.3, 9.3))
    (found,) = find_expressions(movement(rng, seconds, amid_blink + apart))
    assert found.peak == pytest.approx(9.45, abs=0.05)
