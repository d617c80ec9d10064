"""Cutting one person's face out of a clip's frames.

A quick pass looks at few frames. If the face changes abruptly in it, every frame is surveyed, to
learn where the person is seen. Faces are placed and compared in grey at one size, so the size and
the colour that a method asks for decide nothing.
"""

import bisect
import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from jfer.errors import UnusableSampleError
from jfer.faces import alignment
from jfer.faces.alignment import Eyes, Transform, distance
from jfer.faces.detectors import Detector
from jfer.faces.following import Follower, PersonFollower
from jfer.faces.likeness import SAME_PERSON, Look
from jfer.media.black import LitFrames
from jfer.media.opening import Frame
from jfer.media.pixels import as_grey

SIDE = 128  # pixels of the faces that are placed and compared

_LONGEST_STILL_SECONDS = 1.0
_USUAL_CAMERA, _FASTEST_CAMERA = 30, 200  # frames a second, between which an unknown rate lies
_MOST_KEY_FRAMES = 5  # so few frames of unknown rate may be far apart
_MOVED, _LEFT = 0.1, 1.0  # in eye distances


class Anchor(NamedTuple):
    """The frame that says who the person is, and where their eyes are in it."""

    position: int
    frame: Frame
    eyes: Eyes
    given: bool = False  # by the user, and not by a detector


class Cut(NamedTuple):
    """An aligned face and, if it comes from a quick pass, its transform at `SIDE`."""

    face: Frame
    transform: Transform | None = None


def cut_at_size(frame: Frame, transform: Transform, size: int) -> Frame:
    """The face whose transform at `SIDE` is given."""
    from_size = alignment.transform_from_box(0, 0, SIDE, SIDE, size)
    return alignment.cut_face(frame, alignment.compose(transform, from_size), size)


def _compared(frame: Frame, transform: Transform) -> Cut:
    return Cut(alignment.cut_face(as_grey(frame), transform, SIDE), transform)


def _as_asked(compared: Cut, frame: Frame, size: int) -> Cut:
    if compared.transform is None or (size == SIDE and frame.ndim == 2):
        return compared
    return compared._replace(face=cut_at_size(frame, compared.transform, size))


class _AbruptChangeError(Exception):
    """The quick pass cannot tell whether it still sees the person."""


def _is_unbroken(looks: Iterable[Look]) -> bool:
    return all(later.continues(earlier) for earlier, later in itertools.pairwise(looks))


def _cut_evenly(
    frames: dict[int, Frame], stop: int, end: Transform, step: Transform
) -> dict[int, Cut]:
    """By position, the faces of a head that moves by `step` a frame, to `end` at `stop`."""
    return {
        position: _compared(frame, end - (stop - position) * step)
        for position, frame in frames.items()
    }


class Cutter:
    """Cuts faces out of a clip: whole frames, one place in all frames, or a place that moves.

    Args:
        frames: those from the onset to the offset.
        anchor: where the face is, or None if whole frames are the face.
        seconds: from the onset to the offset, if known.
        follow: the setting `face.follow`.
        detect: finds the face again once it is lost.
    """

    def __init__(
        self,
        frames: LitFrames,
        anchor: Anchor | None,
        seconds: float | None,
        follow: Literal["auto", "always", "never"],
        detect: Detector,
    ) -> None:
        self.frames, self._anchor, self._follow, self._detect = frames, anchor, follow, detect
        self._steps = frames.offset - frames.onset
        self._fps = self._steps / seconds if seconds else None
        # A short clip keeps one transform: any error in following would drown a micro-expression.
        longest = {"auto": _LONGEST_STILL_SECONDS, "always": 0, "never": np.inf}[follow]
        self._moves = (seconds or self._steps / _FASTEST_CAMERA) > longest
        could_be_long = self._steps > _USUAL_CAMERA * _LONGEST_STILL_SECONDS
        self._may_be_long = follow == "auto" and self._fps is None and could_be_long
        self._seen: dict[int, Eyes] | None = None  # by position, once surveyed
        self.notes: list[str] = []

    def _frame(self, position: int, colour: bool = False) -> Frame:
        frame = self.frames(position, colour)
        if self._anchor and frame.shape[:2] != self._anchor.frame.shape:
            raise UnusableSampleError(
                "its frames differ in size (for cropped faces, set face.detector=none)"
            )
        return frame

    @property
    def has_surveyed(self) -> bool:
        """Whether a quick pass has failed."""
        return self._seen is not None

    def _whole(self, positions: Sequence[int], size: int, colour: bool) -> Iterator[Cut]:
        for position in positions:
            frame = self._frame(position, colour)  # crops made frame by frame differ in size
            transform = alignment.transform_from_box(0, 0, frame.shape[1], len(frame), size)
            yield Cut(alignment.cut_face(frame, transform, size))

    def _fixed(
        self, anchor: Anchor, positions: Sequence[int], size: int, colour: bool
    ) -> Iterator[Cut]:
        transform = alignment.transform_from_eyes(anchor.eyes, SIDE)
        first = earlier = Look(_compared(anchor.frame, transform).face)
        earlier_position = anchor.position
        for position in positions:
            frame = self._frame(position, colour)
            cut = _compared(frame, transform)
            if position != anchor.position:
                look = Look(cut.face)
                # Even a slow drift matters in a clip that may be long.
                has_drifted = self._may_be_long and look.likeness(first) < SAME_PERSON
                if has_drifted or not look.resembles(first):
                    raise _AbruptChangeError
                if not look.continues(earlier):  # an expression passes frame by frame, a cut not
                    between = map(self._frame, range(earlier_position + 1, position))
                    looks = (Look(_compared(one, transform).face) for one in between)
                    if not _is_unbroken(itertools.chain([earlier], looks, [look])):
                        raise _AbruptChangeError
                earlier, earlier_position = look, position
            yield _as_asked(cut, frame, size)

    def _followed(
        self, anchor: Anchor, positions: Sequence[int], size: int, colour: bool
    ) -> Iterator[Cut]:
        before = alignment.transform_from_eyes(anchor.eyes, SIDE)
        fps = self._fps or _FASTEST_CAMERA
        follower = Follower(anchor.frame, before, SIDE, self._detect, fps)
        first = earlier = Look(_compared(anchor.frame, before).face)
        start = stop = min(self.frames.onset, positions[0])
        done, last, keeps_all = 0, max(self.frames.offset, positions[-1]), False
        while done < len(positions):
            due = positions[done : bisect.bisect_right(positions, stop)]
            inside = range(start + 1, stop)
            wanted = sorted({*due, *inside}) if keeps_all else due
            held = {position: self._frame(position, colour) for position in wanted}
            seen = held[stop] if stop in held and not colour else self._frame(stop)
            after = follower(seen, stop - start)
            if after is None:
                raise _AbruptChangeError
            step = (after - before) / max(stop - start, 1)
            cuts = _cut_evenly(held | {stop: seen}, stop, after, step)
            later = Look(cuts[stop].face)
            if not later.resembles(first):
                raise _AbruptChangeError
            looks = (Look(cuts[at].face) for at in due if at < stop)
            if not _is_unbroken([earlier, *looks, later]):
                # Quick movement passes frame by frame, and a cut does not. From now on all frames
                # are kept, since each step back restarts a video.
                missing = {at: self._frame(at) for at in inside if at not in cuts}
                cuts, keeps_all = cuts | _cut_evenly(missing, stop, after, step), True
                if not _is_unbroken([earlier, *(Look(cuts[at].face) for at in inside), later]):
                    raise _AbruptChangeError
            yield from (_as_asked(cuts[at], held[at], size) for at in due)
            before, earlier, done = after, later, done + len(due)
            start, stop = stop, min(stop + follower.stride, last)

    def _sightings(self, anchor: Anchor) -> dict[int, Eyes]:
        """The person's eyes in each frame that shows them."""
        fps = self._fps or (_USUAL_CAMERA if self._steps >= _MOST_KEY_FRAMES else 1)
        transform = alignment.transform_from_eyes(anchor.eyes, 1)
        seen = {anchor.position: anchor.eyes}
        earlier = range(self.frames.onset, anchor.position)
        for positions in (earlier, range(anchor.position + 1, self.frames.offset + 1)):
            follower = PersonFollower(anchor.frame, transform, 1, self._detect, fps)
            for position in positions:
                found = follower(self._frame(position), 1)
                if found is not None:
                    seen[position] = alignment.in_frame(found, alignment.EYES - 0.5)
        return dict(sorted(seen.items()))

    def _detected_at(self, given: Anchor) -> Anchor | None:
        """The given place, in the first of a few frames in which a face is detected there."""
        searched = np.linspace(self.frames.onset, self.frames.offset, 5, dtype=int)
        for position in np.unique(searched).tolist():
            frame = self._frame(position)
            if any(distance(given.eyes, eyes) < _LEFT for eyes in self._detect(frame)):
                return given._replace(position=position, frame=frame)
        return None

    def _must_follow(self, anchor: Anchor, seen: dict[int, Eyes]) -> bool:
        """Whether a clip that seemed short must be followed, now that its movement is known."""
        moved = max(distance(anchor.eyes, eyes) for eyes in seen.values())
        if self._may_be_long:
            return moved > _MOVED
        return moved > _LEFT and len(self._detect(anchor.frame)) > 1  # a neighbour may come in

    def _survey(self, anchor: Anchor) -> dict[int, Eyes]:
        """Where to cut each frame that shows the person."""
        count, seen = self._steps + 1, self._sightings(anchor)
        if anchor.given and 2 * len(seen) <= count:  # the person may be hidden at the onset
            detected = self._detected_at(anchor)
            if detected is None and len(seen) == 1:  # with nothing to go by, the user is believed
                return dict.fromkeys(range(self.frames.onset, self.frames.offset + 1), anchor.eyes)
            if detected is not None and detected.position != anchor.position:
                anchor, seen = detected, self._sightings(detected)
        if 2 * len(seen) <= count:
            raise UnusableSampleError(
                f"the face is seen in only {len(seen)} of its {count} frames; in the others it is "
                "hidden, turned away or someone else's"
            )
        if len(seen) < count:
            self.notes.append(
                f"the face could not be followed in {count - len(seen)} of its frames, "
                "so the nearest frames that show it are used"
            )
        jumped = len(seen) < count and any(
            distance(anchor.eyes, eyes) > _LEFT for eyes in seen.values()
        )
        if self._moves or (self._follow == "auto" and (jumped or self._must_follow(anchor, seen))):
            return seen
        return dict.fromkeys(seen, anchor.eyes)

    def _surveyed(
        self, seen: dict[int, Eyes], positions: Sequence[int], size: int, colour: bool
    ) -> Iterator[Cut]:
        shown = list(seen)
        for position in positions:
            # The first frame stands in only for earlier ones, or a clip would meet itself.
            lowest = 0 if position <= shown[0] else 1
            index = bisect.bisect_left(shown, position)
            beside = shown[max(index - 1, lowest) : index + 1]
            nearest = min(beside, key=lambda at: abs(at - position))
            transform = alignment.transform_from_eyes(seen[nearest], size)
            yield Cut(alignment.cut_face(self._frame(nearest, colour), transform, size))

    def __call__[Result](
        self,
        use: Callable[[Iterator[Cut]], Result],
        positions: Sequence[int],
        size: int,
        colour: bool = False,
    ) -> Result:
        """What `use` makes of the faces at rising positions. It may be started a second time."""
        anchor = self._anchor
        if anchor is None:
            return use(self._whole(positions, size, colour))
        if self._seen is None:
            quick_pass = self._followed if self._moves else self._fixed
            if anchor.position == self.frames.onset:
                with contextlib.suppress(_AbruptChangeError):
                    return use(quick_pass(anchor, positions, size, colour))
            self._seen = self._survey(anchor)
        return use(self._surveyed(self._seen, positions, size, colour))
