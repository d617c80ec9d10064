"""Following a moving head through a long clip.

A few frames a second are registered to a key picture of the face, which is renewed only when it no
longer matches. So a still head keeps a still transform, which detecting anew would not give.

Points from the brows to the nose are tracked ten times a second, or four while the head is still,
and the frames between are placed by interpolation.

Frame folders and arrays have no rate unless `fps` gives one. Of these, a clip of up to 31 frames
keeps one transform, one of over 201 is followed, and one in between is followed if the head visibly
moves. A short clip is also followed if the person moves away and a neighbour could take their
place.
"""

from typing import NamedTuple

import cv2
import numpy as np

from jfer.faces import alignment, motion
from jfer.faces.alignment import Transform
from jfer.faces.detectors import Detector
from jfer.faces.likeness import SAME_PERSON, Look, is_same_head
from jfer.media.opening import Frame

SIDE = 96  # of the pictures that are compared
_MOST_POINTS, _FEWEST_POINTS = 48, 6
_STALE, _SURE, _LOST = 0.7, 0.8, 3.0  # median residuals, in pixels of those pictures
_SECONDS_MOVING, _SECONDS_STILL = 0.1, 0.25  # between the frames that are registered
_STILL = 3.0  # pixels a second
_LONGEST_STRIDE = 25  # frames, since those in between are held in memory
_FRAMES_BETWEEN_SEARCHES = 5  # while the face is lost
_FRAMES_BETWEEN_CHECKS = 100  # for drift, once the first key picture has been replaced
_DRIFTED, _SOMEONE_ELSE = 0.35, 1.5  # in eye distances
_SLOWEST_VIDEO = 10  # frames a second; below it, a face may change much from one to the next

_RIGID = np.zeros((SIDE, SIDE), bool)  # brows to nose: speech moves the mouth and the jaw
_RIGID[round(0.12 * SIDE) : round(0.62 * SIDE), round(0.15 * SIDE) : round(0.85 * SIDE)] = True
_HEAD = alignment.transform_from_box(-0.25 * SIDE, -0.3 * SIDE, 1.5 * SIDE, 1.5 * SIDE, SIDE)


def _contrast(face: Frame) -> float:
    """The standard deviation, in a tenth of NumPy's time."""
    return cv2.meanStdDev(face)[1].item()


class KeyPicture(NamedTuple):
    """An aligned picture of the face, and the points of it that are tracked."""

    face: Frame
    points: motion.Points

    @classmethod
    def of(cls, face: Frame) -> KeyPicture:
        return cls(face, motion.corners(face, _RIGID, _MOST_POINTS))


def register(key: KeyPicture, face: Frame, guess: Transform) -> tuple[Transform, float]:
    """The transform that matches the key, given the `face` that a `guess` at it aligns.

    Its residual comes second, and is infinite if none matches.
    """
    if len(key.points) < _FEWEST_POINTS:
        return guess, np.inf
    found = motion.moved(key.face, face, key.points)
    turn, shift = motion.head_motion(key.points, found)
    residual = motion.median(abs(turn * key.points + shift - found))
    if not (
        residual < _LOST and abs(turn - 1) < 0.25 and _contrast(face) > _contrast(key.face) / 4
    ):
        return guess, np.inf
    return alignment.compose(guess, alignment.similarity(turn, shift)), residual


def _face(frame: Frame, transform: Transform) -> Frame:
    return alignment.cut_face(frame, transform, SIDE)


def _look(frame: Frame, transform: Transform) -> Look:
    return Look(_face(frame, transform))


def _head(frame: Frame, transform: Transform) -> Frame:
    return alignment.cut_face(frame, alignment.compose(transform, _HEAD), SIDE)


class Follower:
    """Call it with a frame and the number of frames since the last, for that frame's transform.

    It follows whatever is at `transform` in `frame`, and gives None where it loses that.

    Attributes:
        stride: in how many frames it should be called next.
    """

    def __init__(
        self, frame: Frame, transform: Transform, size: int, detect: Detector, fps: float
    ) -> None:
        self._detect, self._fps, self.stride = detect, fps, 1
        self._from_output = alignment.transform_from_box(0, 0, SIDE, SIDE, size)
        to_output = alignment.transform_from_box(0, 0, size, size, SIDE)
        self._transform = alignment.compose(transform, to_output)
        self._key = KeyPicture.of(_face(frame, self._transform))
        self._unchecked, self._may_drift = 0, False

    def _eyes(self) -> alignment.Eyes:
        return alignment.in_frame(self._transform, alignment.EYES * SIDE - 0.5)

    def _distance(self, other: alignment.Eyes) -> float:
        return alignment.distance(self._eyes(), other)

    def _see(self, frame: Frame, transform: Transform, renew_key: bool) -> None:
        self._transform = transform
        if renew_key:
            self._key, self._may_drift = KeyPicture.of(_face(frame, transform)), True

    def _follow(self, frame: Frame) -> bool:
        transform, residual = register(self._key, _face(frame, self._transform), self._transform)
        if residual < _LOST:
            self._see(frame, transform, renew_key=residual > _STALE)
        return residual < _LOST

    def _correct_drift(self, frame: Frame) -> None:
        self._unchecked = 0
        faces = self._detect(frame)
        if not faces:
            return
        nearest = min(faces, key=self._distance)
        if _DRIFTED < self._distance(nearest) < _SOMEONE_ELSE:
            self._see(frame, alignment.transform_from_eyes(nearest, SIDE), renew_key=True)
        self._may_drift = False

    def __call__(self, frame: Frame, elapsed: int) -> Transform | None:
        before = self._eyes()
        self._unchecked += elapsed
        if not self._follow(frame):
            return None
        moved = abs(self._eyes() - before).max() / np.hypot(*self._transform[:, 0])
        pause = _SECONDS_STILL if moved < _STILL * elapsed / self._fps else _SECONDS_MOVING
        self.stride = min(max(1, round(pause * self._fps)), _LONGEST_STRIDE)
        if self._may_drift and self._unchecked >= _FRAMES_BETWEEN_CHECKS:
            self._correct_drift(frame)
        return alignment.compose(self._transform, self._from_output)


class PersonFollower(Follower):
    """A follower for every frame in turn, which stays with one person and finds them again."""

    def __init__(
        self, frame: Frame, transform: Transform, size: int, detect: Detector, fps: float
    ) -> None:
        super().__init__(frame, transform, size, detect, fps)
        self._first_key, self._frame = self._key, frame  # the last that showed the person
        self._first_look = self._last_look = Look(self._key.face)
        self._first_head = _head(frame, self._transform)
        self._others: list[Look] | None = None  # the other faces in that frame
        self._missed = 0  # frames since then

    def _see(self, frame: Frame, transform: Transform, renew_key: bool) -> None:
        super()._see(frame, transform, renew_key)
        self._frame, self._last_look = frame, _look(frame, transform)
        self._others, self._missed = None, 0

    def _is_person(self, frame: Frame, transform: Transform, residual: float) -> bool:
        look = _look(frame, transform)
        if not look.resembles(self._first_look):  # key by key, it could pass over to a hand
            return False
        if self._fps < _SLOWEST_VIDEO or residual < _SURE or look.continues(self._last_look):
            return True
        known_heads = (self._first_head, _head(self._frame, self._transform))
        return look.likeness(self._first_look) >= SAME_PERSON or any(
            is_same_head(known, _head(frame, transform)) for known in known_heads
        )

    def _other_faces(self) -> list[Look]:
        if self._others is None:
            self._others = [
                _look(self._frame, alignment.transform_from_eyes(eyes, SIDE))
                for eyes in self._detect(self._frame)
                if self._distance(eyes) > _SOMEONE_ELSE
            ]
        return self._others

    def _is_neighbour(self, frame: Frame, eyes: alignment.Eyes, look: Look) -> bool:
        """Whether a detected face is more like one of the other faces than like the person."""
        transform = alignment.transform_from_eyes(eyes, SIDE)
        detected, own = _look(frame, transform), look.likeness(self._last_look)
        if self._distance(eyes) > _SOMEONE_ELSE and (
            detected.likeness(_look(self._frame, transform)) >= min(own, SAME_PERSON)
        ):
            return True  # it was in that place already, even if the detector missed it
        return any(detected.likeness(other) > own for other in self._other_faces())

    def _search(self, frame: Frame) -> bool:
        for eyes in sorted(self._detect(frame), key=self._distance):
            for key in (self._key, self._first_key):
                guess = alignment.transform_from_eyes(eyes, SIDE)
                transform, residual = register(key, _face(frame, guess), guess)
                is_person = self._is_person(frame, transform, residual)
                if is_person and not self._is_neighbour(frame, eyes, _look(frame, transform)):
                    self._see(frame, transform, renew_key=True)
                    return True
        return False

    def _follow(self, frame: Frame) -> bool:
        transform, residual = register(self._key, _face(frame, self._transform), self._transform)
        # Unregistered, only the next frame of a video is near enough to be judged in place.
        can_judge = residual < _LOST or (self._fps >= _SLOWEST_VIDEO and not self._missed)
        if can_judge and self._is_person(frame, transform, residual):
            self._see(frame, transform, renew_key=residual > _STALE)
            return True
        is_due = self._missed % _FRAMES_BETWEEN_SEARCHES == 0 or self._fps < _SLOWEST_VIDEO
        self._missed += 1
        return is_due and self._search(frame)
