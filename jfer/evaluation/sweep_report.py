"""A finished sweep as one table and one plot."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jfer.evaluation.figures import draw
from jfer.evaluation.result import SCORE_NAMES, Result
from jfer.evaluation.tables import csv_text, latex_text, markdown_text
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


def _ends(scores: Mapping[str, Any], key: str) -> tuple[float, float, float]:
    low, high = scores["intervals"][key] or (np.nan, np.nan)
    return scores[key], low, high


def readable_table(sweep: Sweep) -> dict[str, list[Any]]:
    """Scores rounded, with their 95% intervals in brackets."""

    def shown(scores: Mapping[str, Any], key: str) -> str:
        interval = "–".join(f"{end:.2f}" for end in scores["intervals"][key] or ())
        return f"{scores[key]:.3f} ({interval})" if interval else f"{scores[key]:.3f}"

    return _columns(
        [
            {**described, **{SCORE_NAMES[key]: shown(scores, key) for key in _SCORES}, "note": note}
            for described, scores, note in _rows(sweep)
        ]
    )


def _exact_table(sweep: Sweep) -> dict[str, list[Any]]:
    records = []
    for described, scores, note in _rows(sweep):
        numbers = {
            key + suffix: value
            for key in _SCORES
            for suffix, value in zip(("", "_low", "_high"), _ends(scores, key), strict=True)
        }
        records.append({**described, **numbers, "note": note})
    folders = [f"cells/{cell.result.folder.name}" for cell in sweep.cells]
    return {**_columns(records), "folder": folders + [""] * bool(sweep.nested)}


def _plot(sweep: Sweep) -> Scores:
    """Lines along the last key if its values are numbers; else its values side by side."""
    *others, last = sweep.cells[0].values
    numeric = all(type(cell.values[last]) in (int, float) for cell in sweep.cells)
    along, apart = ([last], others) if numeric or not others else (others, [last])

    series: dict[str, dict[Any, tuple[float, float, float]]] = {}
    for values, result in sweep.cells:
        name = ", ".join(f"{key} = {_text(values[key])}" for key in apart)
        position = values[last] if numeric else ",  ".join(_text(values[key]) for key in along)
        series.setdefault(name, {})[position] = _ends(result.metrics, "accuracy")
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
    readable = readable_table(sweep)
    write_atomically(sweep.folder / "table.csv", csv_text(_exact_table(sweep)))
    write_atomically(sweep.folder / "table.md", markdown_text(readable, sweep.notes))
    write_atomically(sweep.folder / "table.tex", latex_text(readable, sweep.notes))
    write_atomically(sweep.folder / "plot.png", draw(_plot(sweep)))
