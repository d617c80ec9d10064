"""A clip is frames by position, read on demand, whatever holds them."""

import abc
import bisect
from collections.abc import Sequence

import joblib
import numpy as np
from jaxtyping import Float

from jfer.errors import UnusableSampleError
from jfer.media import pixels
from jfer.media.pixels import Frame, Picture

MOST_FRAMES = 1_000_000
_MOST_THREADS = 6  # each holds a few frames


class EndedEarlyError(UnusableSampleError):
    """A video had fewer frames than it announced. Its clip now knows the true number."""


def check_length(frames: int) -> None:
    """Refuse a clip that is over the limit."""
    if frames > MOST_FRAMES:
        raise UnusableSampleError(f"it has over {MOST_FRAMES:,} frames; cut it into clips")


class Clip(abc.ABC):
    """Frames by position. They are cheapest to read in order.

    Attributes:
        numbers: for each position, the number that annotations use.
        seconds: for each position, its time, where the source has times.
        notes: what is wrong with the source, though it can be used. Decoding may add to them.
        threads: how many decode a video. It is one, since clips are mostly decoded side by side.
    """

    numbers: Sequence[int]
    seconds: Float[np.ndarray, " T"] | None = None
    notes: tuple[str, ...] = ()
    threads = 1

    def __len__(self) -> int:
        return len(self.numbers)

    def use_cores(self, clips: int = 1) -> None:
        """Before the first frame, take a share of all cores, with so many clips being decoded.

        Only the concealment of damaged frames depends on the number of threads.
        """
        self.threads = min(max(joblib.cpu_count() // clips, 1), _MOST_THREADS)

    @abc.abstractmethod
    def frame(self, position: int) -> Frame:
        """The frame in grey. It may be shared, so do not write to it."""

    @abc.abstractmethod
    def colour_frame(self, position: int) -> Frame:
        """The frame in RGB. It may be shared, so do not write to it."""

    def luma_frame(self, position: int) -> Frame:
        """The frame's brightness by the quickest way, in a range that may not be 0 to 255."""
        return self.frame(position)

    def check_headers(self) -> None:  # noqa: B027
        """Raise for what is wrong and can be seen without decoding."""

    def position(self, number: int) -> int | None:
        """Where the frame `number` is, or after a gap the next one; None outside the clip."""
        if not self.numbers[0] <= number <= self.numbers[-1]:
            return None
        return bisect.bisect_left(self.numbers, number)


class _ConvertingClip(Clip):
    """A clip whose frames are read as they are stored, and then made grey or RGB."""

    @abc.abstractmethod
    def _read(self, position: int) -> Frame:
        """The frame in 8 bits, grey or RGB."""

    def frame(self, position: int) -> Frame:
        return pixels.as_grey(self._read(position))

    def colour_frame(self, position: int) -> Frame:
        return pixels.as_colour(self._read(position))


class ArrayClip(_ConvertingClip):
    """Frames in memory, grey or RGB, with values from 0 to 255."""

    def __init__(self, frames: np.ndarray | Sequence[Frame]) -> None:
        self._frames, self.numbers = frames, range(len(frames))

    def _read(self, position: int) -> Frame:
        frame = self._frames[position]
        return frame if frame.dtype == np.uint8 else np.rint(frame).astype(np.uint8)


class DecodedClip(_ConvertingClip):
    """Frames from files, whose pictures all become 8 bits, opaque and grey in the same way."""

    _last: tuple[int, Frame] | None = None
    _white: float | None = None

    @abc.abstractmethod
    def _picture(self, position: int) -> Picture:
        """Decode one upright picture."""

    def _white_level(self, position: int, picture: Picture) -> float:
        """One scale serves all frames of a clip. `picture` is the one at `position`."""
        if self._white is None:
            probes = sorted({0, len(self) // 2, len(self) - 1})
            self._white = pixels.white_level(
                picture if probe == position else self._picture(probe) for probe in probes
            )
        return self._white

    def _read(self, position: int) -> Frame:
        if self._last is None or self._last[0] != position:
            picture = self._picture(position)
            if picture.dtype != np.uint8:
                picture = pixels.as_eight_bits(picture, self._white_level(position, picture))
            self._last = position, pixels.without_alpha(picture)
        return self._last[1]

    def _end_at(self, length: int) -> EndedEarlyError:
        """Shorten the clip, and return the error that says so."""
        self.numbers = range(length)
        if self.seconds is not None:
            self.seconds = self.seconds[:length]
        return EndedEarlyError(f"the video cannot be decoded from frame {length} on")
