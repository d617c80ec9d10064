import av
import numpy as np
import pytest
from helpers import write_video
from probes import Nearest, Pixels

import jfer
from jfer.datasets import digests
from jfer.datasets.identity import read_identified
from jfer.datasets.shared_videos import SharedVideos
from jfer.errors import UnusableSampleError
from jfer.extraction.pipeline import Pipeline
from jfer.media import videos
from jfer.studies.inspection import inspect_dataset

FRAMES = 30


@pytest.fixture
def clips(tmp_path, rng):
    frames = rng.integers(256, size=(2, FRAMES, 16, 16), dtype=np.uint8)
    for name, clip in zip("ab", frames, strict=True):
        write_video(tmp_path / f"{name}.avi", clip)
    return dict(zip("ab", frames, strict=True))


@pytest.fixture
def decoded(monkeypatch):
    """Every frame that a decoder gives."""
    frames, decode = list[av.VideoFrame](), videos.VideoClip._decode

    def counted(clip, packets):
        for frame in decode(clip, packets):
            frames.append(frame)
            yield frame

    monkeypatch.setattr(videos.VideoClip, "_decode", counted)
    return frames


def manifest(folder, header, rows):
    lines = [f"{header},label,subject", *(f"{name}.avi,{cells},x,{name}" for name, cells in rows)]
    (folder / "rows.csv").write_text("\n".join(lines))
    return folder / "rows.csv"


def test_shuffled_frames_of_videos_take_one_pass_each(tmp_path, clips, decoded, rng, monkeypatch):
    rows = [(name, number) for name in clips for number in range(FRAMES)]
    rows = [rows[index] for index in rng.permutation(len(rows))]
    dataset = jfer.load_dataset(manifest(tmp_path, "video,frame", rows))
    hashed, content_digest = [], digests.content_digest
    monkeypatch.setattr(
        digests, "content_digest", lambda *a: hashed.append(a) or content_digest(*a)
    )
    names = digests.sample_digests(dataset)
    assert len(hashed) == 2 and len(set(names.values())) == len(rows)

    pipeline = Pipeline.of(Nearest(), dataset)
    expected = [clips[name][number].ravel() for name, number in rows]
    list(pipeline.each(dataset.without(dict.fromkeys(range(0, len(rows), 2), "")), names))
    decoded.clear()
    found = list(pipeline.each(dataset, names))  # half of them from the cache
    np.testing.assert_array_equal([one.features for one in found], expected)
    assert len(decoded) <= 2 * FRAMES

    decoded.clear()
    assert inspect_dataset(dataset).summary["decoded"] == len(rows)
    assert len(decoded) == 2 * FRAMES


@pytest.mark.parametrize(
    ("header", "cells"), [("path,onset,offset", "{0},{0}"), ("path,Frame No.", "{0}")]
)
def test_a_frame_has_the_identity_that_it_has_in_its_clip(tmp_path, clips, header, cells):
    face = Nearest().face
    whole = jfer.load_dataset(manifest(tmp_path, "path,fps", [("a", "")]))
    rows = [("a", cells.format(number)) for number in range(FRAMES)]
    dataset = jfer.load_dataset(manifest(tmp_path, header, rows))
    shared = SharedVideos(dataset, range(FRAMES))
    identities = [
        read_identified(dataset, row, Pixels().pick, face, source=shared.take(row))[1].item()
        for row in shared.order
    ]
    assert sorted(identities) == read_identified(whole, 0, Pixels().pick, face)[1].tolist()
    assert read_identified(dataset, 7, Pixels().pick, face)[1].item() == identities[7]


def test_threads_may_ask_out_of_turn_and_a_bad_frame_costs_one_row(tmp_path, clips, decoded):
    rows = [("a", number) for number in (3, 5, 9, FRAMES + 5)]
    shared = SharedVideos(jfer.load_dataset(manifest(tmp_path, "path,frame", rows)), range(4))
    with pytest.raises(UnusableSampleError, match="its frames run from 0 to 29"):
        shared.take(3)
    for row in (2, 0, 1):
        np.testing.assert_array_equal(shared.take(row).frame(0), clips["a"][rows[row][1]])
    assert len(decoded) == 10
