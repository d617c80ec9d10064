"""Videos as a player shows them."""

import struct
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from helpers import write_image
from PIL import Image

from jfer.errors import UnusableSampleError
from jfer.media import containers, opening

LOSSLESS = {"codec": "libx264rgb", "pixels": "rgb24", "settings": {"qp": "0"}}
REORDERED = {"x264-params": "bframes=2:b-adapt=0:keyint=6:scenecut=0", "crf": "8"}
NOISE = np.random.default_rng(0).integers(256, size=(32, 48, 3), dtype=np.uint8)
SMOOTH = cv2.normalize(cv2.GaussianBlur(NOISE, (0, 0), 3), None, 30, 220, cv2.NORM_MINMAX)


def write(name, frames, codec="libx264", pixels="yuv420p", settings=REORDERED, **more):
    """`prepare` changes the stream, `times` are in 25ths of a second, and `tags` go to frames."""
    with av.open(name, "w", options=more.get("options")) as video:
        height, width = frames[0].shape[:2]
        stream = video.add_stream(codec, 25, settings, width=width, height=height)
        stream.cctx.pix_fmt = pixels
        more.get("prepare", id)(stream)
        for time, picture in zip(more.get("times", range(len(frames))), frames):
            frame = av.VideoFrame.from_ndarray(picture, more.get("given", "rgb24"))
            frame.pts, frame.time_base = time, Fraction(1, 25)
            video.mux(stream.encode(frame))
        video.mux(stream.encode())
    return Path(name)


def read(file):
    with opening.open_clip(Path(file)) as clip:
        return np.array([clip.colour_frame(at) for at in range(len(clip))]), clip


def counting(count, shape=(32, 48, 3)):
    return [np.full(shape, 40 + 6 * at, np.uint8) for at in range(count)]


def counted(frames):
    return np.rint((frames.mean((1, 2, 3)) - 40) / 6).astype(int).tolist()


def remux(source, name, change):
    with av.open(source) as given, av.open(name, "w") as video:
        stream = video.add_stream_from_template(given.streams.video[0])
        for packet in change([packet for packet in given.demux() if packet.size]):
            packet.stream = stream
            video.mux(packet)
    return Path(name)


@pytest.mark.parametrize("name", ["trimmed.mp4", "trimmed.mov"])
@pytest.mark.parametrize(("first", "count"), [(4, 16), (0, 11), (8, 7)])
def test_an_edit_list_hides_frames_at_both_ends(name, first, count):
    data = bytearray(write(name, counting(20)).read_bytes())
    movie, track = (
        struct.unpack_from(">I", data, data.rindex(box) + 16)[0] for box in (b"mvhd", b"mdhd")
    )
    entry = data.rindex(b"elst") + 12
    _, delay = struct.unpack_from(">Ii", data, entry)
    struct.pack_into(">Ii", data, entry, movie * count // 25, delay + track * first // 25)
    Path(name).write_bytes(data)
    frames, clip = read(name)
    assert (counted(frames), clip.notes) == (list(range(first, first + count)), ())
    np.testing.assert_allclose(clip.seconds, np.arange(count) / 25)


@pytest.mark.parametrize("name", ["wide.mp4", "wide.mkv"])
@pytest.mark.parametrize(("shape", "degrees"), [(Fraction(4, 3), 0), (Fraction(2, 3), 90)])
def test_pixels_are_made_square_before_the_picture_is_turned(name, shape, degrees):
    def prepare(stream):
        stream.cctx.sample_aspect_ratio = shape
        stream.set_display_rotation(degrees)

    stored = cv2.resize(SMOOTH, (int(48 / shape), 32), interpolation=cv2.INTER_CUBIC)
    frames, _ = read(write(name, [stored] * 2, **LOSSLESS, prepare=prepare))
    assert abs(frames[0].astype(int) - np.rot90(SMOOTH, degrees // 90)).mean() < 1.5


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("mirrored", [False, True])
def test_the_display_matrix_turns_and_mirrors(turns, mirrored):
    def prepare(stream):
        stream.set_display_rotation(90 * turns, hflip=mirrored)

    frames, _ = read(write("phone.mp4", [NOISE] * 2, **LOSSLESS, prepare=prepare))
    np.testing.assert_array_equal(frames[1], np.rot90(NOISE, turns)[:, :: -1 if mirrored else 1])


def test_the_containers_crop_is_applied():
    data = write("whole.mov", [NOISE] * 2, **LOSSLESS).read_bytes()
    aperture = struct.pack(">I4s8i", 40, b"clap", 40, 1, 20, 1, 2, 1, -4, 1)  # size, then centre
    data, at = bytearray(data), data.rindex(b"avcC") - 4
    for box in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        start = data.rindex(box) - 4
        struct.pack_into(">I", data, start, struct.unpack_from(">I", data, start)[0] + 40)
    Path("cropped.mov").write_bytes(data[:at] + aperture + data[at:])
    np.testing.assert_array_equal(read("cropped.mov")[0][0], NOISE[2:22, 6:46])


def sliding(step):
    """Upright stripes beside a sharp part that stands still."""
    picture = np.tile(128 + 90 * np.sin((np.arange(96) - 3 * step) / 4), (32, 1))
    picture[:, :16] = NOISE[:, :16, 0] // 2 + 60
    return np.dstack([picture.astype(np.uint8)] * 3)


@pytest.mark.parametrize("order", ["tff", "bff"])
def test_interlaced_frames_lose_their_combing_and_keep_their_numbers(order):
    woven, late = [sliding(2 * at) for at in range(8)], int(order == "tff")
    for at, frame in enumerate(woven):
        frame[late::2] = sliding(2 * at + 1)[late::2]
    with av.open("fields.ts", "w") as video:
        settings = {"qp": "1", "flags": "+ildct"}
        stream = video.add_stream("libx264", 25, settings, width=96, height=32)
        graph = av.filter.Graph()
        source = graph.add_buffer(width=96, height=32, format="yuv420p", time_base=Fraction(1, 25))
        graph.link_nodes(source, graph.add("setfield", order), graph.add("buffersink")).configure()
        for at, picture in enumerate(woven):
            frame = av.VideoFrame.from_ndarray(picture, "rgb24").reformat(format="yuv420p")
            frame.pts = at
            graph.vpush(frame)
            video.mux(stream.encode(graph.vpull()))
        video.mux(stream.encode())
    frames, clip = read("fields.ts")
    errors = abs(frames.astype(int) - [sliding(2 * at) for at in range(8)])
    assert errors[:, :, 20:].mean((1, 2, 3)).max() < 4  # 20 as stored
    assert errors[:, :, :16].max() <= 4
    np.testing.assert_allclose(clip.seconds, np.arange(8) / 25)


def test_progressive_frames_that_are_flagged_as_interlaced_stay_sharp():
    sharp = np.dstack([NOISE[..., 0] // 8 + SMOOTH[..., 0]] * 3)
    moving = [np.roll(sharp, 4 * at, 1) for at in range(6)]
    file = write("flagged.mp4", moving, settings={"qp": "1", "x264-params": "tff=1"})
    with av.open(file) as video:
        stored = list(video.decode())
    assert all(frame.interlaced_frame for frame in stored)
    np.testing.assert_array_equal(read(file)[0], [one.to_ndarray(format="rgb24") for one in stored])


@pytest.mark.parametrize(
    ("matrix", "red", "blue"), [(6, 0.299, 0.114), (1, 0.2126, 0.0722), (9, 0.2627, 0.0593)]
)
@pytest.mark.parametrize(("full", "bits"), [(False, 8), (True, 8), (False, 10)])
def test_colours_follow_the_matrix_range_and_depth(matrix, red, blue, full, bits):
    r, g, b = np.moveaxis(SMOOTH / 255, 2, 0)
    y = red * r + (1 - red - blue) * g + blue * b
    black, luma, chroma = (0, 255, 255) if full else (16, 219, 224)
    u, v = (b - y) / (2 - 2 * blue), (r - y) / (2 - 2 * red)
    planes = np.rint(
        np.array([black + luma * y, 128 + chroma * u, 128 + chroma * v]) * 2 ** (bits - 8)
    )
    pixels = "yuv444p" if bits == 8 else "yuv444p10le"

    def prepare(stream):
        stream.cctx.colorspace, stream.cctx.color_range = matrix, 1 + full

    planes = planes.astype(np.uint8 if bits == 8 else np.uint16)
    with av.open("tagged.mkv", "w") as video:
        stream = video.add_stream("ffv1", 25, width=48, height=32)
        stream.cctx.pix_fmt = pixels
        prepare(stream)
        frame = av.VideoFrame(48, 32, pixels)
        frame.colorspace, frame.color_range = matrix, 1 + full
        for plane, values in zip(frame.planes, planes):
            np.frombuffer(plane, values.dtype).reshape(32, -1)[:, :48] = values
        video.mux(stream.encode(frame) + stream.encode())
    np.testing.assert_allclose(read("tagged.mkv")[0][0].astype(int), SMOOTH, atol=2)


def test_an_ordinary_video_has_the_pixels_that_opencv_gives():
    """Saved models were trained on those."""
    file = write("plain.mp4", [np.roll(SMOOTH, at, 1) for at in range(5)])
    capture = cv2.VideoCapture(str(file), cv2.CAP_FFMPEG)
    with opening.open_clip(file) as clip:
        for at in range(5):
            expected = capture.read()[1]
            np.testing.assert_array_equal(clip.colour_frame(at), expected[..., ::-1])
            np.testing.assert_array_equal(
                clip.frame(at), cv2.cvtColor(expected, cv2.COLOR_BGR2GRAY)
            )


@pytest.mark.parametrize("channels", [1, 3])
def test_the_same_pixels_give_the_same_frames_from_any_source(rng, channels):
    rgb = rng.integers(256, size=(3, 64, 96, channels), dtype=np.uint8).repeat(3 // channels, 3)
    stored = rgb[..., 0] if channels == 1 else rgb
    pages = [Image.fromarray(picture) for picture in stored]
    sources = [stored, write("a.mp4", rgb, **LOSSLESS), write("a.avi", rgb, "ffv1", "bgra", {})]
    for suffix in ("png", "bmp"):
        Path(suffix).mkdir()
        for at, page in enumerate(pages):
            page.save(f"{suffix}/{at}.{suffix}")
        sources.append(Path(suffix))
    for name in ("a.tif", "a.png", "a.webp"):
        pages[0].save(name, save_all=True, append_images=pages[1:], lossless=True)
        sources.append(Path(name))
    if channels == 1:
        sources.append(write("grey.mkv", stored, "ffv1", "gray", {}, given="gray"))
        deep = np.rint(stored * (4095 / 255)).astype(np.uint16)
        sources.append(write("deep.mkv", deep, "ffv1", "gray16le", {}, given="gray16le"))
    grey = opening.ArrayClip(rgb).frame(1)
    np.testing.assert_allclose(grey, rgb[1] @ [0.299, 0.587, 0.114], atol=0.51)
    for source in sources:
        with opening.open_clip(source) as clip:
            assert len(clip) == 3
            np.testing.assert_array_equal(clip.frame(1), grey, str(source))
            np.testing.assert_array_equal([clip.colour_frame(at) for at in range(3)], rgb)


def test_transparency_is_grey_and_an_unused_alpha_byte_is_ignored():
    alpha = np.where(np.arange(48) < 20, 0, 255).astype(np.uint8) * np.ones((32, 1), np.uint8)
    for channel, expected in ((alpha, np.where(alpha[..., None], NOISE, 128)), (0 * alpha, NOISE)):
        file = write("a.mkv", [np.dstack([NOISE, channel])], "ffv1", "bgra", {}, given="rgba")
        np.testing.assert_array_equal(read(file)[0][0], expected)


@pytest.mark.parametrize("moving", [True, False])
def test_cover_art_and_longer_sound_are_not_the_video(moving):
    with av.open("song.mp4", "w") as video:
        cover = video.add_stream("png", 25, width=64, height=64)
        cover.cctx.pix_fmt, cover.disposition = "rgb24", av.stream.Disposition.attached_pic
        stream = moving and video.add_stream("libx264", 25, width=48, height=32)
        sound = video.add_stream("aac", 8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 16000), np.float32), "fltp", "mono")
        silence.sample_rate, silence.pts = 8000, 0
        video.mux(cover.encode(av.VideoFrame.solid(64, 64, format="rgb24")) + cover.encode())
        video.mux(sound.encode(silence) + sound.encode())
        if moving:
            for picture in counting(5):
                video.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
            video.mux(stream.encode())
    if moving:
        frames, clip = read("song.mp4")
        assert (counted(frames), clip.notes) == (list(range(5)), ())
    else:
        with pytest.raises(UnusableSampleError, match="no moving pictures"):
            read("song.mp4")


def test_joined_broadcasts_keep_their_order_their_shape_and_one_size():
    parts = write("a.ts", counting(6)), write("b.ts", counting(12, (64, 48, 3))[6:])
    Path("joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    frames, clip = read("joined.ts")
    assert frames.shape == (12, 32, 48, 3)
    assert counted(frames[:, :, 12:36]) == list(range(12))
    assert not frames[6:, :, :12].any() and not frames[6:, :, 36:].any()
    np.testing.assert_allclose(clip.seconds, np.arange(12) / 25)


@pytest.mark.parametrize("name", ["raw.h264", "reordered.avi", "a.m2ts", "a.flv"])
def test_frames_are_in_order_and_timed_in_any_container(name):
    frames, clip = read(write(name, counting(14)))
    assert (counted(frames), clip.notes) == (list(range(14)), ())
    np.testing.assert_allclose(clip.seconds, np.arange(14) / 25)


def test_dropped_frames_of_an_avi_leave_a_gap_in_time_and_no_note():
    times = [0, 1, 2, 9, 10, 20]
    frames, clip = read(write("a.avi", counting(6), "ffv1", "bgr0", {}, times=times))
    assert (counted(frames), clip.notes) == (list(range(6)), ())
    np.testing.assert_allclose(clip.seconds, np.array(times) / 25)


def test_a_recording_that_starts_between_key_frames_starts_at_the_next():
    frames, clip = read(remux(write("a.ts", counting(18)), "late.ts", lambda packets: packets[2:]))
    assert (counted(frames), clip.notes) == (list(range(6, 18)), ())


def test_a_damaged_frame_does_not_renumber_those_after_it():
    def spoil(packets):
        packets[3].update(bytes(packets[3].size))
        return packets

    sound = write("a.mov", counting(8), "png", "rgb24", {})
    frames, clip = read(remux(sound, "spoilt.mov", spoil))
    assert counted(frames) == [0, 1, 2, 2, 4, 5, 6, 7]
    assert "damaged" in clip.notes[0]


@pytest.mark.parametrize("held", [0, 2**20])
def test_frames_are_the_same_in_any_order_of_reading(monkeypatch, held):
    monkeypatch.setattr(containers, "_MOST_BYTES_HELD", held)
    with opening.open_clip(write("a.mp4", counting(14))) as clip:
        order = [9, 9, 13, 0, 7, 6]
        assert counted(np.array([clip.colour_frame(at) for at in order])) == order


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.mp4", "ffconcat version 1.0\nfile a.ts\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\na.ts\n#EXT-X-ENDLIST\n"),
    ],
)
def test_a_playlist_opens_no_other_file(name, text):
    write("a.ts", counting(6))
    Path(name).write_text(text)
    with av.open(name) as unguarded:
        assert len(list(unguarded.decode(video=0))) == 6
    with pytest.raises(UnusableSampleError, match="cannot be read as a video"):
        read(name)


def test_a_file_is_read_by_its_content():
    write("a.mp4", counting(4)).rename("video.jpg")
    write_image(Path("a.png"), NOISE).rename("still.mp4")
    assert counted(read("video.jpg")[0]) == [0, 1, 2, 3]
    np.testing.assert_array_equal(read("still.mp4")[0], [NOISE[..., ::-1]])
    assert (opening.is_still(Path("video.jpg")), opening.is_still(Path("still.mp4"))) == (
        False,
        True,
    )
