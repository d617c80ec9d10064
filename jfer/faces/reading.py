"""From one sample's source to the aligned faces that a method asks for."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, UInt8

from jfer.config import FaceSettings
from jfer.errors import UnusableSampleError
from jfer.faces import alignment, apex, cropping
from jfer.faces.alignment import Eyes
from jfer.faces.cutting import Anchor, Cut, Cutter
from jfer.faces.detectors import detector, no_face_error
from jfer.media import spans
from jfer.media.annotations import Hints, KeyFrames
from jfer.media.black import LitFrames
from jfer.media.opening import Clip, EndedEarlyError, Frame, open_clip
from jfer.media.spans import Span

LARGEST_FACES_BYTES = 2**30

_FRAMES_SEARCHED = 5
_RIVAL = 0.5  # another face is worth a note from this share of the chosen one's size


class Faces(NamedTuple):
    """A sample's aligned faces, what to say of them, and whether its frames were taken as crops."""

    pixels: UInt8[np.ndarray, "T size size ..."]
    notes: tuple[str, ...]
    cropped: bool = False


def _rivals(faces: Sequence[Eyes]) -> list[str]:
    """A note if a face other than the first, and of a similar size, is in the picture."""
    centres = np.mean(faces, axis=1)
    widths = np.array([np.linalg.norm(right - left) for left, right in faces])
    apart = np.linalg.norm(centres - centres[0], axis=1) > widths[0]
    others = np.sum(apart & (widths >= _RIVAL * widths[0]))
    if not others:
        return []
    x, y = centres[0]
    return [f"it shows {others + 1} faces, and the largest, at x={x:.0f} y={y:.0f}, is used"]


def _given_eyes(hints: Hints, frame: Frame) -> Eyes:
    if hints.eyes:
        eyes = np.reshape(hints.eyes, (2, 2))
        eyes = eyes[np.argsort(eyes[:, 0])]
    else:
        left, top, width, height = hints.box
        centre = np.array([left + width / 2, top + height / 2])
        eyes = centre + (alignment.EYES - 0.5) * (width + height) / 2 - 0.5
    if not ((eyes.mean(0) >= 0) & (eyes.mean(0) < frame.shape[::-1])).all():
        raise UnusableSampleError("the face's given place is outside the picture")
    return eyes


def _is_marked_cropped(hints: Hints, face: FaceSettings) -> bool:
    return face.detector == "none" or (hints.cropped and not face.realign)


def _find_anchor(
    frames: LitFrames, hints: Hints, face: FaceSettings
) -> tuple[Anchor | None, list[str]]:
    """Where the face is, or None if whole frames are the face; and notes."""
    if _is_marked_cropped(hints, face):
        return None, []
    if hints.eyes or hints.box:
        frame = frames(frames.onset)
        return Anchor(frames.onset, frame, _given_eyes(hints, frame), given=True), []
    searched = np.linspace(frames.onset, frames.offset, _FRAMES_SEARCHED, dtype=int)
    for position in np.unique(searched).tolist():
        frame = frames(position)
        faces = cropping.faces_to_align(frame, face)
        if faces is None:
            return None, []
        if faces:
            return Anchor(position, frame, faces[0]), _rivals(faces)
    raise no_face_error(face)


def _spot_apex(cuts: Iterator[Cut]) -> int | None:
    return apex.spot_apex(cut.face for cut in cuts)


def _apex(clip: Clip, cut: Cutter, keys: KeyFrames, spot: bool) -> tuple[int | None, list[str]]:
    """The apex's position, or None for the middle frame."""
    onset, offset = cut.frames.onset, cut.frames.offset
    position = spans.annotated_apex(clip, keys, onset, offset)
    if position is not None or onset == offset:
        return position, []
    impossible = f"the apex, frame {keys.apex}, is not after the onset and within the clip"
    causes = [] if keys.apex is None else [impossible]
    if spot:
        index = cut(_spot_apex, range(onset, offset + 1), apex.SIDE)
        if index is not None:
            return onset + index, [f"{cause}, so it is spotted" for cause in causes]
        causes.append("the face has too little texture to spot its apex")
    return None, [f"{cause}, so the middle frame is used" for cause in causes]


class Located(NamedTuple):
    """A clip in which the face and the key frames have been found.

    Attributes:
        cut: cuts the face out of its frames.
        span: its key frames, on a clock that ticks evenly.
        shown: the position of the frame at each tick.
        cropped: whether its frames are taken as faces that are cropped already.
        notes: gives what there is to say of the clip so far.
    """

    cut: Cutter
    span: Span
    shown: Int[np.ndarray, " T"]
    cropped: bool
    notes: Callable[[], tuple[str, ...]]


def locate(clip: Clip, keys: KeyFrames, face: FaceSettings, hints: Hints) -> Located:
    """The part of `read_faces` that is the same for every method."""
    onset, offset = spans.find_ends(clip, keys, hints.fps)
    frames = LitFrames(clip, spans.annotated_ends(clip, keys, hints.fps)[0], onset, offset)
    anchor, notes = _find_anchor(frames, hints, face)
    seconds = spans.duration(clip, onset, offset, hints.fps)
    cut = Cutter(frames, anchor, seconds, face.follow, detector(face))

    peak, apex_notes = _apex(clip, cut, keys, face.apex == "spot")
    span, shown = spans.even_steps(clip, onset, peak, offset)
    if abs(shown - np.arange(len(shown))).max() > 1:
        notes.append("its frame rate varies, so frames are taken at even steps of time")

    def all_notes() -> tuple[str, ...]:
        return (*clip.notes, *frames.notes, *notes, *cut.notes, *apex_notes)

    return Located(cut, span, shown, anchor is None, all_notes)


def check_room(count: int, size: int, colour: bool) -> None:
    """Refuse a sample whose faces are over the limit."""
    if count * size**2 * (3 if colour else 1) > LARGEST_FACES_BYTES:
        raise UnusableSampleError(
            f"its {count:,} faces would take over 1 GiB; give it an onset and an offset"
        )


def _read(
    clip: Clip,
    keys: KeyFrames,
    pick: Callable[[Span], Sequence[int]],
    face: FaceSettings,
    hints: Hints,
    colour: bool,
) -> Faces:
    located = locate(clip, keys, face, hints)
    positions, order = np.unique(located.shown[list(pick(located.span))], return_inverse=True)
    check_room(len(order), face.size, colour)
    cuts = located.cut(list, positions.tolist(), face.size, colour)
    return Faces(np.stack([cuts[at].face for at in order]), located.notes(), located.cropped)


def read_faces(
    source: Path | np.ndarray | Clip,
    keys: KeyFrames,
    pick: Callable[[Span], Sequence[int]],
    face: FaceSettings,
    hints: Hints = Hints(),
    colour: bool = False,
) -> Faces:
    """Decode and align the frames at the positions that `pick` returns, and keep no others.

    `face` must have been through `detectors.prepare` if it asks for YuNet.
    """
    with open_clip(source) as clip:
        try:
            return _read(clip, keys, pick, face, hints, colour)
        except EndedEarlyError as error:
            if not len(clip):
                raise
            faces = _read(clip, keys, pick, face, hints, colour)
            note = f"{error}, so only the frames before are used"
            return faces._replace(notes=(*faces.notes, note))
