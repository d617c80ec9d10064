"""One image file as upright pixels: a still, or the pages of a TIFF stack.

- JPEG, PNG, HEIC, BMP, TIFF, WebP, AVIF, GIF, JPEG 2000, PGM and PPM are read, and turned upright
  by their EXIF data. Previews, depth maps and second views are ignored.
- An animated GIF, PNG, WebP or AVIF is a video, with its own frame times.
- A TIFF stack is a clip with no frame rate. Masks, thumbnails and pages of at most half the largest
  page's area are not frames. An ImageJ stack with channels as pages is refused.
- 16-bit pixels are scaled from 8, 10, 12, 14 or 16 bits: the fewest that hold the clip's first,
  middle and last frames.
- Transparency is shown as mid-grey. Grey is 0.299 R + 0.587 G + 0.114 B.
"""

import contextlib
import ctypes
import functools
import itertools
import logging
import re
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image
lazy import av
lazy import pillow_heif

from jfer.errors import UnusableSampleError
from jfer.media import pixels
from jfer.media.clips import check_length
from jfer.media.files import printable
from jfer.media.pixels import Frame, Orientation, Picture

# Pillow would hand some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP", "GIF", "JPEG2000", "AVIF")
_ANIMATED_FORMATS = ("PNG", "WEBP", "GIF", "AVIF")
_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|BM|P[1-6f]\s|II[*+]\0|MM\0[*+]|RIFF....WEBP|GIF8|\xff\x4f\xff\x51"
    rb"|....jP  |....ftyp(?:avi[fs]|hei[cxms]|mif1)",
    re.DOTALL,
)
_DAMAGE = (
    *(OSError, SyntaxError, ValueError, EOFError, RuntimeError, TypeError, LookupError),
    *(ArithmeticError, struct.error),
)
_EXIF_ORIENTATIONS = frozendict(
    {
        2: Orientation(flip_x=True),
        3: Orientation(flip_x=True, flip_y=True),
        4: Orientation(flip_y=True),
        5: Orientation(transpose=True),
        6: Orientation(transpose=True, flip_x=True),
        7: Orientation(transpose=True, flip_x=True, flip_y=True),
        8: Orientation(transpose=True, flip_y=True),
    }
)
_THUMBNAIL_OR_MASK = 0b101  # bits of a TIFF page's NewSubfileType
_LARGEST_THUMBNAIL = 0.5  # as a share of the largest page's area


@functools.cache
def _quieten_pillow() -> None:
    """It reports odd tags, which do no harm, and damage, which jfer lists with the sample."""
    plugins = r"PIL\.(Tiff|Jpeg|Png)ImagePlugin"
    warnings.filterwarnings("ignore", category=UserWarning, module=plugins)
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
    logging.getLogger("PIL.TiffImagePlugin").addHandler(logging.NullHandler())
    with contextlib.suppress(AttributeError, OSError):  # some builds hide libtiff's functions
        ctypes.CDLL(Image.core.__file__).TIFFSetErrorHandler(None)


def unreadable(file: Path) -> UnusableSampleError:
    return UnusableSampleError(
        f"{printable(file.name)} cannot be read as an image: it is damaged, cut short, "
        "or in a format that must be converted to JPEG or PNG"
    )


@contextlib.contextmanager
def _explained(file: Path) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError as error:
        raise pixels.too_many_pixels(printable(file.name)) from error
    except _DAMAGE as error:
        raise unreadable(file) from error


def starts_as_image(stream: BinaryIO) -> bool:
    """Whether a file's first bytes are those of an image format, whatever its suffix."""
    return _SIGNATURE.match(stream.read(16)) is not None


def _open(stream: BinaryIO) -> Any:
    _quieten_pillow()
    try:
        return Image.open(stream, formats=_FORMATS)
    except Image.UnidentifiedImageError:
        stream.seek(0)
        return pillow_heif.HeifImageFile(stream)  # registering it would change Pillow for everyone


def _orientation(image: Image.Image) -> Orientation:
    """Only this tag is read. `exif_transpose` rewrites all tags, and fails on odd ones."""
    if image.format == "TIFF":  # Pillow turns these as it loads them
        return Orientation()
    try:
        exif = Image.Image.getexif(image)  # the method of PNG files would decode them again
        value = exif.get(ExifTags.Base.Orientation, 1)
        if isinstance(value, bytes | tuple):
            value = value[0]
        return _EXIF_ORIENTATIONS.get(int(value), Orientation())
    except _DAMAGE:
        return Orientation()


def _has_deep_colour(image: Any) -> bool:
    """Whether the file has 16 bits for each colour, of which Pillow would keep the upper 8."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "TIFF":
        return image.tag_v2.get(ExifTags.Base.BitsPerSample, (1,))[0] == 16
    if image.format == "PPM":
        return image.tile[0].codec_name == "ppm" and image.tile[0].args[-1] > 255
    return image.format == "PNG" and ";16" in image.tile[0].args


def _other_byte(raw_mode: str) -> str:
    """Pillow's name for the opposite byte order, with which it keeps the lower 8 bits."""
    return raw_mode[:-1] + ("L" if raw_mode.endswith("B") else "B")


class ImageFile:
    """An open image file, of which only the headers have been read.

    Attributes:
        pages: the pages that are frames. Only a TIFF stack has more than one. The previews and
            depth maps in a phone's JPEG or HEIC file are not frames.
        cut_short: whether a stack's list of pages breaks off.
    """

    def __init__(self, file: Path, stream: BinaryIO) -> None:
        self.file, self._stream, self.cut_short = file, stream, False
        with _explained(file):
            self._image = _open(stream)
            pixels.check_size(printable(file.name), *self._image.size)
            is_stack = self._image.format == "TIFF" and self._image.is_animated
            self.pages = self._full_pages() if is_stack else [self._image.tell()]

    @property
    def is_animation(self) -> bool:
        """Whether it is an animated GIF, PNG, WebP or AVIF file, which is read as a video."""
        with _explained(self.file):
            return self._image.format in _ANIMATED_FORMATS and self._image.is_animated

    def _full_pages(self) -> list[int]:
        """A TIFF file's pages, without thumbnails, masks and the levels of a pyramid."""
        image, areas = self._image, {}
        description = str(image.tag_v2.get(ExifTags.Base.ImageDescription))
        if re.search(r"^ImageJ=.*\nchannels=(?!1\n)", description, re.DOTALL):
            raise UnusableSampleError(
                f"{printable(self.file.name)} holds its channels as pages; save it as RGB or grey"
            )
        for page in itertools.count():
            check_length(page)
            try:
                image.seek(page)
            except _DAMAGE as error:
                self.cut_short = not isinstance(error, EOFError)
                self._image = _open(self._stream)  # a failed seek leaves it between two pages
                break
            pixels.check_size(printable(self.file.name), *image.size)
            if not image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & _THUMBNAIL_OR_MASK:
                areas[page] = image.width * image.height
        least = _LARGEST_THUMBNAIL * max(areas.values(), default=0)
        return [page for page, area in areas.items() if area > least] or [0]

    @functools.cached_property
    def _second_image(self) -> Any:
        return _open(self._stream)

    def _deep_tiff(self, page: int) -> Picture:
        lower = self._second_image
        lower.seek(page)
        lower.tile = [
            tile._replace(args=(_other_byte(tile.args[0]), *tile.args[1:])) for tile in lower.tile
        ]
        upper_bits, lower_bits = np.asarray(self._image, np.uint16), np.asarray(lower)
        return upper_bits << 8 | lower_bits

    def _deep_png_or_ppm(self) -> Picture:
        decoder: Any = av.CodecContext.create(self._image.format.lower(), "r")
        decoder.thread_count = 1
        try:
            frames = decoder.decode(av.Packet(self.file.read_bytes())) + decoder.decode(None)
        except av.FFmpegError as error:
            raise unreadable(self.file) from error
        if frames[0].format.name == "ya16be":  # grey and alpha, which Pillow calls RGBA
            plane, (width, height) = frames[0].planes[0], self._image.size
            rows = np.frombuffer(plane, ">u2").reshape(height, -1, 2)
            return rows[:, :width, [0, 0, 0, 1]].astype(np.uint16)
        return frames[0].to_ndarray()

    def read(self, page: int) -> Picture:
        """Decode one of `pages`, upright."""
        image = self._image
        with _explained(self.file):
            if image.tell() != page:
                image.seek(page)
            if (image.tile or image.format == "TIFF") and _has_deep_colour(image):
                if image.format == "TIFF":
                    return self._deep_tiff(page)
                picture = self._deep_png_or_ppm()
                return _orientation(image).apply(picture)
            if image.mode.startswith(("I", "F")):
                picture = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
            else:
                mode = "L" if image.mode in ("1", "L") else "RGB"
                mode = "RGBA" if image.has_transparency_data else mode
                picture = np.asarray(image if image.mode == mode else image.convert(mode))
            return _orientation(image).apply(picture)


def read_image(file: Path, colour: bool = False) -> Frame:
    """A still, or the first page of a stack, in 8 bits: grey, or RGB if `colour`."""
    with file.open("rb") as stream:
        image = ImageFile(file, stream)
        picture = image.read(image.pages[0])
    if picture.dtype != np.uint8:
        picture = pixels.as_eight_bits(picture, pixels.white_level([picture]))
    return (pixels.as_colour if colour else pixels.as_grey)(pixels.without_alpha(picture))
