"""Looking for faces that are not followed yet, only when and where the picture has changed."""

from collections.abc import Sequence

import cv2
import numpy as np

from jfer.faces import alignment, haar
from jfer.faces.alignment import Eyes, Transform
from jfer.faces.detectors import Scanner
from jfer.faces.following import SIDE
from jfer.faces.tracks.pyramid import Pyramid
from jfer.media.black import is_black
from jfer.media.opening import Frame

_SMALLEST_PIXELS, _SMALLEST_SHARE = 40, 1 / 12  # of a face, and of the frame's shorter side
_THUMBNAIL = (48, 48)
_CHANGED = 12  # grey levels
_SHORTEST_WAIT, _LONGEST_WAIT = 0.06, 1.0  # seconds after a search that found nothing
# The whole frame is searched too, ever more seldom, for a face that was missed or came slowly.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0  # seconds
_SAME_PLACE = 1.5  # eye distances

_AROUND_SIDE = 80
_AROUND = alignment.transform_from_box(
    -0.3 * SIDE, -0.4 * SIDE, 1.6 * SIDE, 1.6 * SIDE, _AROUND_SIDE
)
_WITH_HAIR = alignment.transform_from_box(-0.2 * SIDE, -0.4 * SIDE, 1.4 * SIDE, 1.6 * SIDE, SIDE)
_CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * float(SIDE)


def eyes_of(transform: Transform) -> Eyes:
    """The eyes in the frame, of a face that is aligned at `following.SIDE` pixels."""
    return alignment.in_frame(transform, alignment.EYES * SIDE - 0.5)


def is_same_place(first: Transform, second: Transform) -> bool:
    """Whether the eyes of one face lie on the other face."""
    one, other = eyes_of(first), eyes_of(second)
    return min(alignment.distance(one, other), alignment.distance(other, one)) < _SAME_PLACE


def face_near(frame: Pyramid, transform: Transform, scan: Scanner) -> Eyes | None:
    """The rough eyes of a frontal face of about that place and size, if there is one."""
    around = alignment.compose(transform, _AROUND)
    found = scan(frame.cut(around, _AROUND_SIDE), 0.47 * _AROUND_SIDE)
    return alignment.in_frame(around, found[0]) if found else None


def aligned(frame: Frame, rough: Eyes) -> Transform:
    """The transform of a face, by its eyes where they can be found."""
    return alignment.transform_from_eyes(haar.refine_eyes(frame, rough), SIDE)


def _fill(picture: Frame, faces: Sequence[Transform], scale: Sequence[float], value: int) -> None:
    for face in faces:
        corners = np.rint(alignment.in_frame(face, _CORNERS) * scale).astype(np.int32)
        cv2.fillConvexPoly(picture, corners, value)


class Search:
    """Call it with a frame, its time and the faces that are followed in it, for the other faces."""

    def __init__(self, scan: Scanner) -> None:
        self._scan = scan
        self._searched: Frame | None = None  # a thumbnail, as each part was last searched
        self.hurry()

    def hurry(self) -> None:
        """Search all of the next frame, as after a face is lost."""
        self._due = self._whole_due = -np.inf
        self._wait, self._pause = _SHORTEST_WAIT, _SHORTEST_PAUSE

    def _changed_part(
        self, frame: Frame, seconds: float, known: Sequence[Transform]
    ) -> tuple[slice, slice] | None:
        step = max(1, min(frame.shape) // 192)
        thumbnail = cv2.resize(frame[::step, ::step], _THUMBNAIL, interpolation=cv2.INTER_AREA)
        if self._searched is None or seconds >= self._whole_due:
            self._searched, self._whole_due = thumbnail, seconds + self._pause
            self._pause = min(2 * self._pause, _LONGEST_PAUSE if known else _LONGEST_WAIT)
            return np.s_[0:, 0:]
        cell = np.divide(frame.shape[::-1], _THUMBNAIL)
        difference = cv2.absdiff(thumbnail, self._searched)
        _, changed = cv2.threshold(difference, _CHANGED, 255, cv2.THRESH_BINARY)
        _fill(changed, [alignment.compose(face, _WITH_HAIR) for face in known], list(1 / cell), 0)
        # What is thinner than a face, such as the outline of a head that sways, does not count.
        changed = cv2.morphologyEx(changed, cv2.MORPH_OPEN, np.ones((2, 2), np.uint8))
        left, top, width, height = cv2.boundingRect(changed)
        if not width:
            return None
        self._searched = thumbnail
        reach = len(thumbnail) / 4  # a face that turns to the camera changes only in part
        start = np.maximum(np.array([left, top]) - reach, 0) * cell
        stop = (np.array([left + width, top + height]) + reach) * cell
        return np.s_[int(start[1]) : int(stop[1]), int(start[0]) : int(stop[0])]

    def __call__(
        self, pyramid: Pyramid, seconds: float, known: Sequence[Transform]
    ) -> list[Transform]:
        frame = pyramid.frame
        if seconds < self._due or is_black(frame):
            return []
        part = self._changed_part(frame, seconds, known)
        if part is None:
            return []
        rest = frame.copy()
        _fill(rest, known, (1, 1), 128)  # the cascade passes over a flat area at once
        shorter = min(frame.shape)
        smallest = max(min(_SMALLEST_PIXELS, shorter / 3), _SMALLEST_SHARE * shorter)
        found: list[Transform] = []
        for eyes in self._scan(rest[part], smallest):
            rough = alignment.transform_from_eyes(
                eyes + np.array([part[1].start, part[0].start]), SIDE
            )
            if any(is_same_place(rough, other) for other in (*known, *found)):
                continue
            seen_again = face_near(pyramid, rough, self._scan)  # a false alarm seldom is
            if seen_again is not None:
                found.append(aligned(frame, seen_again))
        self._due, self._wait = seconds + self._wait, min(2 * self._wait, _LONGEST_WAIT)
        return found
