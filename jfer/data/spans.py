"""Which frames of a clip a method sees: the key frames, and even steps of time between them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jfer.data.dataset import KeyFrames
from jfer.data.media import Clip
from jfer.errors import UnusableSampleError

_BRIGHTEST_BLACK = 24  # video black is 0 or 16, plus compression noise
_FASTEST_CAMERA = 200  # frames a second, assumed where the rate is unknown


class Span(NamedTuple):
    """Positions in a clip. The onset equals the offset only in a still image."""

    onset: int
    apex: int
    offset: int


def _first_lit(clip: Clip, start: int, stop: int) -> int:
    for position in range(start, stop + 1):
        if np.percentile(clip.frame(position)[::4, ::4], 99) > _BRIGHTEST_BLACK:
            return position
    raise UnusableSampleError("every frame is black")


def _annotated(clip: Clip, name: str, number: int | None, default: int) -> int:
    if number is None:
        return default
    if name == "offset" and number == clip.numbers[-1] + 1:  # counted from one, or exclusive
        return len(clip) - 1
    if (position := clip.position(number)) is None:
        raise UnusableSampleError(
            f"the {name} is frame {number}, "
            f"but its frames run from {clip.numbers[0]} to {clip.numbers[-1]}"
        )
    return position


def find_ends(clip: Clip, keys: KeyFrames) -> tuple[int, int]:
    """The positions of the onset and the offset."""
    if len(clip) == 1:
        return _first_lit(clip, 0, 0), 0
    offset = _annotated(clip, "offset", keys.offset, len(clip) - 1)
    onset = _annotated(clip, "onset", keys.onset, 0)
    if onset >= offset:
        raise UnusableSampleError("the onset is not before the offset")
    return _first_lit(clip, onset, offset), offset


def annotated_apex(clip: Clip, keys: KeyFrames, onset: int, offset: int) -> int | None:
    """The apex's position, if it is annotated and possible."""
    apex = None if keys.apex is None else clip.position(keys.apex)
    return apex if apex is not None and onset < apex <= offset else None


def duration(clip: Clip, onset: int, offset: int, fps: float | None) -> float:
    """Seconds from onset to offset; the fewest that are likely, if the rate is unknown."""
    if fps is None and clip.seconds is not None:
        return clip.seconds[offset] - clip.seconds[onset]
    return (offset - onset) / (fps or _FASTEST_CAMERA)


def even_steps(
    clip: Clip, onset: int, apex: int | None, offset: int
) -> tuple[Span, Int[np.ndarray, " T"]]:
    """A span on a clock that ticks evenly, and the position of the frame nearest to each tick.

    At a steady frame rate, ticks are positions. With no `apex`, the middle tick stands for it.
    """
    shown, tick = np.arange(len(clip)), (onset + offset + 1) // 2 if apex is None else apex
    if clip.seconds is not None and offset - onset > 1:
        inside, seconds = shown[onset : offset + 1].copy(), clip.seconds[onset : offset + 1]
        ticks = np.linspace(seconds[0], seconds[-1], len(seconds))
        shown[inside] = np.rint(np.interp(ticks, seconds, inside))
        if apex is not None and apex < offset:
            nearest = round(float(np.interp(clip.seconds[apex], ticks, inside)))
            tick = min(max(nearest, onset + 1), offset - 1)
            shown[:tick], shown[tick:] = shown[:tick].clip(max=apex), shown[tick:].clip(min=apex)
            shown[tick] = apex
        shown[tick] = max(int(shown[tick]), onset + 1)  # or onset and apex would be one frame
    return Span(onset, tick, offset), shown
