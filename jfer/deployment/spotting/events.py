"""The events of one recording, in its own frames and times."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jfer.extraction.recordings.expressions import Expression, Movement, find_expressions
from jfer.extraction.recordings.measuring import Recording
from jfer.media.annotations import kind_of
from jfer.media.spans import Span, nearest_frames, shown_seconds


class Event(NamedTuple):
    """One expression of one face.

    Attributes:
        id: unique within a table.
        face: the index of the person's track.
        span: the positions of its key frames.
        kind: `micro` or `macro`.
        score: its height, in multiples of the noise.
        regions: those that moved, the furthest first.
        answer: a model's columns, if one was asked.
    """

    id: str
    face: int
    span: Span
    kind: str
    score: float
    regions: tuple[str, ...]
    answer: Mapping[str, Any] = frozendict()

    @property
    def caption(self) -> str:
        """Its kind, and what a model took it for."""
        return " ".join(filter(None, [self.kind, str(self.answer.get("predicted", ""))]))


class Spotted(NamedTuple):
    """A recording and its events, in order of their onsets.

    Attributes:
        name: unique within a batch. It names the recording's own files.
        movements: for each face.
    """

    name: str
    path: Path
    recording: Recording
    movements: tuple[Movement, ...]
    events: tuple[Event, ...]

    @property
    def seconds(self) -> np.ndarray:
        """Each frame's time."""
        return self.recording.tracks.seconds


def _event(name: str, recording: Recording, face: int, expression: Expression) -> Event | None:
    """None if the frames are too far apart to show it."""
    seconds = recording.tracks.seconds
    onset, apex, offset = nearest_frames(seconds, expression[:3]).tolist()
    if offset - onset < 2:
        return None
    return Event(
        id=f"{name}-{face}-{recording.numbers[onset]}",
        face=face,
        span=Span(onset, min(max(apex, onset + 1), offset - 1), offset),
        kind=kind_of(shown_seconds(seconds, onset, offset)),
        score=round(expression.score, 2),
        regions=tuple(expression.regions),
    )


def spot_events(name: str, path: Path, recording: Recording, threshold: float) -> Spotted:
    """Find the expressions of each face that score at least `threshold`."""
    movements = tuple(map(Movement.of, recording.faces))
    found = (
        _event(name, recording, face, expression)
        for face, movement in enumerate(movements)
        for expression in find_expressions(movement, threshold)
    )
    events = {event.id: event for event in found if event}
    ordered = sorted(events.values(), key=lambda event: (event.span.onset, event.face))
    return Spotted(name, path, recording, movements, tuple(ordered))


def event_cells(spotted: Spotted, event: Event) -> dict[str, Any]:
    """An event's row of `events.csv`, less its `id`, its `path` and a model's answer."""
    recording, span = spotted.recording, event.span
    box = recording.tracks.people[event.face].box_at(span.onset)
    return {
        "face": event.face,
        "box": "" if recording.tracks.cropped else " ".join(f"{one:.0f}" for one in box),
        **{key: int(recording.numbers[position]) for key, position in span._asdict().items()},
        "start": round(float(spotted.seconds[span.onset]), 3),
        "end": round(float(spotted.seconds[span.offset]), 3),
        "kind": event.kind,
        "score": event.score,
        "regions": "; ".join(event.regions),
    }
