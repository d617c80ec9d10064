"""Following one head for as long as it is plainly the same head."""

import array
import collections
import itertools
from collections.abc import Sequence

import cv2
import numpy as np

from jfer.faces import alignment
from jfer.faces.alignment import Transform
from jfer.faces.detectors import Scanner
from jfer.faces.following import SIDE, KeyPicture, register
from jfer.faces.tracks import searching
from jfer.faces.tracks.pyramid import Pyramid
from jfer.faces.tracks.views import Appearance, view_of

_STALE = 0.7  # a median residual of registration, in pixels of the aligned face
_SECONDS_BETWEEN_CHECKS = 0.5
_DRIFTED = 0.3  # eye distances

# At a cut, a face's pixels change by so many times what they did just before, and so much more.
_CUT_TIMES, _CUT_LEVELS, _FRAMES_REMEMBERED = 2.0, 4.0, 3
_CHANGE_SIDE = 24
_TO_CHANGE_SIDE = alignment.transform_from_box(0, 0, SIDE, SIDE, _CHANGE_SIDE)

# Likeness of views.
_CONTINUES = 0.82  # from one moment to the next, where the picture changes smoothly
_SURELY_CONTINUES = 0.92  # across a cut; two different people stay below it
_FAMILIAR, _SOMEONE_ELSE, _NO_HEAD = 0.78, 0.66, 0.55  # to the views so far


class Stretch:
    """Where one head was in an unbroken run of frames.

    Attributes:
        number: counts the stretches of a recording.
        appearance: what the head looks like. None if whole frames are taken as the face.
        positions: the frames in which the head was placed.
        eyes: four coordinates for each of them.
    """

    def __init__(self, number: int, appearance: Appearance | None) -> None:
        self.number, self.appearance = number, appearance
        self.positions, self.eyes = array.array("i"), array.array("f")

    @property
    def span(self) -> range:
        return range(self.positions[0], self.positions[-1] + 1)

    def add(self, position: int, transform: Transform) -> None:
        self.positions.append(position)
        self.eyes.extend(searching.eyes_of(transform).ravel().tolist())

    def shorten(self, count: int) -> None:
        """Keep only so many places."""
        del self.positions[count:], self.eyes[4 * count :]


class HeadFollower:
    """Registers frames to a key picture of the face, which is renewed once it no longer matches.

    Attributes:
        transform: aligns the face in the last frame at `following.SIDE` pixels.
        stretch: where the head has been.
    """

    def __init__(
        self, number: int, position: int, seconds: float, frame: Pyramid, transform: Transform
    ) -> None:
        self._appearance = Appearance(frame, transform)
        self.stretch = Stretch(number, self._appearance)
        self._key = KeyPicture.of(frame.cut(transform, SIDE))
        self._place(position, frame, transform)
        self._checked, self._sure_places, self._has_changed = seconds, 1, False
        self._changes = collections.deque([0.0], _FRAMES_REMEMBERED)

    def _place(self, position: int, frame: Pyramid, transform: Transform) -> None:
        self._frame, self.transform = frame, transform
        self.stretch.add(position, transform)

    def cuts(self, frames: Sequence[Pyramid]) -> list[bool]:
        """For each of the next frames, whether the face changes at a stroke, as at a jump cut."""
        transform = alignment.compose(self.transform, _TO_CHANGE_SIDE)
        faces = (
            alignment.warp(one.frame, transform, _CHANGE_SIDE) for one in (self._frame, *frames)
        )
        are_cuts = []
        for before, after in itertools.pairwise(faces):
            change = cv2.meanStdDev(cv2.subtract(after, before, dtype=cv2.CV_16S))[1].item()
            are_cuts.append(change > _CUT_TIMES * max(self._changes) + _CUT_LEVELS)
            self._changes.append(change)
        return are_cuts

    def follow(self, position: int, frame: Pyramid, *, is_cut: bool = False) -> bool:
        """Move on to a later frame, or stay and return False if the head is not plainly there."""
        transform, residual = register(self._key, frame.cut(self.transform, SIDE), self.transform)
        if is_cut or residual > _STALE:
            likeness = view_of(self._frame, self.transform) @ view_of(frame, transform)
            if likeness < (_SURELY_CONTINUES if is_cut or residual == np.inf else _CONTINUES):
                return False
        if residual > _STALE:
            self._key, self._has_changed = KeyPicture.of(frame.cut(transform, SIDE)), True
        self._place(position, frame, transform)
        return True

    def familiarity(self) -> float:
        """How like its earlier views the head looks now."""
        return self._appearance.likeness(view_of(self._frame, self.transform))

    def give_up(self) -> None:
        """Forget the places since the last one that surely showed this person."""
        self.stretch.shorten(self._sure_places)

    def check(self, seconds: float, scan: Scanner) -> bool:
        """Whether it is still the person: key by key, it could pass over to a hand or a neighbour.

        This also corrects `transform` if it has drifted off the eyes.
        """
        if self._has_changed and seconds < self._checked + _SECONDS_BETWEEN_CHECKS:
            return True
        if self._has_changed:
            self._checked, self._has_changed = seconds, False
            rough = searching.face_near(self._frame, self.transform, scan)
            if rough is not None:
                self._correct_drift(rough)
            view = view_of(self._frame, self.transform)
            likeness = self._appearance.likeness(view)
            if likeness < (_NO_HEAD if rough is None else _SOMEONE_ELSE):
                return False
            if likeness >= _FAMILIAR:
                self._appearance.add(view)
        self._sure_places = len(self.stretch.positions)
        return True

    def _correct_drift(self, rough: alignment.Eyes) -> None:
        eyes = searching.eyes_of(self.transform)
        if alignment.distance(eyes, rough) > _DRIFTED:
            detected = searching.aligned(self._frame.frame, rough)
            if alignment.distance(eyes, searching.eyes_of(detected)) > _DRIFTED:
                self.transform, self._key = detected, KeyPicture.of(self._frame.cut(detected, SIDE))


def placed_eyes(stretch: Stretch) -> np.ndarray:
    """The eyes in every frame of a stretch, of shape (frames, 2, 2)."""
    known = np.reshape(stretch.eyes, (-1, 4))
    columns = [np.interp(stretch.span, stretch.positions, column) for column in known.T]
    return np.stack(columns, axis=1).reshape(-1, 2, 2).astype(np.float32)
