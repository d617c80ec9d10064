import itertools
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from helpers import write_video

import jfer
from jfer.config import FaceSettings
from jfer.datasets import synthetic
from jfer.datasets.identity import read_identified
from jfer.errors import UnusableSampleError
from jfer.extraction.face_cache import FaceCache
from jfer.faces import haar
from jfer.media import videos


def whole(span):
    return range(span.onset, span.offset + 1)


def ends(span):
    return span.onset, span.apex


def frames_of(seed, count, drift=0.0):
    rng = np.random.default_rng(seed)
    clip = synthetic.draw_clip(synthetic.draw_person(rng, 128), "positive", rng, count)
    return [
        cv2.warpAffine(
            frame,
            np.array([[1, 0, 30 + drift * at], [0, 1, 16]]),
            (208, 160),
            borderMode=cv2.BORDER_REPLICATE,
        )
        for at, frame in enumerate(clip)
    ]


def with_black(frames):
    frames[0] = frames[7] = np.zeros_like(frames[0])
    return frames


RECORDINGS = {
    "still": lambda: frames_of(0, 14),
    "moving": lambda: frames_of(0, 30, drift=0.7),
    "with black frames": lambda: with_black(frames_of(0, 14)),
    "hidden after the apex": lambda: [*frames_of(0, 12), *[np.full((160, 208), 90, np.uint8)] * 2],
    "cropped": lambda: [frame[40:104, 62:126] for frame in frames_of(0, 14)],
}


def dataset_of(frames, folder):
    write_video(folder / "clip.avi", frames)
    (folder / "manifest.csv").write_text("path,label\nclip.avi,positive")
    return jfer.load_dataset(folder / "manifest.csv")


def cached(dataset, root, pick, size=128, colour=False):
    cache = FaceCache.of(root, FaceSettings(size=size))
    extractor = SimpleNamespace(pick=pick, colour=colour)
    return cache.read(dataset, 0, dataset.source(0), "digest", extractor)


@pytest.mark.parametrize("recording", RECORDINGS)
def test_faces_are_the_same_with_and_without_the_cache(recording, tmp_path):
    dataset = dataset_of(RECORDINGS[recording](), tmp_path)
    asked = itertools.product([ends, whole], [(128, False), (50, True)])
    for number, (pick, (size, colour)) in enumerate(asked):
        faces, identity = read_identified(dataset, 0, pick, FaceSettings(size=size), colour)
        assert faces.cropped == (recording == "cropped")
        for root in (tmp_path / "shared", tmp_path / f"empty-{number}"):
            found, hashes = cached(dataset, root, pick, size, colour)
            np.testing.assert_array_equal(found.pixels, faces.pixels)
            np.testing.assert_array_equal(hashes, identity)
            assert found.cropped == faces.cropped and set(found.notes) >= set(faces.notes)


def test_a_second_method_searches_for_no_face_and_decodes_only_for_another_size(
    tmp_path, monkeypatch
):
    dataset = dataset_of(RECORDINGS["moving"](), tmp_path)
    cached(dataset, tmp_path, ends)
    monkeypatch.setattr(haar, "find_faces", None)
    assert cached(dataset, tmp_path, whole, size=64)[0].pixels.shape == (30, 64, 64)
    monkeypatch.setattr(videos.containers, "open_video", None)
    assert cached(dataset, tmp_path, whole)[0].pixels.shape == (30, 128, 128)


def test_a_frame_that_cannot_be_used_stops_only_a_method_that_needs_it(tmp_path):
    frames = frames_of(0, 6)
    (tmp_path / "clip").mkdir()
    for number, frame in enumerate([*frames[:-1], frames[-1][:100]]):
        cv2.imwrite(str(tmp_path / "clip" / f"{number}.png"), frame)
    (tmp_path / "manifest.csv").write_text("path,label\nclip,positive")
    dataset = jfer.load_dataset(tmp_path / "manifest.csv")
    assert len(cached(dataset, tmp_path, ends)[0].pixels) == 2
    with pytest.raises(UnusableSampleError, match="differ in size"):
        cached(dataset, tmp_path, whole)


def test_faces_take_no_more_than_their_share_of_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JFER_CACHE_GB", "0.0001")
    dataset = dataset_of(RECORDINGS["still"](), tmp_path)
    assert len(cached(dataset, tmp_path, whole)[0].pixels) == 14
    (entry,) = tmp_path.rglob("*.npz")
    assert entry.stat().st_size < 1000
