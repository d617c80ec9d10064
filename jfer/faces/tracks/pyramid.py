"""A frame at halved sizes, from which a large face is cut in a fifth of the usual time."""

import math

import cv2

from jfer.faces import alignment
from jfer.faces.alignment import Transform
from jfer.media.opening import Frame


def best_level(transform: Transform) -> float:
    """How many halvings leave about one pixel of the frame for each of the face."""
    return max(0, math.log2(max(map(math.hypot, *transform[:, :2].tolist(), strict=True))))


class Pyramid:
    """Each size is made when it is first needed.

    Attributes:
        frame: at its full size.
    """

    def __init__(self, frame: Frame) -> None:
        self.frame, self._levels = frame, [frame]

    def cut(self, transform: Transform, size: int, level: int | None = None) -> Frame:
        """The aligned face, from the frame as halved so many times; by default, as suits it."""
        level = round(best_level(transform)) if level is None else level
        while len(self._levels) <= level:
            self._levels.append(cv2.pyrDown(self._levels[-1]))
        return alignment.warp(self._levels[level], transform / 2**level, size)
