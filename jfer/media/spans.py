"""Which frames of a clip a method sees: the key frames, and even steps of time between them.

`start` and `end` select the frames nearest to those times, counted from the first frame. `onset`
and `offset` come first where both are given. A sample is left out, with the cause, if it has times
and no frame rate, or if an end lies outside the clip or in a gap of more than two frames in its
numbering. An apex that is not after the onset and within the clip is replaced by the default, with
a note.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jfer.errors import UnusableSampleError
from jfer.media.annotations import KeyFrames
from jfer.media.black import is_black
from jfer.media.opening import Clip

_WIDEST_GAP = 2  # between a key frame's number and the next frame's, in usual steps


class Span(NamedTuple):
    """Where an expression lies in a clip, as positions of frames counted from 0.

    An `Extractor` is given one to pick its frames from.

    Attributes:
        onset: the first frame.
        apex: the frame at which the expression is strongest.
        offset: the last frame, inclusive. It equals the onset only in a single frame.

    Examples:
        >>> span = Span(onset=2, apex=5, offset=9)
        >>> len(range(span.onset, span.offset + 1))
        8
    """

    onset: int
    apex: int
    offset: int


def _position(clip: Clip, number: int) -> int | None:
    """Where a numbered frame is, or the next one if only a frame or two are missing."""
    position = clip.position(number)
    if position is None or clip.numbers[position] == number:
        return position
    usual_step = np.median(np.diff(clip.numbers))
    return position if clip.numbers[position] - number <= _WIDEST_GAP * usual_step else None


def _numbered(clip: Clip, name: str, number: int) -> int:
    if name == "offset" and number == clip.numbers[-1] + 1:  # counted from one, or exclusive
        return len(clip) - 1
    position = _position(clip, number)
    if position is None:
        gap = " with a gap there" if clip.numbers[0] < number < clip.numbers[-1] else ""
        raise UnusableSampleError(
            f"the {name} is frame {number}, "
            f"but its frames run from {clip.numbers[0]} to {clip.numbers[-1]}{gap}"
        )
    return position


def frame_times(clip: Clip, fps: float | None) -> Float[np.ndarray, " T"] | None:
    """Each frame's seconds from the first: by `fps`, or else by the clip's own timestamps."""
    if fps:
        return (np.asarray(clip.numbers) - clip.numbers[0]) / fps
    return None if clip.seconds is None else clip.seconds[: len(clip)] - clip.seconds[0]


def nearest_frames(times: Float[np.ndarray, " T"], wanted: ArrayLike) -> Int[np.ndarray, "..."]:
    """The positions of the frames that are nearest to some times."""
    positions = np.interp(np.asarray(wanted), times, np.arange(len(times)))
    return np.rint(positions).astype(int)


def shown_seconds(times: Float[np.ndarray, " T"], onset: int, offset: int) -> float:
    """For how long the frames from one position to another are shown, the last one included."""
    if offset == onset:
        return 0.0
    return float(times[offset] - times[onset]) * (offset - onset + 1) / (offset - onset)


def _timed(clip: Clip, name: str, seconds: float, fps: float | None) -> int:
    times = frame_times(clip, fps)
    if times is None:
        raise UnusableSampleError(
            f"its {name} is a time, but it has no frame rate; give one in the column 'fps'"
        )
    step = times[-1] - times[-2]  # for which the last frame is shown
    if not 0 <= seconds <= times[-1] + 1.5 * step:
        raise UnusableSampleError(
            f"its {name} is at {seconds:g} s, but it lasts {times[-1] + step:.2f} s"
        )
    return int(abs(times - seconds).argmin())


def annotated_ends(clip: Clip, keys: KeyFrames, fps: float | None = None) -> tuple[int, int]:
    """The positions of the onset and the offset: by frame number, by time, or the clip's ends."""
    onset, offset = 0, len(clip) - 1
    if len(clip) == 1:
        return onset, offset
    if keys.offset is not None:
        offset = _numbered(clip, "offset", keys.offset)
    elif keys.end is not None:
        offset = _timed(clip, "end", keys.end, fps)
    if keys.onset is not None:
        onset = _numbered(clip, "onset", keys.onset)
    elif keys.start is not None:
        onset = _timed(clip, "start", keys.start, fps)
    ends = (
        (keys.start, keys.end) if keys.onset is keys.offset is None else (keys.onset, keys.offset)
    )
    is_single_frame = ends[0] is not None and ends[0] == ends[1]
    if onset >= offset and not is_single_frame:
        raise UnusableSampleError("the onset is not before the offset")
    return onset, offset


def find_ends(clip: Clip, keys: KeyFrames, fps: float | None = None) -> tuple[int, int]:
    """`annotated_ends`, less any black frames at the start. `fps` is the row's hint."""
    onset, offset = annotated_ends(clip, keys, fps)
    for position in range(onset, offset + 1):
        if not is_black(clip.frame(position)):
            return position, offset
    raise UnusableSampleError("every frame is black")


def annotated_apex(clip: Clip, keys: KeyFrames, onset: int, offset: int) -> int | None:
    """The apex's position, if it is annotated and possible."""
    apex = None if keys.apex is None else _position(clip, keys.apex)
    return apex if apex is not None and onset < apex <= offset else None


def duration(clip: Clip, onset: int, offset: int, fps: float | None) -> float | None:
    """Seconds from onset to offset, if the frame rate is known."""
    if fps:
        return (clip.numbers[offset] - clip.numbers[onset]) / fps
    return None if clip.seconds is None else clip.seconds[offset] - clip.seconds[onset]


def even_steps(
    clip: Clip, onset: int, apex: int | None, offset: int
) -> tuple[Span, Int[np.ndarray, " T"]]:
    """A span on a clock that ticks evenly, and the position of the frame nearest to each tick.

    At a steady frame rate, ticks are positions. With no `apex`, the middle tick stands for it.
    """
    shown, tick = np.arange(len(clip)), (onset + offset + 1) // 2 if apex is None else apex
    if clip.seconds is not None and offset - onset > 1:
        inside = shown[onset : offset + 1].copy()
        seconds = clip.seconds[onset : offset + 1]
        ticks = np.linspace(seconds[0], seconds[-1], len(seconds))
        shown[inside] = np.rint(np.interp(ticks, seconds, inside))
        if apex is not None and apex < offset:
            nearest = round(float(np.interp(clip.seconds[apex], ticks, inside)))
            tick = min(max(nearest, onset + 1), offset - 1)
            shown[:tick], shown[tick:] = shown[:tick].clip(max=apex), shown[tick:].clip(min=apex)
            shown[tick] = apex
        shown[tick] = max(int(shown[tick]), onset + 1)  # or onset and apex would be one frame
    return Span(onset, tick, offset), shown
