"""Features for each frame of a recording, and the extractors that give them."""

import abc
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float, Real

from jfer.extraction.extractor import Extractor
from jfer.features.face_motion.velocities import face_velocities
from jfer.media.spans import Span
from jfer.types import Array

FACE_SIZE = 96
"""The side of the aligned faces for which `FaceMotion` is made."""

_LONGEST_STEP = 1.5  # seconds from one frame to the next


class Frames(NamedTuple):
    """One face through a recording, with a row for each frame in which it was measured.

    Those are up to 32 frames a second, and none in which the face is absent.

    Attributes:
        numbers: each frame's number, as annotations count it.
        seconds: its time from the recording's first frame.
        stretches: equal within an unbroken run of frames. No event goes from one to the next.
        head: how the face's box moved since the row before: to the right and down in eye
            distances, clockwise in radians, and its growth as a share.
        features: what the extractor gave.
    """

    numbers: Float[np.ndarray, " T"]
    seconds: Float[np.ndarray, " T"]
    stretches: Float[np.ndarray, " T"]
    head: Float[np.ndarray, "T 4"]
    features: Float[np.ndarray, "T D"]

    @classmethod
    def of(cls, table: Float[np.ndarray, "T columns"]) -> Self:
        """From one array, as the cache and `Samples.features` hold it."""
        return cls(table[:, 0], table[:, 1], table[:, 2], table[:, 3:7], table[:, 7:])

    def as_table(self) -> Float[np.ndarray, "T columns"]:
        """The inverse of `of`."""
        return np.column_stack(self).astype(np.float32)

    def runs(self) -> list[slice]:
        """The rows of each stretch. A pause in the recording ends one too."""
        has_paused = np.diff(self.seconds, prepend=-np.inf) > _LONGEST_STEP
        starts = np.flatnonzero(has_paused | (np.diff(self.stretches, prepend=0) != 0)).tolist()
        return [
            slice(*ends) for ends in zip(starts, [*starts[1:], len(self.seconds)], strict=False)
        ]


class FrameExtractor(Extractor, abc.ABC):
    """The first step of a `Spotter`: from consecutive aligned faces to a row for each.

    A recording passes through it in pieces, so memory does not grow with its length. A subclass
    defines `__call__`, which gets T + 1 grey faces and returns T rows: the first face is the one
    before the piece, or a copy of its first.

    Example:
        >>> class Change(FrameExtractor):
        ...     def __call__(self, faces):
        ...         return abs(1.0 * faces[1:] - faces[:-1]).mean((1, 2))[:, None]
        >>> Change()(np.array([[[1]], [[1]], [[4]]])).tolist()
        [[0.0], [3.0]]
    """

    per_frame: ClassVar[bool] = True

    def pick(self, span: Span) -> Sequence[int]:
        """Choose all frames.

        Args:
            span: the recording's first and last frame.

        Returns:
            Their positions, and all between.
        """
        return range(span.onset, span.offset + 1)


class FaceMotion(FrameExtractor):
    """The motion of the head, the lids and twenty patches of skin: see `face_velocities`."""

    def __call__(self, faces: Real[Array, "T H W"], *args: Any, **kwargs: Any) -> jax.Array:
        return face_velocities(faces)
