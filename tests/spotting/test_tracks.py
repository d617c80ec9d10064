"""Following several faces through one recording."""

import numpy as np
import pytest
from drawn_recordings import drawn

from jfer.faces.tracks import find_tracks


@pytest.fixture(scope="module")
def people():
    return [drawn(seed, np.arange(60) / 25, ()) for seed in (0, 1)]


def sides(track):
    return (track.eyes[:, :, 0].mean(1) // 160).astype(int).tolist()


def test_people_who_swap_places_at_a_cut_keep_their_tracks(people):
    together, swapped = (np.concatenate(order, axis=2) for order in (people, people[::-1]))
    first, second = find_tracks(np.concatenate([together[:30], swapped[30:]]), fps=25).people
    for track, side in ((first, 0), (second, 1)):
        assert len(track.positions) >= 55
        assert sides(track) == [side if at < 30 else 1 - side for at in track.positions]


def test_a_track_spans_a_gap_and_a_newcomer_in_the_same_place_gets_another(people):
    empty = np.full_like(people[0][:10], 120)
    frames = np.concatenate([people[0][:20], empty, people[0][20:40], people[1][:20]])
    first, second = find_tracks(frames, fps=25).people
    assert len(first.seen(0, 20)) == 20 and len(first.seen(30, 50)) >= 12
    assert not len(first.seen(20, 30)) and not len(first.seen(50, 70))
    assert second.positions[0] >= 50 and len(second.positions) >= 15


def test_the_box_moves_with_the_face(people):
    canvas = np.full((30, 160, 220), int(people[0][0, 0, 0]), np.uint8)
    for position, frame in enumerate(canvas):
        frame[:, 2 * position : 2 * position + 160] = people[0][0]
    (track,) = find_tracks(canvas, fps=25).people
    moved = np.array([track.box_at(position) for position in range(30)]) - track.box_at(0)
    np.testing.assert_allclose(moved, np.outer(np.arange(30), [2, 0, 0, 0]), atol=1)
