"""The conversions that images, videos and arrays share, so that equal pixels give equal frames."""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Real, UInt8

from jfer.errors import UnusableSampleError

MOST_PIXELS = 80_000_000

_WHITES = tuple(2**bits - 1 for bits in (8, 10, 12, 14, 16))
_BACKGROUND = 128

type Frame = UInt8[np.ndarray, "H W ..."]
"""Grey, unless RGB was asked for."""

type Picture = Real[np.ndarray, "H W ..."]
"""Grey, RGB or RGBA, at the depth of its file."""


class Orientation(NamedTuple):
    """The steps, in this order, that turn a stored picture upright."""

    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False

    def apply(self, picture: Picture) -> Picture:
        if self.transpose:
            picture = cv2.transpose(picture)
        if self.flip_x:
            picture = cv2.flip(picture, 1)
        return cv2.flip(picture, 0) if self.flip_y else picture


def too_many_pixels(name: str) -> UnusableSampleError:
    return UnusableSampleError(f"{name} has over {MOST_PIXELS:,} pixels in a frame; scale it down")


def check_size(name: str, width: int, height: int) -> None:
    """Refuse a frame that is over the limit, in the file called `name`."""
    if width * height > MOST_PIXELS:
        raise too_many_pixels(name)


def as_grey(frame: Frame) -> Frame:
    """The one conversion to grey: 0.299 R + 0.587 G + 0.114 B, in OpenCV's integer arithmetic."""
    return cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) if frame.ndim == 3 else frame


def as_colour(frame: Frame) -> Frame:
    """RGB, with no gaps between its rows in memory."""
    if frame.ndim == 2:
        return cv2.cvtColor(frame, cv2.COLOR_GRAY2RGB)
    return np.ascontiguousarray(frame)


def white_level(pictures: Iterable[Picture]) -> float:
    """The value of white in pictures of over 8 bits. Cameras put 10 or 12 bits in 16-bit files."""
    brightest = max(float(np.atleast_3d(picture)[..., :3].max()) for picture in pictures)
    if brightest < 2:  # floats from 0 to 1, which filters make overshoot
        return 1
    return next((white for white in _WHITES if brightest <= white), brightest)


def as_eight_bits(picture: Picture, white: float) -> Frame:
    """Scale 0..`white` to 0..255. An alpha channel has the whole range of 16 bits."""
    has_alpha = picture.shape[2:] == (4,)
    whites = np.array([white, white, white, 2**16 - 1] if has_alpha else white, np.float32)
    return np.rint(np.clip(picture / whites, 0, 1) * 255).astype(np.uint8)


def without_alpha(frame: Frame) -> Frame:
    """Lay RGBA over mid-grey. What lies under transparent pixels would look like texture."""
    if frame.shape[2:] != (4,):
        return frame
    colour, alpha = cv2.cvtColor(frame, cv2.COLOR_RGBA2RGB), cv2.extractChannel(frame, 3)
    if alpha.min() == 255:
        return colour
    weights = alpha.astype(np.float32) / 255
    return cv2.blendLinear(colour, np.full_like(colour, _BACKGROUND), weights, 1 - weights)
