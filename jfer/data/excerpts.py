"""A long clip as short ones that slide along it, with only one of them in memory."""

import collections
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jfer.data.media import ArrayClip, Clip, open_clip
from jfer.errors import UnusableSampleError

_LARGEST_BYTES = 4 * 2**30
_MOST_WINDOWS = 1_000_000


class Excerpt(NamedTuple):
    start: float  # in seconds from the first frame
    end: float
    clip: Clip
    total: int  # of excerpts


def _windows(times: np.ndarray, seconds: float, step: float) -> np.ndarray:
    """Each one's first position, and the one after its last. The last ends with the clip."""
    tick = (times[-1] / (len(times) - 1)) if len(times) > 1 else seconds
    last = max(times[-1] + tick - seconds, 0)
    starts = np.append(np.arange(0, last, max(step, tick, last / _MOST_WINDOWS)), last)
    bounds = np.searchsorted(times, np.stack([starts, starts + seconds], 1) - tick / 2)
    bounds[:, 0] = bounds[:, 0].clip(max=len(times) - 1)
    bounds[:, 1] = np.maximum(bounds[:, 1], bounds[:, 0] + 1)
    return bounds[np.unique(bounds[:, 0], return_index=True)[1]]


def excerpts(
    source: Path, seconds: float, step: float, fps: float | None, colour: bool
) -> Iterator[Excerpt]:
    """Each frame is decoded once."""
    with open_clip(source) as clip:
        if (times := np.arange(len(clip)) / fps if fps else clip.seconds) is None:
            raise UnusableSampleError("it has no frame rate; give one with --fps")
        times = times - times[0]
        windows = _windows(times, seconds, step)
        read = clip.colour_frame if colour else clip.frame
        held: collections.deque[np.ndarray] = collections.deque()
        end = 0
        for first, stop in windows.tolist():
            for _ in range(len(held) - max(end - first, 0)):
                held.popleft()
            for position in range(max(end, first), stop):
                held.append(read(position))
                if held[-1].nbytes * (stop - first) > _LARGEST_BYTES:
                    raise UnusableSampleError("a window's frames take over 4 GiB; shorten it")
            end, excerpt = stop, ArrayClip(list(held))
            excerpt.seconds = times[first:stop]
            yield Excerpt(times[first], times[stop - 1], excerpt, len(windows))
