import shutil

import numpy as np
import pytest
from helpers import QUICK, write_image, write_video

import jfer
from jfer.datasets.digests import sample_digests
from jfer.extraction import pipeline
from jfer.extraction.face_cache import FaceCache
from jfer.parallel import threads


@pytest.fixture
def extract(tmp_path, monkeypatch):
    """Extract with an empty cache; also say how many samples had no cached features."""
    monkeypatch.setenv("JFER_CACHE_DIR", str(tmp_path / "cache"))
    decoded, read = [], FaceCache.read
    monkeypatch.setattr(FaceCache, "read", lambda *a: decoded.append(a) or read(*a))

    def extract(data, **overrides):
        decoded.clear()
        method, dataset = (
            jfer.load_config("flow-autoencoder", QUICK | overrides),
            jfer.load_dataset(data),
        )
        result = pipeline.extract_features(method, dataset, sample_digests(dataset))
        return result.features, len(decoded)

    return extract


def test_the_cache_goes_by_content_and_settings(extract, manifest, clips, tmp_path):
    features, decoded = extract(manifest)
    assert decoded == 24
    moved = shutil.copytree(manifest.parent, tmp_path / "moved")
    again, decoded = extract(moved, **{"train.epochs": 9, "flow.normalize": "median"})
    assert decoded == 0
    np.testing.assert_array_equal(again, features)

    write_image(moved / clips["id"][3] / "2.png", clips["frames"][3, 1])
    changed, decoded = extract(moved)
    assert decoded == 1
    assert np.flatnonzero((changed != features).any(axis=(1, 2, 3))).tolist() == [3]
    assert extract(moved, **{"face.detector": "none"})[1] == 24


def test_key_frames_are_part_of_the_key(extract, clips):
    assert not np.array_equal(extract(clips)[0], extract(clips | {"apex": [1] * 24})[0])


def test_all_that_places_the_face_is_part_of_the_key(extract, clips):
    few = {key: column[:3] for key, column in clips.items()}
    plain, _ = extract(few)
    assert not np.array_equal(extract(few | {"box": ["30 30 100 100"] * 3})[0], plain)
    marked = few | {"cropped": ["yes"] * 3}
    assert not np.array_equal(extract(marked)[0], plain)
    np.testing.assert_array_equal(extract(marked, **{"face.realign": True})[0], plain)
    assert extract(few, **{"face.apex": "spot"})[1] == 3


def test_a_file_that_cannot_be_opened_is_left_out_and_stops_nothing(manifest, clips, tmp_path):
    folder = shutil.copytree(manifest.parent, tmp_path / "copy")
    dataset = jfer.load_dataset(folder)
    shutil.rmtree(folder / clips["id"][5])
    method = jfer.load_config("flow-autoencoder", QUICK)
    result = pipeline.extract_features(method, dataset, sample_digests(dataset))
    ((name, reason),) = result.dataset.excluded
    assert (name, len(result.features)) == (clips["id"][5], 23)
    assert "cannot be opened: No such file" in reason


def test_a_damaged_entry_is_made_again(extract, clips, tmp_path):
    features, _ = extract(clips)
    name = next((tmp_path / "cache").rglob("*.npz")).name
    for entry in (tmp_path / "cache").rglob(name):  # its features and its faces
        entry.write_bytes(entry.read_bytes()[:500])
    again, decoded = extract(clips)
    assert decoded == 1
    np.testing.assert_array_equal(again, features)


def test_videos_folders_and_arrays_give_the_same_features(extract, manifest, clips, tmp_path):
    write_video(tmp_path / "first.avi", clips["frames"][0])
    (tmp_path / "videos.csv").write_text("path,label\nfirst.avi,negative")
    from_folders = extract(manifest)[0]
    np.testing.assert_array_equal(extract(clips, **{"face.detector": "haar"})[0], from_folders)
    np.testing.assert_array_equal(extract(tmp_path / "videos.csv")[0], from_folders[:1])


def test_rows_keep_their_order_over_several_chunks(extract, clips, monkeypatch, tmp_path):
    features, _ = extract(clips)
    shutil.rmtree(tmp_path / "cache")
    monkeypatch.setattr(threads, "_SAMPLES_PER_CORE", 1)
    backwards = {key: column[::-1] for key, column in clips.items()}
    np.testing.assert_array_equal(extract(backwards)[0], features[::-1])


def test_still_images_are_refused_for_a_motion_method(extract, clips):
    with pytest.raises(jfer.JferError, match="optical flow needs two"):
        extract({"image": clips["frames"][:, 0], "label": clips["label"]})
