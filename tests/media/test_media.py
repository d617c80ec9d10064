import os
import sys
from fractions import Fraction

import av
import numpy as np
import pytest
from helpers import write_image, write_video
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import jfer
from jfer.config import FaceSettings
from jfer.errors import UnusableSampleError
from jfer.faces import reading
from jfer.media import clips, opening, pixels, spans
from jfer.media.annotations import KeyFrames
from jfer.media.playback import Display

WHOLE = FaceSettings(detector="none", size=16)
PICTURE = np.add.outer(np.arange(32) * 2, np.arange(48) * 3 + 40).astype(np.uint8)


def first_frame(source):
    with opening.open_clip(source) as clip:
        return clip.frame(0)


def encode(path, frames, milliseconds, rotation=0, **options):
    """H.264 with reordered frames, by another binding than the one that reads it."""
    tick, (height, width) = Fraction(1, 1000), frames[0].shape
    with av.open(path, "w", options=options) as video:
        settings = {"crf": "8", "x264-params": "bframes=2:b-adapt=0"}
        stream = video.add_stream(
            "libx264", 25, settings, width=width, height=height, time_base=tick
        )
        stream.set_display_rotation(rotation)
        for picture, time in zip(frames, milliseconds):
            frame = av.VideoFrame.from_ndarray(np.dstack([picture] * 3), "rgb24")
            frame.pts, frame.time_base = int(time), tick
            video.mux(stream.encode(frame))
        video.mux(stream.encode())
    return path


def numbered(count, rng):
    """Noisy frames whose mean is 40 plus four times their position."""
    return [rng.normal(40.5 + 4 * at, 4, (32, 48)).astype(np.uint8) for at in range(count)]


def shown(source, pick=tuple, **keys):
    found, notes, _ = reading.read_faces(source, KeyFrames(**keys), pick, WHOLE)
    return np.rint((found.mean((1, 2)) - 40) / 4).astype(int).tolist(), notes


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_phone_video_is_upright(tmp_path, turns):
    stored = np.ascontiguousarray(np.rot90(PICTURE, -turns))
    video = encode(tmp_path / "phone.mp4", [stored] * 3, [0, 40, 80], rotation=90 * turns)
    np.testing.assert_allclose(first_frame(video).astype(int), PICTURE, atol=5)


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_a_phone_photo_is_upright(tmp_path, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(PICTURE, turns)).save(tmp_path / "phone.jpg", exif=exif, quality=98)
    np.testing.assert_allclose(first_frame(tmp_path / "phone.jpg").astype(int), PICTURE, atol=2)


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("grey.bmp", PICTURE),
        ("colour.png", np.dstack([PICTURE] * 3)),
        ("opaque.png", np.dstack([PICTURE] * 3 + [np.full_like(PICTURE, 255)])),
        ("16-bit.png", PICTURE.astype(np.uint16) * 257),
        ("16-bit-colour.png", np.dstack([PICTURE.astype(np.uint16) * 257] * 3)),
        ("12-in-16.tif", np.rint(PICTURE * (4095 / 255)).astype(np.uint16)),
        ("float.tif", (PICTURE / 255).astype(np.float32)),
    ],
)
def test_any_depth_gives_the_same_grey(tmp_path, name, stored):
    np.testing.assert_array_equal(first_frame(write_image(tmp_path / name, stored)), PICTURE)


def test_what_lies_under_transparent_pixels_is_not_seen(tmp_path):
    alpha = np.where(np.arange(48) < 20, 0, 255) * np.ones_like(PICTURE)
    file = write_image(tmp_path / "cut.png", np.dstack([PICTURE] * 3 + [alpha]).astype(np.uint8))
    np.testing.assert_array_equal(first_frame(file), np.where(alpha, PICTURE, 128))


@pytest.mark.parametrize("name", ["steady.mp4", "steady.mkv"])
def test_no_frame_of_a_steady_video_is_dropped_or_repeated(tmp_path, rng, name):
    video = encode(tmp_path / name, numbered(40, rng), np.rint(np.arange(40) * 1001 / 30))
    assert shown(video, lambda span: range(span.offset + 1)) == (list(range(40)), ())


@pytest.mark.parametrize("name", ["uneven.mp4", "uneven.mkv"])
def test_a_variable_frame_rate_goes_by_time(tmp_path, rng, name):
    times = np.r_[np.arange(30) * 10, 300 + np.arange(10) * 100]
    video = encode(tmp_path / name, numbered(40, rng), times)
    every, (note,) = shown(video, lambda span: range(span.offset + 1))
    assert every == abs(np.linspace(0, 1200, 40)[:, None] - times).argmin(1).tolist()
    assert "frame rate varies" in note
    assert shown(video)[0] == [0, 33, 39]  # at 0.6 s of 1.2 s
    assert shown(video, apex=7)[0] == [0, 7, 39]


@given(st.lists(st.integers(1, 500), min_size=2, max_size=30), st.data())
def test_even_steps_keep_the_key_frames_and_the_order(gaps, data):
    clip = opening.ArrayClip(np.zeros((len(gaps), 1, 1)))
    clip.seconds = np.cumsum(gaps) / 1000
    apex = data.draw(st.integers(1, len(gaps) - 1))
    span, positions = spans.even_steps(clip, 0, apex, len(gaps) - 1)
    assert positions[list(span)].tolist() == [0, apex, len(gaps) - 1]
    assert (np.diff(positions) >= 0).all()


@pytest.mark.parametrize("name", ["cut.mp4", "cut.mkv", "cut.avi"])
def test_a_truncated_video_is_used_and_noted(tmp_path, rng, name):
    frames, file = numbered(40, rng), tmp_path / name
    if name.endswith("avi"):
        write_video(file, frames)
    else:
        encode(
            file, frames, np.arange(40) * 40, **({"movflags": "faststart"} if "mp4" in name else {})
        )
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 2 // 3])
    (onset, _, offset), notes = shown(file)
    assert onset == 0 and 15 < offset < 30
    assert "may be cut short" in notes[0]


@pytest.mark.parametrize("name", ["cut.jpg", "cut.png"])
def test_a_truncated_image_is_not_taken_for_one_with_no_face(tmp_path, rng, name):
    file = write_image(tmp_path / name, rng.integers(256, size=(99, 99), dtype=np.uint8))
    file.write_bytes(file.read_bytes()[:3000])
    with pytest.raises(UnusableSampleError, match=f"{name} cannot be read as an image"):
        reading.read_faces(file, KeyFrames(), tuple, FaceSettings())


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_that_are_not_valid_text_are_read(tmp_path, rng):
    video = write_video(tmp_path / "plain.avi", numbered(5, rng))
    folder = tmp_path / "data" / os.fsdecode(b"col\xe8re")
    folder.mkdir(parents=True)
    video.rename(folder / os.fsdecode(b"caf\xe9 100%d.avi"))
    dataset = jfer.load_dataset(folder.parent)
    assert dataset.ids[0] == r"col\xe8re/caf\xe9 100%d.avi"
    assert shown(dataset.source(0))[0] == [0, 2, 4]


def test_a_video_is_streamed_and_only_the_frames_needed_are_converted(tmp_path, rng, monkeypatch):
    video, converted, convert = (
        write_video(tmp_path / "a.avi", numbered(50, rng)),
        [],
        Display.picture,
    )
    monkeypatch.setattr(Display, "picture", lambda *given: converted.append(1) or convert(*given))
    assert shown(video)[0] == [0, 25, 49]
    assert len(converted) <= 4


@pytest.mark.parametrize(
    ("module", "limit", "name", "message"),
    [
        (pixels, "MOST_PIXELS", "a.png", "pixels in a frame"),
        (pixels, "MOST_PIXELS", "a.avi", "pixels in a frame"),
        (opening, "LARGEST_IMAGE_BYTES", "a.png", "over the limit"),
        (opening, "LARGEST_VIDEO_BYTES", "a.avi", "over the limit"),
        (clips, "MOST_FRAMES", "a.avi", "cut it into clips"),
        (reading, "LARGEST_FACES_BYTES", "a.avi", "give it an onset and an offset"),
    ],
)
def test_media_past_a_limit_is_refused(tmp_path, monkeypatch, module, limit, name, message):
    write_image(tmp_path / "a.png", PICTURE)
    write_video(tmp_path / "a.avi", [PICTURE] * 5)
    monkeypatch.setattr(module, limit, 4)
    with pytest.raises(UnusableSampleError, match=message):
        shown(tmp_path / name)


def test_a_huge_image_is_refused_by_its_header(tmp_path):
    (tmp_path / "huge.pgm").write_bytes(b"P5 50000 50000 255 ")
    with pytest.raises(UnusableSampleError, match="over 80,000,000 pixels"):
        first_frame(tmp_path / "huge.pgm")
