"""Tables of intervals: a run's has a row per recording, and another tool's a row per event."""

import collections
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePosixPath

import numpy as np

from jfer.datasets.recordings import Interval, events_text, parse_events, written_kind
from jfer.datasets.tables.cells import frame_number, frame_rate
from jfer.datasets.tables.headers import column_of
from jfer.errors import JferError
from jfer.media.annotations import kind_of
from jfer.media.files import folded
from jfer.tasks.prediction_tables import PredictionTable
from jfer.tasks.spotting.marks import Marks, as_array
from jfer.types import Columns

TRUE, PREDICTED, RATE = "true", "predicted", "fps"
SOURCE = "source"
"""The column that says of each interval whether it is true or predicted."""

_OF_RECORDING = ("subject", RATE, "leak_free")
_SOURCES = frozendict(true=TRUE, truth=TRUE, predicted=PREDICTED, prediction=PREDICTED)


def _interval(row: Mapping[str, str], place: str) -> Interval | None:
    if not row["onset"] and not row["offset"]:
        return None
    try:
        onset, offset = (int(frame_number(row[key])) for key in ("onset", "offset"))
    except ValueError:
        raise JferError(f"{place}: the onset and the offset must be frame numbers.") from None
    if onset > offset:
        raise JferError(f"{place}: the onset is after the offset. Correct either.")
    label = row.get("label", "")
    is_true = _SOURCES.get(row.get(SOURCE, "").casefold()) == TRUE
    kind = written_kind(row.get("kind", ""), place)
    return Interval(onset, offset, kind, label if is_true else row.get(PREDICTED, label))


def by_recording(columns: Columns, locate: Callable[[int], str]) -> Columns:
    """A table with a row per event as one with a row per recording, like a run's."""
    named = {column_of(header) or header: cells.tolist() for header, cells in columns.items()}
    if "offset" not in named:
        raise JferError(f"{locate(0)}: there is an onset and no offset. Add that column.")
    shared: dict[str, dict[str, str]] = {}
    events: dict[tuple[str, str], list[Interval]] = collections.defaultdict(list)
    for index, cells in enumerate(zip(*named.values(), strict=True)):
        row = dict(zip(named, cells, strict=True))
        video = row["path" if "path" in row else "id"].replace("\\", "/")
        video += f"#face{row['face']}" if row.get("face") else ""
        source = _SOURCES.get(row.get(SOURCE, PREDICTED).casefold())
        if source is None:
            raise JferError(f"{locate(index)}: the source must be {TRUE} or {PREDICTED}.")
        shared.setdefault(video, {}).update(
            {key: row[key] for key in _OF_RECORDING if row.get(key)}
        )
        if event := _interval(row, locate(index)):
            events[video, source].append(event)
    table = {"id": list(shared)}
    for key in named.keys() & _OF_RECORDING:
        table[key] = [cells.get(key, "") for cells in shared.values()]
    for source in {PREDICTED, *(source for _, source in events)}:
        table[source] = [events_text(events[video, source]) for video in shared]
    return {key: np.array(cells, str) for key, cells in table.items()}


def _spellings(name: str) -> list[str]:
    """The ways in which another table may name a recording, the fullest first."""
    video, mark, face = folded(name).partition("#face")
    path = PurePosixPath(video)
    parts = (*path.parent.parts, path.stem)
    tails = ["/".join(parts[start:]) for start in range(len(parts))]
    return [*(tail + mark + face for tail in tails), *(tails if face == "0" else ())]


def on_recordings_of(table: PredictionTable, reference: PredictionTable) -> PredictionTable:
    """The table with a row for each recording of the reference. In any it lacks, it found none."""
    places = collections.defaultdict(list)
    for place, name in enumerate(reference.ids.tolist()):
        for spelling in _spellings(name):
            places[spelling].append(place)
    exact = {name: [place] for place, name in enumerate(reference.ids.tolist())}
    row_of = np.full(len(reference.ids), -1)
    for row, name in enumerate(table.ids.tolist()):
        found = exact.get(name) or next(
            (places[one] for one in _spellings(name) if one in places), []
        )
        if len(found) != 1 or row_of[found[0]] >= 0:
            cause = "fits several rows" if found else "is not among those"
            raise JferError(
                f"The recording '{name}' of {table.name} {cause} of {reference.name}. "
                f"Name each as that does, as in '{reference.ids[0]}'."
            )
        row_of[found[0]] = row
    columns = {key: np.where(row_of >= 0, one[:, row_of], "") for key, one in table.columns.items()}
    return table._replace(ids=reference.ids, columns=columns)


def rates_of(tables: Sequence[PredictionTable]) -> list[float]:
    """Each recording's frame rate in the first table that gives one, or 0."""
    given = [table.columns[RATE][0].tolist() for table in tables if RATE in table.columns]
    cells = [next(filter(None, each), "") for each in zip(*given, strict=True)]
    try:
        return [float(frame_rate(cell)) if cell else 0 for cell in cells] or [0] * len(
            tables[0].ids
        )
    except ValueError:
        raise JferError(f"The column {RATE} must hold frame rates.") from None


def read_marks(table: PredictionTable, cells: np.ndarray, rates: Sequence[float]) -> np.ndarray:
    """One of a table's rows of cells. An event with no kind has that of its length, if known."""

    def marks(cell: str, rate: float) -> Marks:
        events = parse_events(cell)
        if rate:
            kinds = (one.kind or kind_of((one.offset - one.onset + 1) / rate) for one in events)
            events = [one._replace(kind=kind) for one, kind in zip(events, kinds, strict=True)]
        return Marks(tuple(sorted(events)), rate)

    try:
        return as_array(map(marks, cells.tolist(), rates, strict=True))
    except ValueError as error:
        raise JferError(
            f"{table.name} has the event '{str(error)[:40]}'. Write each as in '10-24 micro', or "
            "give a row for each, with onset and offset."
        ) from None
