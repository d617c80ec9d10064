"""The movement of each region as a table, with a row for each frame of each face."""

from collections.abc import Iterator

import numpy as np

from jfer.deployment.spotting.events import Spotted
from jfer.extraction.recordings.expressions import REGIONS
from jfer.reports.tables import csv_text

_ROWS_AT_ONCE = 4096
_REGION_COLUMNS = [name.replace(" ", "_") for name in REGIONS]

TRACES_HEADER = csv_text(
    dict.fromkeys(["path", "face", "frame", "seconds", *_REGION_COLUMNS, "event"], ())
)


def trace_rows(spotted: Spotted, path: str) -> Iterator[str]:
    """The text below `TRACES_HEADER`, in pieces. Movements are in eye distances."""
    people = spotted.recording.tracks.people
    for face, (track, movement) in enumerate(zip(people, spotted.movements, strict=True)):
        traces, ids = movement.traces(), np.full(len(spotted.seconds), "", object)
        for event in spotted.events:
            if event.face == face:
                ids[event.span.onset : event.span.offset + 1] = event.id
        for start in range(0, len(track.positions), _ROWS_AT_ONCE):
            positions = track.positions[start : start + _ROWS_AT_ONCE]
            seconds = spotted.seconds[positions]
            sizes = (np.interp(seconds, movement.seconds, trace).round(4) for trace in traces.T)
            columns = {
                "path": [path] * len(positions),
                "face": [face] * len(positions),
                "frame": spotted.recording.numbers[positions].tolist(),
                "seconds": seconds.round(4).tolist(),
                **{name: one.tolist() for name, one in zip(_REGION_COLUMNS, sizes, strict=True)},
                "event": ids[positions],
            }
            yield csv_text(columns).partition("\n")[2]
