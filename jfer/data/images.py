"""One image file as upright pixels."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Real
from PIL import Image, ImageOps

from jfer.data.files import printable
from jfer.errors import UnusableSampleError

MOST_PIXELS = 80_000_000

# Pillow would hand some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP", "GIF", "JPEG2000", "AVIF")
_BACKGROUND = 128


def too_many_pixels(file: Path) -> UnusableSampleError:
    return UnusableSampleError(
        f"{printable(file.name)} has over {MOST_PIXELS:,} pixels in a frame; scale it down"
    )


@contextlib.contextmanager
def _opened(file: Path) -> Iterator[Image.Image]:
    with file.open("rb") as stream:
        try:
            with Image.open(stream, formats=_FORMATS) as image:
                if image.width * image.height > MOST_PIXELS:
                    raise too_many_pixels(file)
                yield image
        except Image.DecompressionBombError as error:
            raise too_many_pixels(file) from error
        except (OSError, SyntaxError, ValueError, EOFError) as error:
            raise UnusableSampleError(
                f"{printable(file.name)} cannot be read as an image: it is damaged, cut short, "
                "or in a format that must be converted to JPEG or PNG"
            ) from error


def image_size(file: Path) -> tuple[int, int]:
    """Width and height as stored. Only the header is read."""
    with _opened(file) as image:
        return image.size


def read_image(file: Path, colour: bool = False) -> Real[np.ndarray, "H W ..."]:
    """Grey or RGB uint8; for a grey image of more than eight bits, the values as stored."""
    mode = "RGB" if colour else "L"
    with _opened(file) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith(("I", "F")):
            return np.nan_to_num(np.asarray(image, np.float32))
        if not image.has_transparency_data:
            return np.asarray(image.convert(mode))
        # What lies under transparent pixels is arbitrary, and would look like texture.
        background = Image.new("L", image.size, _BACKGROUND).convert(mode)
        rgba = image.convert("RGBA")
        return np.asarray(Image.composite(rgba.convert(mode), background, rgba.getchannel("A")))
