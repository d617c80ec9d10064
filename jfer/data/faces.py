"""From one sample's source to the aligned faces that a method asks for."""

import bisect
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8

from jfer.config import FaceSettings
from jfer.data import alignment, apex, spans
from jfer.data.alignment import Eyes, Transform
from jfer.data.dataset import Hints, KeyFrames
from jfer.data.detectors import detector
from jfer.data.following import Follower
from jfer.data.media import Clip, EndedEarlyError, Frame, open_clip
from jfer.data.spans import Span
from jfer.errors import UnusableSampleError

LARGEST_FACES_BYTES = 2**30

_FRAMES_SEARCHED = 5
_LONGEST_STILL_SECONDS = 1.0
_SMALLEST_SIDE, _LONGEST_SHAPE = 16, 20  # of a frame in which a face is sought
_RIVAL = 0.5  # another face is worth a note from this share of the chosen one's size


class Faces(NamedTuple):
    pixels: UInt8[np.ndarray, "T size size ..."]
    notes: tuple[str, ...]


class _Anchor(NamedTuple):
    """A frame, and where the eyes are in it."""

    frame: Frame
    eyes: Eyes


def _rivals(faces: Sequence[Eyes]) -> list[str]:
    centres = np.mean(faces, axis=1)
    widths = np.array([np.linalg.norm(right - left) for left, right in faces])
    apart = np.linalg.norm(centres - centres[0], axis=1) > widths[0]
    if not (others := np.sum(apart & (widths >= _RIVAL * widths[0]))):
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


def _locate(
    clip: Clip, onset: int, offset: int, hints: Hints, face: FaceSettings
) -> tuple[_Anchor, list[str]]:
    if hints.eyes or hints.box:
        return _Anchor(frame := clip.frame(onset), _given_eyes(hints, frame)), []
    for position in np.unique(np.linspace(onset, offset, _FRAMES_SEARCHED, dtype=int)):
        frame = clip.frame(position)
        has_room = min(frame.shape) >= max(_SMALLEST_SIDE, max(frame.shape) / _LONGEST_SHAPE)
        if has_room and (faces := detector(face)(frame)):
            return _Anchor(frame, faces[0]), _rivals(faces)
    better = "" if face.yunet_file else "face.detector=yunet finds more; "
    raise UnusableSampleError(
        f"no face was found ({better}for cropped faces, set face.detector=none)"
    )


@dataclasses.dataclass
class _Cutter:
    """Cuts faces out of a clip: whole frames, one place in all frames, or a place that moves."""

    clip: Clip
    onset: int
    offset: int
    anchor: _Anchor | None
    follower: Callable[[Frame, Transform, int], Follower] | None
    lost: int = 0

    def _frame(self, position: int, colour: bool = False) -> Frame:
        frame = self.clip.colour_frame(position) if colour else self.clip.frame(position)
        if self.anchor and frame.shape[:2] != self.anchor.frame.shape:
            raise UnusableSampleError(
                "its frames differ in size (for cropped faces, set face.detector=none)"
            )
        return frame

    def _followed(
        self, follower: Follower, positions: Sequence[int], colour: bool
    ) -> Iterator[tuple[Frame, Transform]]:
        """Between the frames that the follower sees, the head moves evenly."""
        start = stop = min(self.onset, positions[0])
        before, done, last = None, 0, max(self.offset, positions[-1])
        while done < len(positions):
            due = positions[done : bisect.bisect_right(positions, stop)]
            frames = [self._frame(position, colour) for position in due]
            after = follower(self._frame(stop), stop - start)
            self.lost = max(self.lost, follower.lost)
            step = 0 if before is None else (after - before) / (stop - start)
            for position, frame in zip(due, frames, strict=True):
                yield frame, after - (stop - position) * step
            before, done = after, done + len(due)
            start, stop = stop, min(stop + follower.stride, last)

    def _placed(
        self, positions: Sequence[int], size: int, colour: bool
    ) -> Iterator[tuple[Frame, Transform]]:
        frames = (self._frame(position, colour) for position in positions)
        if self.anchor is None:
            for frame in frames:  # crops made frame by frame differ in size
                yield frame, alignment.transform_from_box(0, 0, frame.shape[1], len(frame), size)
            return
        transform = alignment.transform_from_eyes(self.anchor.eyes, size)
        if self.follower is None:
            yield from ((frame, transform) for frame in frames)
        else:
            follower = self.follower(self.anchor.frame, transform, size)
            yield from self._followed(follower, positions, colour)

    def __call__(
        self, positions: Sequence[int], size: int, colour: bool = False
    ) -> Iterator[Frame]:
        """The faces at rising positions."""
        placed = self._placed(positions, size, colour)
        return (alignment.cut_face(frame, transform, size) for frame, transform in placed)


def _apex(cut: _Cutter, keys: KeyFrames, spot: bool) -> tuple[int | None, list[str]]:
    """The apex's position, or None for the middle frame."""
    position = spans.annotated_apex(cut.clip, keys, cut.onset, cut.offset)
    if position is not None or cut.onset == cut.offset:
        return position, []
    impossible = f"the apex, frame {keys.apex}, is not after the onset and within the clip"
    causes = [] if keys.apex is None else [impossible]
    if spot:
        faces = cut(range(cut.onset, cut.offset + 1), apex.SIDE)
        if (index := apex.spot_apex(faces)) is not None:
            return cut.onset + index, [f"{cause}, so it is spotted" for cause in causes]
        causes.append("the face has too little texture to spot its apex")
    return None, [f"{cause}, so the middle frame is used" for cause in causes]


def _read(
    clip: Clip,
    keys: KeyFrames,
    pick: Callable[[Span], Sequence[int]],
    face: FaceSettings,
    hints: Hints,
    colour: bool,
) -> Faces:
    onset, offset = spans.find_ends(clip, keys)
    anchor, notes = (None, []) if hints.cropped else _locate(clip, onset, offset, hints, face)
    # A short clip keeps one transform: any error in following would drown a micro-expression.
    seconds, follower = spans.duration(clip, onset, offset, hints.fps), None
    if seconds > {"auto": _LONGEST_STILL_SECONDS, "always": 0, "never": np.inf}[face.follow]:
        fps = (offset - onset) / seconds
        follower = functools.partial(Follower, detect=detector(face), fps=fps)
    cut = _Cutter(clip, onset, offset, anchor, follower)

    peak, apex_notes = _apex(cut, keys, face.apex == "spot")
    span, shown = spans.even_steps(clip, onset, peak, offset)
    if abs(shown - np.arange(len(shown))).max() > 1:
        notes.append("its frame rate varies, so frames are taken at even steps of time")
    positions, order = np.unique(shown[list(pick(span))], return_inverse=True)
    if len(order) * face.size**2 * (3 if colour else 1) > LARGEST_FACES_BYTES:
        raise UnusableSampleError(
            f"its {len(order):,} faces would take over 1 GiB; give it an onset and an offset"
        )
    pixels = np.stack(list(cut(positions.tolist(), face.size, colour)))[order]
    if cut.lost:
        notes.append(f"the face could not be followed in {cut.lost} of its frames")
    return Faces(pixels, (*clip.notes, *notes, *apex_notes))


def is_cropped(source: Path | np.ndarray | Clip, hints: Hints, face: FaceSettings) -> bool:
    """Whether whole frames are taken as the face. Arrays are, unless a detector is named."""
    placed = hints.eyes or hints.box or face.yunet_file
    assumed = isinstance(source, np.ndarray) and face.detector == "auto" and not placed
    return face.detector == "none" or ((hints.cropped or assumed) and not face.realign)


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
    hints = hints._replace(cropped=is_cropped(source, hints, face))
    with open_clip(source) as clip:
        try:
            return _read(clip, keys, pick, face, hints, colour)
        except EndedEarlyError as error:
            if not len(clip):
                raise
            pixels, notes = _read(clip, keys, pick, face, hints, colour)
            return Faces(pixels, (*notes, f"{error}, so only the frames before are used"))
