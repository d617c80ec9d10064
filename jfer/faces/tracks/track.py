"""Where each person's face is, frame by frame."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jfer.faces.alignment import EYES, Eyes


class Track(NamedTuple):
    """One person's face.

    Attributes:
        positions: the frames that show it, in rising order.
        eyes: its eyes in each of them, in pixels of the frame.
        stretches: the numbers of the unbroken stretches that were joined to make the track.
    """

    positions: Int[np.ndarray, " N"]
    eyes: Float[np.ndarray, "N 2 2"]
    stretches: tuple[int, ...] = ()

    def seen(self, first: int, stop: int) -> Int[np.ndarray, " M"]:
        """The positions in `range(first, stop)` that show the face."""
        start, end = np.searchsorted(self.positions, [first, stop])
        return self.positions[start:end]

    def eyes_at(self, position: int) -> Eyes:
        """The eyes in the nearest frame that shows the face."""
        after = int(np.searchsorted(self.positions, position))
        beside = range(max(after - 1, 0), min(after + 1, len(self.positions)))
        nearest = min(beside, key=lambda index: abs(self.positions[index] - position))
        return self.eyes[nearest].astype(float)

    def box_at(self, position: int) -> tuple[float, float, float, float]:
        """Left, top, width and height, as a manifest's `box` gives a face."""
        eyes = self.eyes_at(position)
        side = float(np.linalg.norm(eyes[1] - eyes[0]) / (EYES[1, 0] - EYES[0, 0]))
        left, top = eyes.mean(0) + 0.5 - EYES.mean(0) * side
        return float(left), float(top), side, side


class Tracks(NamedTuple):
    """All the faces of a recording.

    Attributes:
        seconds: each frame's time from the first.
        people: a track per person, in order of first appearance and then from left to right.
        cropped: whether whole frames were taken as the face.
        notes: what is wrong with the file, though it could be used.
    """

    seconds: Float[np.ndarray, " T"]
    people: tuple[Track, ...]
    cropped: bool = False
    notes: tuple[str, ...] = ()
