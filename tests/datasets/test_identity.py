"""A sample is its decoded frames, whatever its file, format, numbering or hints."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import command, write_image, write_rows, write_video
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from probes import Nearest, noise, noise_features

import jfer
from jfer.datasets.digests import fingerprint, sample_digests
from jfer.datasets.identity import FrameIndex, as_column, as_table

HINTS = dict.fromkeys(("onset", "apex", "offset", "start", "end", "fps", "box", "cropped"), "")


def folder(name, frames, first=0, suffix="png"):
    for number, frame in enumerate(frames, first):
        write_image(Path(name, f"{number}.{suffix}"), frame)
    return name


def stack(name, frames):
    first, *others = map(Image.fromarray, frames)
    first.save(name, save_all=True, append_images=others)
    return name


@pytest.fixture
def clips(rng):
    return noise(rng, clips=4)


@pytest.fixture
def training_rows(clips):
    return [
        {"id": row, "path": folder(f"clip{row}", clip), "label": "ab"[row % 2], "split": "train"}
        | HINTS
        for row, clip in enumerate(clips)
    ]


def with_test_row(training_rows, **cells):
    return write_rows(
        "m.csv", [*training_rows, training_rows[0] | cells | {"id": "t", "split": "test"}]
    )


COPIES = {
    "the same folder": lambda clip: {},
    "an overlapping stretch": lambda clip: {"onset": 1, "offset": 10},
    "a stretch by time": lambda clip: {"start": 0.2, "end": 0.8, "fps": 10},
    "another apex": lambda clip: {"apex": 3},
    "another rate": lambda clip: {"fps": 60},
    "a box": lambda clip: {"box": "1 1 14 14"},
    "other numbers and BMP": lambda clip: {"path": folder("copy", clip, 100, "bmp")},
    "an excerpt": lambda clip: {"path": folder("copy", clip[7:10])},
    "one frame": lambda clip: {"path": write_image(Path("still.png"), clip[2])},
    "a lossless video": lambda clip: {"path": write_video("copy.mkv", clip)},
    "a TIFF stack": lambda clip: {"path": stack("copy.tif", clip)},
    "colour files": lambda clip: {"path": folder("copy", np.stack([clip] * 3, -1))},
}


@pytest.mark.parametrize("kind", COPIES)
def test_a_copy_of_a_test_sample_is_withheld(kind, clips, training_rows):
    metrics = jfer.evaluate(
        Nearest(), with_test_row(training_rows, **COPIES[kind](clips[0]))
    ).metrics
    assert metrics["per_fold"]["test"]["train"] == 3
    assert any("1 samples, such as 0, are copies" in note for note in metrics["notes"])


def test_another_stretch_of_the_recording_is_trained_on(training_rows):
    training_rows[0] |= {"onset": 0, "offset": 5}
    for onset, trained in ((6, 4), (5, 3)):
        result = jfer.evaluate(Nearest(), with_test_row(training_rows, onset=onset, offset=11))
        assert result.metrics["per_fold"]["test"]["train"] == trained


def test_black_frames_and_a_shared_title_make_no_copies(rng):
    frames = noise(rng, clips=8)
    frames[:, 1], frames[[0, 2], 0] = frames[0, 1], 0
    data = {"frames": frames, "label": [*"ab"] * 4, "subject": np.arange(8) // 2}
    folds = jfer.evaluate(Nearest(), data).metrics["per_fold"]
    assert [fold["train"] for fold in folds.values()] == [6] * 4


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 20)), min_size=2, max_size=12), st.data()
)
def test_windows_are_copies_exactly_if_they_overlap(windows, data):
    frames = [{100 * video + start + time for time in range(4)} for video, start in windows]
    people = np.array([video for video, _ in windows])
    index = FrameIndex.of(as_column([np.array([*one], np.uint64) for one in frames]), people)
    chosen = data.draw(st.integers(0, len(windows) - 1))
    found = index.only_shared().with_copies(np.arange(len(windows)) == chosen)
    assert found.tolist() == [bool(one & frames[chosen]) for one in frames]


def test_a_clip_listed_under_many_subjects_is_no_title():
    windows = as_column(
        [np.arange(start, start + 9, dtype=np.uint64) for start in (1, 2, 3, 4, 50)]
    )
    found = FrameIndex.of(windows, np.arange(5)).with_copies(np.arange(5) == 0)
    assert found.tolist() == [True] * 4 + [False]


@pytest.mark.parametrize("suffix", [None, "npz"])
def test_identities_travel_with_extracted_features(suffix, training_rows):
    arrays = jfer.extract(Nearest(), with_test_row(training_rows, onset=4, offset=11))
    assert not np.array_equal(arrays["features"][0], arrays["features"][-1])
    if suffix:
        np.savez("f.npz", **arrays)
    result = jfer.evaluate(Nearest(), "f.npz" if suffix else arrays)
    assert result.metrics["per_fold"]["test"]["train"] == 3


def test_a_very_long_sample_is_exported_in_bounded_space(rng):
    long = rng.integers(1, 2**63, 50_000).astype(np.uint64)
    table = as_table(as_column([long, long[20_000:], long[:2]]))
    assert table.shape == (3, 4096) and np.isin(table[1], table[0]).any()
    assert sorted(table[2][table[2] > 0]) == sorted(long[:2])


@pytest.mark.parametrize(("values", "trained"), [(np.arange(10), 15), (np.arange(10) % 2, 16)])
def test_equal_features_are_copies_unless_that_may_be_chance(values, trained, rng):
    data = noise_features(rng)
    data["features"][[0, -1]] = values
    assert jfer.evaluate(Nearest(), data).metrics["per_fold"]["x"]["train"] == trained


def starting_from(model):
    return Nearest(train={"init_from": model})


@pytest.mark.parametrize("kind", ["other numbers and BMP", "an excerpt", "another rate"])
def test_a_model_that_saw_a_copy_is_no_start(kind, clips, training_rows, rng):
    jfer.train(Nearest(), write_rows("seen.csv", training_rows), out="model", calibrate=False)
    others = [
        row | {"path": folder(f"other{row['id']}", clip)}
        for row, clip in zip(training_rows, noise(rng, 4))
    ]
    assert jfer.evaluate(starting_from("model"), with_test_row(others)).metrics["leak_free"]
    manifest = with_test_row(others, **{"path": "clip0"} | COPIES[kind](clips[0]))
    for data in (manifest, jfer.extract(Nearest(), manifest)):
        with pytest.raises(jfer.JferError, match="init_from was trained on 't'"):
            jfer.evaluate(starting_from("model"), data)


def test_a_model_of_release_0_2_1_refuses_the_files_that_it_saw():
    from store.test_stored import STORED, data

    model = STORED / "model-1" / "flow-autoencoder"
    keys = json.loads((model / "model.json").read_text())["config"]
    config = jfer.load_config(keys, {"train.init_from": str(model)})
    for hints in ({}, {"fps": [30] * 12, "cropped": ["yes"] * 12, "apex": [2] * 12}):
        with pytest.raises(jfer.JferError, match="init_from was trained on '0'"):
            jfer.evaluate(config, data() | hints)


def test_the_hashes_that_stored_runs_hold_never_change():
    Path("a.png").write_bytes(b"not decoded")
    manifest = write_rows("m.csv", [{"path": "a.png", "label": "x", "onset": 1, "fps": 30}])
    (value,) = sample_digests(jfer.load_dataset(manifest)).values()
    assert f"{fingerprint(value):016x}" == "fd822e1224ab3c21"  # as release 0.2.1 gave it


def test_a_run_of_release_0_2_1_on_class_folders_is_found(rng):
    for row, image in enumerate(noise(rng, 8)[:, 0]):
        write_image(Path("faces", ("train", "test")[row // 4], "ab"[row % 2], f"{row}.png"), image)
    as_then = jfer.load_dataset("faces").with_columns(cropped=["yes"] * 8)
    stored = jfer.evaluate(Nearest(), as_then).folder
    assert jfer.evaluate(Nearest(), "faces").folder == stored
    assert (
        jfer.evaluate(Nearest(), "faces", out=shutil.move(stored, "moved")).folder.name == "moved"
    )
    assert jfer.evaluate(Nearest(), "faces").folder != stored


def test_check_lists_copies_in_other_formats_and_overlaps(clips, training_rows):
    rows = [
        *training_rows,
        training_rows[1] | {"id": "u", "path": folder("bmp", clips[1], 5, "bmp")},
    ]
    found = command("check", with_test_row(rows, onset=3, offset=9), "--json")
    assert json.loads(found.stdout)["problems"] == [
        "0, t: these share frames. They differ in split: test, train.",
        "1, u: these are exact duplicates.",
    ]


def test_testing_on_another_dataset_fits_the_model_that_train_fits(rng):
    data, other = noise_features(rng, 48), noise_features(rng)
    data["subject"], other["subject"] = np.arange(48) // 4, ["new"] * 24
    data["features"], other["features"] = abs(data["features"]), abs(other["features"])
    np.savez("other.npz", **other)
    result = jfer.evaluate("fisher-top", data, overrides={"data.test_on": "other.npz"})
    model = jfer.train("fisher-top", data, out="model", calibrate=False)
    predictions = model.predict("other.npz", scores=True)
    np.testing.assert_allclose(result.predictions["score_a"], predictions["score_a"], atol=1e-6)
    assert result.metrics["per_fold"]["test"]["inner_uf1"] == model.saved.state.inner_score.max()


def test_attribute_photos_that_are_copies_of_the_data_are_refused(clips, training_rows):
    photo = {"path": write_image(Path("photo.bmp"), clips[0, 3]), "gender": "female"}
    keys = {
        "features.kind": "hog",
        "face.size": 32,
        "attributes.data": write_rows("photos.csv", [photo]),
    }
    with pytest.raises(jfer.JferError, match="attributes.data shares 2 samples"):
        jfer.evaluate("attribute-forest", with_test_row(training_rows), overrides=keys)
