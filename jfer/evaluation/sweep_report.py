"""A finished sweep as one table and one plot."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jfer.evaluation.figures import draw
from jfer.evaluation.metrics import ends, score_columns, with_interval
from jfer.evaluation.result import SCORE_NAMES, Result
from jfer.evaluation.tables import write_tables
from jfer.methods.panels import Scores
from jfer.storage import write_atomically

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


def _rows(sweep: Sweep) -> list[tuple[dict[str, Any], Mapping[str, Any], str]]:
    """For each cell and the nested choice: what describes it, its scores, and a remark."""
    best = max(sweep.cells, key=lambda cell: cell.result.metrics["uf1"])
    rows = []
    for cell in sweep.cells:
        metrics = cell.result.metrics
        counts = sorted(fold.get("features", "") for fold in metrics["per_fold"].values())
        described = {key: _text(value) for key, value in cell.values.items()}
        described |= {"features": counts[len(counts) // 2], "seconds": f"{cell.result.seconds:.1f}"}
        remarks = ["NOT leak-free"] * (not metrics["leak_free"]) + ["best on test"] * (cell is best)
        rows.append((described, metrics, ", ".join(remarks)))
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
        score_label="Test accuracy, 95% interval" + leaky * " (fit_on = all is NOT leak-free)",
        positions=positions,
        series={name: np.array([at[p] for p in positions]) for name, at in series.items()},
        reference=(_NESTED, sweep.nested["accuracy"]) if sweep.nested else None,
    )


def write_sweep(sweep: Sweep) -> None:
    write_tables(sweep.folder, _exact_table(sweep), readable_table(sweep), sweep.notes)
    write_atomically(sweep.folder / "plot.png", draw(_plot(sweep)))
