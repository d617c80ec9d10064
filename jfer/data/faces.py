"""From one sample's source to the aligned faces that a method asks for."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8

from jfer.config import FaceSettings
from jfer.data import alignment, haar
from jfer.data.dataset import KeyFrames
from jfer.data.media import Clip, EndedEarlyError, open_clip
from jfer.errors import UnusableSampleError

_BRIGHTEST_BLACK = 24  # video black is 0 or 16, plus compression noise
_FRAMES_SEARCHED = 5


class Span(NamedTuple):
    """Positions in a clip. The onset equals the offset only in a still image."""

    onset: int
    apex: int
    offset: int


class Faces(NamedTuple):
    pixels: UInt8[np.ndarray, "T size size"]
    notes: tuple[str, ...]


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


def _span(clip: Clip, keys: KeyFrames) -> tuple[Span, list[str]]:
    if len(clip) == 1:
        return Span(_first_lit(clip, 0, 0), 0, 0), []
    offset = _annotated(clip, "offset", keys.offset, len(clip) - 1)
    onset = _annotated(clip, "onset", keys.onset, 0)
    if onset >= offset:
        raise UnusableSampleError("the onset is not before the offset")
    onset = _first_lit(clip, onset, offset)

    middle = (onset + offset + 1) // 2
    if keys.apex is None:
        return Span(onset, middle, offset), []
    apex = clip.position(keys.apex)
    if apex is not None and onset < apex <= offset:
        return Span(onset, apex, offset), []
    note = f"the apex, frame {keys.apex}, is not after the onset and within the clip"
    return Span(onset, middle, offset), [f"{note}, so the middle frame is used"]


def _transform(clip: Clip, span: Span, face: FaceSettings) -> alignment.Transform:
    """One for the whole clip: a detector's jitter from frame to frame would drown small motion."""
    if face.detector == "none":
        height, width = clip.frame(span.onset).shape
        return alignment.transform_from_box(0, 0, width, height, face.size)
    for position in np.unique(np.linspace(span.onset, span.offset, _FRAMES_SEARCHED, dtype=int)):
        if (eyes := haar.find_eyes(clip.frame(position))) is not None:
            return alignment.transform_from_eyes(eyes, face.size)
    raise UnusableSampleError("no face was found (for cropped faces, set face.detector=none)")


def _read(
    clip: Clip, keys: KeyFrames, pick: Callable[[Span], Sequence[int]], face: FaceSettings
) -> Faces:
    span, notes = _span(clip, keys)
    positions, shape = pick(span), clip.frame(span.onset).shape
    transform = _transform(clip, span, face)
    faces = {}
    for position in sorted(set(positions)):
        frame = clip.frame(position)
        if frame.shape != shape:
            if face.detector != "none":
                raise UnusableSampleError("its frames differ in size")
            shape = frame.shape  # crops made frame by frame
            transform = alignment.transform_from_box(0, 0, shape[1], shape[0], face.size)
        faces[position] = alignment.cut_face(frame, transform, face.size)
    return Faces(np.stack([faces[position] for position in positions]), tuple(notes))


def read_faces(
    source: Path | np.ndarray,
    keys: KeyFrames,
    pick: Callable[[Span], Sequence[int]],
    face: FaceSettings,
) -> Faces:
    """Decode and align the frames at the positions that `pick` returns, and keep no others."""
    with open_clip(source) as clip:
        try:
            return _read(clip, keys, pick, face)
        except EndedEarlyError as error:
            if not len(clip):
                raise
            pixels, notes = _read(clip, keys, pick, face)
            return Faces(pixels, (*notes, f"{error}, so only the frames before are used"))
