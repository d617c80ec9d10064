"""The numbers behind each kind of panel, as a table with a row for each point."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jfer.reports.panels import (
    Curves,
    Embedding,
    FaceMaps,
    Gallery,
    Mistakes,
    Panel,
    Table,
    Timelines,
)
from jfer.reports.tables import TableColumns
from jfer.tasks.plots import Agreement, Confusion, Plot, Scores


def _table(header: str, rows: Iterable[Sequence[Any]]) -> TableColumns:
    listed = list(rows)
    return {name: [row[place] for row in listed] for place, name in enumerate(header.split())}


def _gallery(panel: Gallery) -> TableColumns:
    """What each picture is of. Its pixels are in the figure."""
    blank = [""] * len(panel.columns)
    rows = (
        (name, title, note)
        for name in panel.rows
        for title, note in zip(panel.columns, panel.notes.get(name, blank), strict=True)
    )
    return _table("row column note", rows)


def _embedding(panel: Embedding) -> TableColumns:
    part = np.where(panel.is_test, "test", "train")
    x, y = panel.points[:, :2].T
    return {"id": panel.ids, "part": part, **panel.groupings, "x": x, "y": y}


def figure_numbers(panel: Panel | Plot) -> TableColumns:
    """The columns of a figure's CSV file."""
    rows: Iterable[Sequence[Any]]
    match panel:
        case Curves():
            rows = (
                (name, fold, panel.x[place], value)
                for name, lines in panel.series.items()
                for (fold, place), value in np.ndenumerate(lines)
            )
            return _table("series fold x y", rows)
        case Timelines():
            rows = (
                (name, panel.classes[index], x[place], value)
                for name, (x, outputs) in panel.clips.items()
                for (place, index), value in np.ndenumerate(outputs)
            )
            return _table("clip series x y", rows)
        case FaceMaps():
            rows = (
                (name, *place, value)
                for name, values in panel.maps.items()
                for place, value in np.ndenumerate(values)
            )
            return _table("map row column value", rows)
        case Scores():
            rows = (
                (name, position, *ends)
                for name, values in panel.series.items()
                for position, ends in zip(panel.positions, values, strict=True)
            )
            reference = (
                [(panel.reference[0], "", panel.reference[1], "", "")] if panel.reference else []
            )
            return _table("series position score low high", [*rows, *reference])
        case Confusion():
            rows = (
                (panel.names[true], panel.names[given], count)
                for (true, given), count in np.ndenumerate(panel.counts)
            )
            return _table("true predicted count", rows)
        case Agreement():
            rows = ((name, *pair) for name, pairs in panel.pairs.items() for pair in pairs)
            return _table("name true predicted", rows)
        case Gallery():
            return _gallery(panel)
        case Embedding():
            return _embedding(panel)
        case Table() | Mistakes():
            return panel.columns
