"""Stills, stacks, animations and folders of frames."""

import struct
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
import pytest
from helpers import write_image
from PIL import Image, ImageOps

from jfer.errors import UnusableSampleError
from jfer.media import opening

NOISE = np.random.default_rng(0).integers(256, size=(4, 32, 48, 3), dtype=np.uint8)
SMOOTH = cv2.normalize(cv2.GaussianBlur(NOISE[0], (0, 0), 5), None, 30, 220, cv2.NORM_MINMAX)


def read(source):
    with opening.open_clip(Path(source)) as clip:
        return np.array([clip.colour_frame(at) for at in range(len(clip))]), clip


def save(name, pictures, **options):
    first, *others = map(Image.fromarray, pictures)
    first.save(name, save_all=True, append_images=others, **options)
    return Path(name)


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp", "a.avif"])
def test_an_animation_is_a_clip_with_its_own_times(name):
    levels = [40, 90, 140, 190]
    pictures = [np.full((32, 48, 3), level, np.uint8) for level in levels]
    frames, clip = read(save(name, pictures, duration=[40, 200, 80, 40], loop=0))
    np.testing.assert_allclose(frames.mean((1, 2, 3)), levels, atol=2)
    np.testing.assert_allclose(clip.seconds, [0, 0.04, 0.24, 0.32])
    assert not clip.notes and not opening.is_still(Path(name))


@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_a_stack_is_a_clip_without_its_thumbnails(compression):
    pages = [NOISE[0, ::4, ::4], *NOISE, NOISE[0, ::2, ::2]]
    file = save("a.tif", pages, compression=compression)
    frames, clip = read(file)
    np.testing.assert_array_equal(frames, NOISE)
    assert not clip.notes and not opening.is_still(file)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_a_stack_that_is_cut_short_is_used_and_noted():
    file = save("a.tif", NOISE)
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 5 // 8])
    with opening.open_clip(file) as clip:
        with pytest.raises(opening.EndedEarlyError):
            clip.frame(len(clip) - 1)
        np.testing.assert_array_equal([clip.colour_frame(at) for at in range(len(clip))], NOISE[:2])
        assert "cut short" in clip.notes[0]


def test_channels_stored_as_pages_are_not_frames():
    file = save("a.tif", NOISE[..., 0], description="ImageJ=1.54\nimages=4\nchannels=2\nframes=2\n")
    with pytest.raises(UnusableSampleError, match="channels as pages"):
        read(file)


def test_pyramids_and_a_phones_extra_pictures_leave_one_still():
    heic = pillow_heif.from_pillow(Image.fromarray(NOISE[0]))
    heic.add_from_pillow(Image.fromarray(SMOOTH))
    heic.save("a.heic", quality=-1, chroma=444, primary_index=1)
    pyramid = save("a.tif", [SMOOTH, SMOOTH[::2, ::2], SMOOTH[::4, ::4]])
    stereo = save("a.jpg", [SMOOTH, NOISE[0]], format="MPO", quality=100, subsampling=0)
    for file in (Path("a.heic"), pyramid, stereo):
        np.testing.assert_allclose(read(file)[0].astype(int), [SMOOTH], atol=4)
        assert opening.is_still(file)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp", "a.heic"])
def test_every_orientation_is_undone_once(name, orientation):
    image, exif = Image.fromarray(SMOOTH), Image.Exif()
    exif[0x0112] = orientation
    if name == "a.heic":
        pillow_heif.from_pillow(image).save(name, quality=-1, chroma=444, exif=exif.tobytes())
    else:
        image.save(name, exif=exif, lossless=True)
    image.getexif()[0x0112] = orientation
    expected = ImageOps.exif_transpose(image)
    np.testing.assert_allclose(read(name)[0][0].astype(int), expected, atol=3)


@pytest.mark.parametrize(
    "odd",
    [
        (0x011A, 2, 4, b"abc\0"),  # a resolution as text
        (0x0128, 9, 1, b"\xff" * 4),  # a negative unit
        (0x010F, 11, 1, b"\0\0\x80\x3f"),  # a maker as a float
        (0x8769, 4, 1, b"\x08\0\0\0"),  # a directory that holds itself
    ],
)
def test_odd_exif_tags_do_not_hide_the_orientation(odd):
    tags = b"".join(struct.pack("<HHI4s", *tag) for tag in sorted([(0x0112, 3, 1, b"\6"), odd]))
    exif = b"Exif\0\0II*\0\x08\0\0\0\2\0" + tags + bytes(4)
    Image.fromarray(np.rot90(SMOOTH)).save("a.jpg", exif=exif, quality=100, subsampling=0)
    np.testing.assert_allclose(read("a.jpg")[0][0].astype(int), SMOOTH, atol=4)


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize("name", ["a.png", "a.tif", "raw.tif", "a.ppm", "alpha.png", "alpha.tif"])
def test_deep_colour_is_scaled_by_the_bits_in_use(name, bits):
    stored = np.rint(NOISE[0, ..., ::-1] * ((2**bits - 1) / 255)).astype(np.uint16)
    if name.startswith("alpha"):
        stored = np.dstack([stored, np.full((32, 48), 65535, np.uint16)])
    cv2.imwrite(name, stored, [cv2.IMWRITE_TIFF_COMPRESSION, 1] if name == "raw.tif" else [])
    np.testing.assert_array_equal(read(name)[0], NOISE[:1])


def test_one_scale_serves_all_pages_of_a_deep_stack():
    pages = NOISE // np.array([8, 1, 1, 8], np.uint8)[:, None, None, None]
    cv2.imwritemulti("a.tif", list(np.rint(pages[..., ::-1] * (4095 / 255)).astype(np.uint16)))
    np.testing.assert_array_equal(read("a.tif")[0], pages)


@pytest.mark.parametrize(
    ("stems", "numbers"),
    [
        (["onset", "apex", "offset"], [0, 1, 2]),
        (["f46_cam1", "f47_cam1", "f100_cam1"], [46, 47, 100]),
        (["0.25", "0.5", "1"], [0, 1, 2]),
    ],
)
def test_a_folder_is_read_in_the_order_of_its_names(stems, numbers):
    for stem, picture in zip(stems, NOISE):
        write_image(Path(f"clip/{stem}.png"), picture[..., ::-1])
    frames, clip = read("clip")
    np.testing.assert_array_equal(frames, NOISE[:3])
    assert list(clip.numbers) == numbers and not opening.is_still(Path("clip"))


def test_a_folder_of_two_series_or_of_clips_is_refused():
    for name in ("colour1", "colour2", "depth1", "depth2"):
        write_image(Path(f"mixed/{name}.png"), SMOOTH)
    with pytest.raises(UnusableSampleError, match="colour1.png and depth1.png"):
        read("mixed")
    Path("stacks").mkdir()
    for name in ("stacks/1.tif", "stacks/2.tif"):
        save(name, NOISE)
    with pytest.raises(UnusableSampleError, match="1.tif is a clip itself"):
        read("stacks")
