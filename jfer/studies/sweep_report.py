"""A finished sweep as one table and one plot."""

import collections
import dataclasses
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jfer.evaluation.coverage import brief_coverage
from jfer.evaluation.result import SCORE_NAMES, Result
from jfer.reports.figures import draw
from jfer.reports.panels import Scores
from jfer.reports.tables import table_files
from jfer.tasks.metrics import ends, score_columns, with_interval

_SCORES = ("accuracy", "uf1", "uar")
_NESTED = "nested choice"


class Cell(NamedTuple):
    values: Mapping[str, Any]  # of the swept keys
    result: Result


@dataclasses.dataclass(frozen=True, eq=False)
class Sweep:
    """A finished sweep.

    Attributes:
        cells: each point of the grid, with its run.
        nested: the scores when each fold chooses a cell on its training subjects, if it can.
        nested_note: what `nested` is, or why there is none.
        folder: where the table, the plot and the cells' runs lie.
    """

    cells: Sequence[Cell]
    nested: Mapping[str, Any] | None
    nested_note: str
    folder: Path

    @property
    def notes(self) -> list[str]:
        of_runs = dict.fromkeys(
            note for cell in self.cells for note in cell.result.metrics["notes"]
        )
        left_out = max(len(cell.result.metrics["excluded"]) for cell in self.cells)
        return [
            *(
                f"The key {key} changes nothing here: its values give identical predictions."
                for key in _idle_keys(self.cells)
            ),
            "The best cell was picked by its UF1 on the test folds, so its score is optimistic.",
            self.nested_note,
            *(
                [f"Up to {left_out} samples were left out; each cell's report lists them."]
                if left_out
                else []
            ),
            *of_runs,
        ]


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_text, value))}]"
    return value if isinstance(value, str) else json.dumps(value)


def _are_identical(first: Cell, second: Cell) -> bool:
    """Whether two cells gave every sample the same scores."""
    ours, theirs = first.result.predictions, second.result.predictions
    names = [name for name in ours if name == "id" or name.startswith("score_")]
    return all(name in theirs and np.array_equal(ours[name], theirs[name]) for name in names)


def _idle_keys(cells: Sequence[Cell]) -> Iterator[str]:
    """The keys whose values make no difference, whatever the other keys are."""
    for key in cells[0].values:
        alike = collections.defaultdict(list)
        for cell in cells:
            alike[_text([value for name, value in cell.values.items() if name != key])].append(cell)
        pairs = [(first, other) for first, *others in alike.values() for other in others]
        if pairs and all(itertools.starmap(_are_identical, pairs)):
            yield key


def _remarks(cells: Sequence[Cell], index: int) -> Iterator[str]:
    cell, metrics = cells[index], cells[index].result.metrics
    if not metrics["leak_free"]:
        yield "NOT leak-free"
    if coverage := brief_coverage(metrics["coverage"]):
        yield coverage
    for row, earlier in enumerate(cells[:index], start=1):
        if earlier.result.metrics["uf1"] == metrics["uf1"] and _are_identical(cell, earlier):
            yield f"identical to row {row}"
            break
    if cell is max(cells, key=lambda one: one.result.metrics["uf1"]):
        yield "best on test"


def _rows(sweep: Sweep) -> list[tuple[dict[str, Any], Mapping[str, Any], str]]:
    """For each cell and the nested choice: what describes it, its scores, and a remark."""
    rows = []
    for index, cell in enumerate(sweep.cells):
        metrics = cell.result.metrics
        counts = sorted(fold.get("features", "") for fold in metrics["per_fold"].values())
        described = {key: _text(value) for key, value in cell.values.items()}
        described |= {"features": counts[len(counts) // 2], "seconds": f"{cell.result.seconds:.1f}"}
        rows.append((described, metrics, ", ".join(_remarks(sweep.cells, index))))
    if sweep.nested:
        rows.append((dict.fromkeys(rows[0][0], ""), sweep.nested, _NESTED))
    return rows


def _columns(records: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    return {key: [record[key] for record in records] for key in records[0]}


def readable_table(sweep: Sweep) -> dict[str, list[Any]]:
    """Scores rounded, with their 95% intervals in brackets."""
    return _columns(
        [
            {
                **described,
                **{SCORE_NAMES[key]: with_interval(scores, key) for key in _SCORES},
                "note": note,
            }
            for described, scores, note in _rows(sweep)
        ]
    )


def _exact_table(sweep: Sweep) -> dict[str, list[Any]]:
    described, scores, notes = zip(*_rows(sweep), strict=True)
    folders = [f"cells/{cell.result.folder.name}" for cell in sweep.cells]
    return {
        **_columns(described),
        **score_columns(scores, _SCORES),
        "note": list(notes),
        "folder": [*folders, ""] if sweep.nested else folders,
    }


def _plot(sweep: Sweep) -> Scores:
    """Lines along the last key if its values are numbers; else its values side by side."""
    *others, last = sweep.cells[0].values
    numeric = all(type(cell.values[last]) in (int, float) for cell in sweep.cells)
    along, apart = ([last], others) if numeric or not others else (others, [last])

    series: dict[str, dict[Any, tuple[float, float, float]]] = {}
    for values, result in sweep.cells:
        name = ", ".join(f"{key} = {_text(values[key])}" for key in apart)
        position = values[last] if numeric else ",  ".join(_text(values[key]) for key in along)
        series.setdefault(name, {})[position] = ends(result.metrics, "accuracy")
    positions = list(next(iter(series.values())))
    if numeric:
        positions.sort()
    leaky = not all(cell.result.metrics["leak_free"] for cell in sweep.cells)
    return Scores(
        position_label=", ".join(along),
        score_label="Test accuracy, 95% interval" + leaky * " (some cells are NOT leak-free)",
        positions=positions,
        series={name: np.array([at[p] for p in positions]) for name, at in series.items()},
        reference=(_NESTED, sweep.nested["accuracy"]) if sweep.nested else None,
    )


def sweep_files(sweep: Sweep) -> dict[str, bytes | str]:
    tables = table_files(_exact_table(sweep), readable_table(sweep), sweep.notes)
    return {**tables, "plot.png": draw(_plot(sweep))}
