"""What a head looks like, so that people can be told apart within one recording.

A view is the directions of the edges in a coarse grid over the face, hair and neck. It is no face
recognition: it relies on a person's hair, clothes and lighting staying the same.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Float

from jfer.faces import alignment
from jfer.faces.alignment import Transform
from jfer.faces.following import SIDE
from jfer.faces.tracks.pyramid import Pyramid

type View = Float[np.ndarray, " D"]
"""Of length one, so that the product of two is their likeness. A blank picture's is zero."""

type Views = Float[np.ndarray, "N D"]

_PIXELS, _CELLS, _DIRECTIONS = 80, 10, 8
_HEAD = alignment.transform_from_box(-SIDE / 3, -0.42 * SIDE, 5 / 3 * SIDE, 5 / 3 * SIDE, _PIXELS)
_ANGLES = np.arange(_DIRECTIONS) * 2 * np.pi / _DIRECTIONS
_AXES = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)]).astype(np.float32)

# A detector places the eyes only roughly: these are its usual errors of scale, turn and place.
_TURNS = (1, 1.1, 0.9, 1.2, 0.83, np.exp(0.15j), np.exp(-0.15j))
_MISALIGNMENTS = (
    *(alignment.similarity(turn, (1 - turn) * (0.5 + 0.33j) * SIDE) for turn in _TURNS),
    *(alignment.similarity(1, shift) for shift in (6, -6, 6j, -6j)),
)
_MOST_VIEWS = 12

# Likeness. Among acted clips of ten people, two different ones reach 0.82 at most. Among studio
# portraits, which share their pose and light, they reach 0.91.
_LEAST_TO_JOIN, _ALWAYS_JOINED = 0.83, 0.92
_BELOW_OWN_LIKENESS = 0.08


def view_of(frame: Pyramid, transform: Transform) -> View:
    """The view of the head whose face `transform` aligns at `following.SIDE` pixels."""
    head = frame.cut(alignment.compose(transform, _HEAD), _PIXELS)
    # In logarithms, the strength of the light does not change an edge.
    smooth = cv2.GaussianBlur(cv2.log(head + np.float32(16)), (0, 0), 0.8)
    across, down = (cv2.Sobel(smooth, -1, *order, ksize=1) for order in ((1, 0), (0, 1)))
    strength = cv2.magnitude(across, down)[..., None] + 1e-6
    along = np.maximum(cv2.merge([across, down]) / strength @ _AXES, 0)
    votes = np.square(np.square(along)) * np.sqrt(strength)
    cell = _PIXELS // _CELLS
    rows = votes.reshape(_CELLS, cell, -1).sum(1)
    cells = np.sqrt(rows.reshape(_CELLS, _CELLS, cell, _DIRECTIONS).sum(2))
    cells = cells[:, 1:-1]  # the outermost show the room, or a neighbour
    centred = (cells - cells.mean(-1, keepdims=True)).ravel()
    return centred / max(float(np.linalg.norm(centred)), 1e-3)


class Appearance:
    """A few differing views of one head.

    Attributes:
        views: as the head was aligned.
    """

    def __init__(self, frame: Pyramid, transform: Transform) -> None:
        shifted = (alignment.compose(transform, error) for error in _MISALIGNMENTS)
        self._first = np.stack([view_of(frame, one) for one in shifted])
        self.views = self._first[:1]

    @property
    def all_views(self) -> Views:
        """With the first one as a detector might also have aligned it."""
        return np.concatenate([self._first[1:], self.views])

    def likeness(self, view: View) -> float:
        """That of the nearest view, from −1 to 1."""
        return float((self.all_views @ view).max())

    def add(self, view: View) -> None:
        """Keep a view, and drop the one most like another if there are too many."""
        self.views = np.concatenate([self.views, view[None]])
        if len(self.views) > _MOST_VIEWS:
            to_earlier = np.tril(self.views @ self.views.T, -1).max(1)
            self.views = np.delete(self.views, to_earlier.argmax(), axis=0)

    @property
    def needed_likeness(self) -> float:
        """What another appearance must reach. A head that never changes is held to more."""
        own = float((self.views @ self.views.T).mean())
        return min(max(own - _BELOW_OWN_LIKENESS, _LEAST_TO_JOIN), _ALWAYS_JOINED)


def _likenesses(appearances: Sequence[Appearance]) -> Float[np.ndarray, "N N"]:
    """For each pair, that of their most alike views."""
    starts = np.cumsum([0, *(len(one.views) for one in appearances[:-1])])
    views = np.concatenate([one.views for one in appearances])
    rows = [np.maximum.reduceat((one.all_views @ views.T).max(0), starts) for one in appearances]
    likeness = np.stack(rows)
    return np.maximum(likeness, likeness.T)


def group_by_person(appearances: Sequence[Appearance], spans: Sequence[range]) -> list[list[int]]:
    """The indices of each person's appearances.

    The most alike are joined first, and never two that are seen at the same time. One that is like
    no other stays a person of its own.
    """
    if not appearances:
        return []
    likeness = _likenesses(appearances)
    needed = np.array([one.needed_likeness for one in appearances])
    starts, stops = np.array([(span.start, span.stop) for span in spans]).T
    together = (starts[:, None] < stops) & (starts < stops[:, None])
    pairs = np.argwhere(np.triu(likeness >= np.minimum.outer(needed, needed), 1))
    person = np.arange(len(appearances))
    for pair in pairs[np.argsort(-likeness[*pairs.T], stable=True)]:
        kept, other = person[pair]
        if kept != other and not together[kept, other]:
            person[person == other] = kept
            together[kept] |= together[other]
            together[:, kept] = together[kept]
    return [np.flatnonzero(person == one).tolist() for one in np.unique(person)]
