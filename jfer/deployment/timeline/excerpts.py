"""A long clip as short ones that slide along it, with only one of them in memory."""

import collections
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jfer.config import FaceSettings
from jfer.errors import UnusableSampleError
from jfer.faces import cropping
from jfer.faces.likeness import Look
from jfer.faces.reading import Faces, read_faces
from jfer.faces.tracks import Track
from jfer.media.annotations import Hints, KeyFrames
from jfer.media.black import is_black
from jfer.media.opening import ArrayClip, Clip, Frame, open_clip
from jfer.media.spans import Span, frame_times

_LARGEST_BYTES = 4 * 2**30
_MOST_WINDOWS = 1_000_000
_PROBES = 9  # frames of a window in which the face is looked for


class Excerpt(NamedTuple):
    start: float  # in seconds from the first frame
    end: float
    clip: ArrayClip
    total: int  # of excerpts
    positions: range  # of its frames in the whole

    def always_shows(self, track: Track) -> bool:
        """Whether that person is in every frame."""
        return len(track.seen(self.positions.start, self.positions.stop)) == len(self.positions)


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
    """Cut a clip into windows of `seconds`, one every `step`. Each frame is decoded once."""
    with open_clip(source) as clip:
        times = frame_times(clip, fps)
        if times is None:
            raise UnusableSampleError("it has no frame rate; give one with --fps")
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
            yield Excerpt(times[first], times[stop - 1], excerpt, len(windows), range(first, stop))


def _probes(first: int, last: int) -> list[int]:
    return np.linspace(first, last, _PROBES).round().astype(int).tolist()


def _is_mostly_faceless(crops: Sequence[Frame]) -> bool:
    """Small pictures count as crops unseen, so a face in one of them must show what to expect."""
    looks = [Look(crop) for crop in crops]
    if all(look.resembles(looks[0]) for look in looks):
        return False
    faces = (look for crop, look in zip(crops, looks, strict=True) if cropping.is_filled(crop))
    face = next(faces, None)
    absent = [not look.resembles(face) if face else look.is_blank for look in looks]
    return 2 * sum(absent) >= len(looks)


def read_window(
    window: Clip, pick: Callable[[Span], Sequence[int]], face: FaceSettings, colour: bool
) -> Faces:
    """`read_faces` for an excerpt, which nobody has chosen for showing a face.

    Raises:
        UnusableSampleError: also if most frames show no face, whichever frames are picked.
    """
    frames = [window.frame(position) for position in _probes(0, len(window) - 1)]
    if 2 * sum(map(is_black, frames)) > len(frames):
        raise UnusableSampleError("its frames are mostly black")

    def with_probes(span: Span) -> list[int]:
        return [*_probes(span.onset, span.offset), *pick(span)]

    faces = read_faces(window, KeyFrames(), with_probes, face, colour=colour)
    if faces.cropped and face.detector != "none" and _is_mostly_faceless(frames):
        raise UnusableSampleError("no face was found in most of its frames")
    return faces._replace(pixels=faces.pixels[_PROBES:])


def read_tracked(
    excerpt: Excerpt,
    track: Track,
    pick: Callable[[Span], Sequence[int]],
    face: FaceSettings,
    colour: bool,
) -> Faces:
    """`read_faces` for one of the people in an excerpt, from the frames that show that person.

    Raises:
        UnusableSampleError: also if those are no more than half of the frames.
    """
    first, count = excerpt.positions.start, len(excerpt.positions)
    seen = track.seen(first, first + count)
    if 2 * len(seen) <= count:
        raise UnusableSampleError(f"the face is seen in {len(seen)} of its {count} frames")
    read = excerpt.clip.colour_frame if colour else excerpt.clip.frame
    clip = ArrayClip([read(position) for position in (seen - first).tolist()])
    clip.seconds = np.asarray(excerpt.clip.seconds)[seen - first]
    hints = Hints(eyes=tuple(track.eyes_at(seen[0]).ravel().tolist()))
    faces = read_faces(clip, KeyFrames(), pick, face, hints, colour)
    absence = [f"the face is absent from {count - len(seen)} of its frames"] * (len(seen) < count)
    return faces._replace(notes=(*absence, *faces.notes))
