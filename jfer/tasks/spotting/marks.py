"""The events of one recording, as the targets and predictions of spotting hold them."""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Float

from jfer.datasets.recordings import Interval
from jfer.media.annotations import KINDS
from jfer.tasks.spotting.matching import Frames

MOST_EVENTS = 2048
"""That a method can predict in one recording."""


@dataclasses.dataclass(frozen=True)
class Marks:
    """One recording's true or predicted events.

    Attributes:
        events: in order. Each has `onset`, `offset`, `kind` and `label`.
        rate: the recording's frames a second, or 0 if that is unknown.
    """

    events: tuple[Interval, ...] = ()
    rate: float = 0

    def frames(self, kind: str | None = None) -> Frames:
        """The onset and the offset of each event, or of those of one kind."""
        pairs = [event[:2] for event in self.events if kind in (None, event.kind)]
        return np.array(pairs, int).reshape(-1, 2)


def as_array(marks: Iterable[Marks]) -> np.ndarray:
    """With a row for each recording."""
    return np.fromiter(marks, object)


def encoded(events: Sequence[Interval], labels: Sequence[int]) -> Float[np.ndarray, "most 4"]:
    """A method's outputs for one recording, given the index of each event's class or else −1."""
    outputs = np.full((MOST_EVENTS, 4), -1, np.float32)
    for row, event, label in zip(outputs, events, labels, strict=False):
        row[:] = event.onset, event.offset, KINDS.index(event.kind), label
    return outputs


def decoded(outputs: Float[np.ndarray, "most 4"], names: Sequence[str]) -> Marks:
    """The inverse of `encoded`."""
    rows = outputs[outputs[:, 2] >= 0].astype(int).tolist()
    events = (
        Interval(onset, offset, KINDS[kind], names[label] if label >= 0 else "")
        for onset, offset, kind, label in rows
    )
    return Marks(tuple(sorted(events)))
