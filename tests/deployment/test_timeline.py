"""Timelines: a series of windows for each person in a recording."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import QUICK_FISHER, command, read_rows, write_video
from hypothesis import given
from hypothesis import strategies as st

import jfer
from jfer.datasets import synthetic
from jfer.deployment.timeline.excerpts import _windows


@pytest.fixture(scope="module")
def model(clips, tmp_path_factory):
    folder = tmp_path_factory.mktemp("timeline") / "model"
    jfer.train("fisher-top", clips, out=folder, overrides=QUICK_FISHER, calibrate=False)
    return folder


def test_each_window_is_scored_as_that_clip_alone(model, clips):
    parts = [clips["frames"][10], clips["frames"][11], np.full_like(clips["frames"][0], 128)]
    write_video("long.avi", np.concatenate(parts))
    result = command("predict", model, "long.avi", "--timeline=0.2", "--step=0.2", "--out=line.csv")
    rows = read_rows("line.csv")
    assert result.exit_code == 1 and Path("line.png").exists()
    assert "face" in rows[2]["problem"] and not rows[2]["predicted"]
    assert [(row["face"], row["start"], row["end"]) for row in rows] == [
        ("0", "0.0", "0.16"),
        ("0", "0.2", "0.36"),
        ("0", "0.4", "0.56"),
    ]
    alone = jfer.load_model(model).predict([write_video(f"{n}.avi", parts[n]) for n in (0, 1)])
    found = [float(row["probability_positive"]) for row in rows[:2]]
    np.testing.assert_allclose(found, alone["probability_positive"], rtol=1e-5)


def test_people_who_swap_places_keep_their_series_and_an_absent_one_its_rows(model):
    rng = np.random.default_rng(2)  # two drawn faces that the coarse search finds
    a, b = (synthetic.draw_person(rng).portrait.clip(0, 255).astype(np.uint8) for _ in "ab")
    for x in (62, 98):  # glasses
        cv2.circle(b, (x, 68), 14, 20, 3)
    seatings = [(a, b), (a, b), (b, a), (b, a), (b, np.full_like(a, 150))]
    write_video("call.avi", np.repeat([np.hstack(seats) for seats in seatings], 10, axis=0))
    table = jfer.load_model(model).timeline("call.avi", 0.4, step=0.4, embeddings=True)
    assert table["face"].tolist() == [0] * 5 + [1] * 5
    distances = np.linalg.norm(table["embedding"][:, None] - table["embedding"][[0, 5]], axis=2)
    assert np.delete(distances, 4, axis=0).argmin(1).tolist() == [0] * 4 + [1] * 5
    assert table["problem"][4] == "the face is seen in 0 of its 10 frames"
    assert np.isnan(table["embedding"]).any(1).tolist() == [row == 4 for row in range(10)]


def test_a_bad_file_and_one_with_no_face_keep_their_rows_beside_a_good_one(model, clips):
    write_video("face.avi", np.concatenate(clips["frames"][:3]))
    write_video("wall.avi", np.full((10, 160, 240), 150, np.uint8))
    files = "absent.avi", "face.avi", "wall.avi"
    options = "--timeline=0.2", "--step=0.2", "--embeddings=vectors.npz"
    assert command("predict", model, *files, *options).exit_code == 1
    with np.load("vectors.npz") as file:
        saved = dict(file)
    assert saved["path"].tolist() == np.repeat(files, [1, 3, 2]).tolist()
    assert "No such" in saved["problem"][0] and "no face" in saved["problem"][5]
    assert np.isfinite(saved["embedding"]).all(1).tolist() == (saved["problem"] == "").tolist()
    assert Path("vectors-plot.pdf").exists()


@given(st.integers(1, 80), st.floats(0.01, 5), st.floats(0.01, 1))
def test_windows_move_forward_and_cover_the_clip(frames, seconds, share):
    windows = _windows(np.arange(frames) / 25, seconds, share * seconds)
    assert (np.diff(windows[:, 0]) > 0).all() and (np.diff(windows[:, 1]) >= 0).all()
    assert windows[0, 0] == 0 and windows[-1, 1] == frames
    assert np.abs(np.diff(windows) - np.clip(seconds * 25, 1, frames)).max() <= 1
