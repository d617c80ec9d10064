"""How alike two aligned faces look: the correlation of their detail from the brows to the nose.

It tells a face from a wall, and most people from one another within a clip. It is no face
recognition: the same person in another pose may look unlike.

Each face that is cut out is compared with the one before. After an abrupt change, every frame is
checked, and a face counts only if it looks like the person, and more so than like their neighbours.
A look-alike who takes the person's very place can pass. So can anyone in a clip of under ten frames
a second, or of up to five frames of unknown rate. Crops are not checked.
"""

import cv2
import numpy as np

from jfer.media.opening import Frame

SAME_PERSON = 0.8
"""Few pairs of different people reach it."""

_SIDE, _BLUR = 48, 2.0  # pixels; what is broader than the blur is lighting
_BROWS_TO_NOSE, _WITH_SLACK = np.s_[6:30, 7:41], np.s_[2:34, 3:45]
_FLAT = 5.0  # the norm of detail that is only rounding
_ANY_FACE = 0.2  # a wall or a hand seldom reaches this likeness
_ANY_OUTLINE, _SAME_OUTLINE = 0.55, 0.94  # correlations of whole pictures, shading included
_HEAD_SIDE, _SAME_HEAD = 24, 0.84


class Look:
    """What is compared of one aligned face, grey or RGB and of any size."""

    def __init__(self, face: Frame) -> None:
        small = cv2.pyrDown(cv2.resize(face, (2 * _SIDE, 2 * _SIDE)))
        grey = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY) if small.ndim == 3 else small
        self._grey = grey.astype(np.float32)
        self._detail = self._grey - cv2.GaussianBlur(self._grey, (9, 9), _BLUR)
        self._features = self._detail[_BROWS_TO_NOSE].ravel()
        self._norm = float(np.sqrt(self._features @ self._features))

    @property
    def is_blank(self) -> bool:
        return self._norm < _FLAT

    def likeness(self, other: Look) -> float:
        """From −1 to 1; zero if either is blank."""
        if self.is_blank or other.is_blank:
            return 0.0
        return float(self._features @ other._features) / (self._norm * other._norm)

    def _outline(self, other: Look) -> float:
        return _best_match(other._grey, self._grey[4:-4, 4:-4])

    def resembles(self, other: Look) -> bool:
        """Whether it shows a face at all, given that the other does."""
        if self.is_blank or other.is_blank:
            return False
        return self.likeness(other) >= _ANY_FACE or self._outline(other) >= _ANY_OUTLINE

    def continues(self, other: Look) -> bool:
        """Whether they show one person a moment apart, allowing for a shift or a blink."""
        if self.is_blank or other.is_blank:
            return False
        return (
            self.likeness(other) >= SAME_PERSON
            or _best_match(other._detail[_WITH_SLACK], self._detail[_BROWS_TO_NOSE]) >= SAME_PERSON
            or self._outline(other) >= _SAME_OUTLINE
        )


def is_same_head(first: Frame, second: Frame) -> bool:
    """Whether two grey pictures of a whole head, hair and neck included, show one person."""
    details = []
    for head in (first, second):
        small = cv2.resize(head, (_HEAD_SIDE,) * 2, interpolation=cv2.INTER_AREA).astype(np.float32)
        details.append(small - cv2.GaussianBlur(small, (0, 0), _BLUR))
    return _best_match(details[0], details[1][1:-1, 1:-1]) >= _SAME_HEAD


def _best_match(picture: np.ndarray, part: np.ndarray) -> float:
    """The highest correlation of `part` with a piece of `picture`."""
    return float(cv2.matchTemplate(picture, part, cv2.TM_CCOEFF_NORMED).max())
