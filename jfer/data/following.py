"""Following a moving head through a long clip.

A few frames a second are registered to a key picture of the face, which is renewed only when it no
longer matches. So a still head keeps a still transform, which detecting anew would not give.
"""

import numpy as np

from jfer.data import alignment, motion
from jfer.data.alignment import Transform
from jfer.data.detectors import Detector
from jfer.data.media import Frame

_SIDE = 96  # of the pictures that are compared
_MOST_POINTS, _FEWEST_POINTS = 48, 6
_STALE, _LOST = 0.7, 3.0  # median residuals, in pixels of those pictures
_SECONDS_MOVING, _SECONDS_STILL = 0.1, 0.25  # between the frames that are registered
_STILL = 3.0  # pixels a second
_LONGEST_STRIDE = 25  # frames, since those in between are held in memory
_FRAMES_BETWEEN_SEARCHES = 5  # while the face is lost
_FRAMES_BETWEEN_CHECKS = 100  # for drift, once the first key picture has been replaced
_DRIFTED, _SOMEONE_ELSE = 0.35, 1.5  # in eye distances

_RIGID = np.zeros((_SIDE, _SIDE), bool)  # brows to nose: speech moves the mouth and the jaw
_RIGID[round(0.12 * _SIDE) : round(0.62 * _SIDE), round(0.15 * _SIDE) : round(0.85 * _SIDE)] = True


class Follower:
    """Call it with a frame and the number of frames since the last, for that frame's transform.

    Attributes:
        stride: in how many frames it should be called next.
        lost: in how many frames the face could not be followed.
    """

    def __init__(
        self, frame: Frame, transform: Transform, size: int, detect: Detector, fps: float
    ) -> None:
        self._detect, self._fps, self.lost, self.stride = detect, fps, 0, 1
        self._from_output = alignment.transform_from_box(0, 0, _SIDE, _SIDE, size)
        to_output = alignment.transform_from_box(0, 0, size, size, _SIDE)
        self._transform = alignment.compose(transform, to_output)
        self._renew_key(frame)
        self._unchecked, self._may_drift = 0, False

    def _renew_key(self, frame: Frame) -> None:
        self._key = alignment.cut_face(frame, self._transform, _SIDE)
        self._points = motion.corners(self._key, _RIGID, _MOST_POINTS)
        self._may_drift = True

    def _eyes(self) -> alignment.Eyes:
        return alignment.in_frame(self._transform, alignment.EYES * _SIDE - 0.5)

    def _register(self, frame: Frame) -> bool:
        if len(self._points) < _FEWEST_POINTS:
            return False
        face = alignment.cut_face(frame, self._transform, _SIDE)
        found = motion.moved(self._key, face, self._points)
        turn, shift = motion.head_motion(self._points, found)
        residual = motion.median(abs(turn * self._points + shift - found))
        if not (residual < _LOST and abs(turn - 1) < 0.25 and face.std() > self._key.std() / 4):
            return False
        self._transform = alignment.compose(self._transform, alignment.similarity(turn, shift))
        if residual > _STALE:
            self._renew_key(frame)
        return True

    def _search(self, frame: Frame, followed: bool) -> None:
        """Start again from the nearest detected face, unless the one followed is right."""
        self._unchecked, eyes = 0, self._eyes()
        if not (faces := self._detect(frame)):
            return
        distances = np.linalg.norm(faces - eyes, axis=2).mean(1) / np.linalg.norm(eyes[1] - eyes[0])
        if not followed or _DRIFTED < distances.min() < _SOMEONE_ELSE:
            self._transform = alignment.transform_from_eyes(faces[distances.argmin()], _SIDE)
            self._renew_key(frame)
            self.lost += followed
        self._may_drift = False

    def __call__(self, frame: Frame, elapsed: int) -> Transform:
        before, followed = self._eyes(), self._register(frame)
        self._unchecked += elapsed
        if followed:
            due = self._may_drift and self._unchecked >= _FRAMES_BETWEEN_CHECKS
            moved = abs(self._eyes() - before).max() / np.hypot(*self._transform[:, 0])
            pause = _SECONDS_STILL if moved < _STILL * elapsed / self._fps else _SECONDS_MOVING
            self.stride = min(max(1, round(pause * self._fps)), _LONGEST_STRIDE)
        else:
            due = self._unchecked >= _FRAMES_BETWEEN_SEARCHES
            self.lost, self.stride = self.lost + max(1, elapsed), 1
        if due:
            self._search(frame, followed)
        return alignment.compose(self._transform, self._from_output)
