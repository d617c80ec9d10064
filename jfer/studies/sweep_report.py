"""A finished sweep as one table and one plot."""

import collections
import dataclasses
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
lazy from matplotlib.figure import Figure

from jfer.evaluation.result import Result
from jfer.reports.coverage import brief_coverage, caveats
from jfer.reports.figures import figure, figure_files
from jfer.reports.intervals import (
    ScoreRecord,
    difference_columns,
    exact_columns,
    interval_note,
    readable_columns,
    resampled_unit,
    with_ends,
)
from jfer.reports.paper import score_tables
from jfer.reports.paper.score_tables import ScoreRow
from jfer.reports.run_page import table_html
from jfer.studies.nested_choice import are_tested_alike
from jfer.tasks.paired import tests_against_first
from jfer.tasks.plots import Scores
from jfer.tasks.task import Task

_NESTED = "nested choice"


class Cell(NamedTuple):
    """One point of a grid: the values of the swept keys, and their run."""

    values: Mapping[str, Any]
    result: Result


@dataclasses.dataclass(frozen=True, eq=False)
class Sweep:
    """A finished sweep, as `sweep` returns it.

    In its tables, `features` is how many the classifier sees, as the median over folds. `seconds`
    is the time of fitting and predicting, without extraction but with compiling, which falls on
    the first cell of each shape. The plot shows the task's plain score, such as accuracy, along
    the last key if its values are numbers.

    Attributes:
        cells: each point of the grid, with its run.
        nested: the scores when each fold chooses a cell on its training subjects, if it can.
        nested_note: what `nested` is, or why there is none.
        folder: where the table, the plot and the cells' runs lie.

    Example:
        >>> import jfer, tempfile
        >>> label, subject = np.arange(12) % 2, np.arange(12) // 4
        >>> data = {"features": np.eye(2)[label], "label": label, "subject": subject}
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     sweep = jfer.sweep("fisher-top", data, grid={"svm.c": [4]}, out=folder)
        >>> sweep.cells[0].values, sweep.nested["chosen_cells"]
        ({'svm.c': 4}, {'0': 0, '1': 0, '2': 0})
        >>> sweep.table()["note"]
        ['best on test', 'nested choice']
    """

    cells: Sequence[Cell]
    nested: Mapping[str, Any] | None
    nested_note: str
    folder: Path

    @property
    def task(self) -> type[Task]:
        """The cells' kind of target."""
        return type(self.cells[0].result.task)

    @property
    def notes(self) -> list[str]:
        """What a reader of the table should know, with each note of the cells' runs once."""
        notes = [
            f"The key {key} changes nothing here: its values give identical predictions."
            for key in _idle_keys(self.cells)
        ]
        notes.append(
            f"The best cell was picked by its {self.task.headline.word} on the test folds, "
            "so its score is optimistic."
        )
        notes.append(self.nested_note)
        left_out = max(len(cell.result.metrics["excluded"]) for cell in self.cells)
        if left_out:
            notes.append(f"Up to {left_out} samples were left out; each cell's report lists them.")
        of_runs = (note for cell in self.cells for note in cell.result.metrics["notes"])
        return [*notes, *dict.fromkeys(of_runs)]

    def table(self) -> dict[str, list[Any]]:
        """The printed columns: a row per cell with rounded scores and 95% intervals."""
        lines = _lines(self)
        scores = readable_columns([line.scores for line in lines], self.task.study_metrics())
        return {**_descriptions(lines), **scores, "note": _joined_remarks(lines)}

    def figures(self) -> dict[str, Figure]:
        """Draw the `plot` as a matplotlib figure, to restyle and save."""
        return {"plot": figure(_plot(self), _warning(self))}

    def _repr_html_(self) -> str:
        return table_html(self.table(), self.notes)


class _Line(NamedTuple):
    """A cell, or the nested choice, in the table."""

    description: Mapping[str, Any]
    scores: ScoreRecord
    remarks: Sequence[str]
    folder: str


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_text, value))}]"
    return value if isinstance(value, str) else json.dumps(value)


def _are_identical(first: Cell, second: Cell) -> bool:
    """Whether two cells gave every sample the same scores."""
    ours, theirs = first.result, second.result
    return (
        ours.task == theirs.task
        and np.array_equal(ours.predictions["id"], theirs.predictions["id"])
        and np.array_equal(ours.outputs, theirs.outputs)
    )


def _idle_keys(cells: Sequence[Cell]) -> Iterator[str]:
    """The keys whose values make no difference, whatever the other keys are."""
    for key in cells[0].values:
        alike = collections.defaultdict(list)
        for cell in cells:
            alike[_text([value for name, value in cell.values.items() if name != key])].append(cell)
        pairs = [(first, other) for first, *others in alike.values() for other in others]
        if pairs and all(itertools.starmap(_are_identical, pairs)):
            yield key


def _remarks(sweep: Sweep, index: int, *, is_best: bool) -> Iterator[str]:
    cell, key = sweep.cells[index], sweep.task.headline.key
    metrics = cell.result.metrics
    if caveats(metrics):
        yield caveats(metrics)
    coverage = brief_coverage(metrics["coverage"], sweep.task)
    if coverage:
        yield coverage
    for row, earlier in enumerate(sweep.cells[:index], start=1):
        if earlier.result.metrics[key] == metrics[key] and _are_identical(cell, earlier):
            yield f"identical to row {row}"
            break
    if is_best:
        yield "best on test"


def _lines(sweep: Sweep) -> list[_Line]:
    headline = sweep.task.headline
    best = headline.best([cell.result.metrics[headline.key] for cell in sweep.cells])
    lines = []
    for index, (values, result) in enumerate(sweep.cells):
        counts = sorted(fold.get("features", "") for fold in result.metrics["per_fold"].values())
        description = {key: _text(value) for key, value in values.items()}
        description |= {"features": counts[len(counts) // 2], "seconds": f"{result.seconds:.1f}"}
        remarks = list(_remarks(sweep, index, is_best=index == best))
        lines.append(_Line(description, result.metrics, remarks, f"cells/{result.folder.name}"))
    if sweep.nested:
        chosen = [sweep.cells[index].result for index in sweep.nested["chosen_cells"].values()]
        remarks = [_NESTED, *{caveats(result.metrics) for result in chosen} - {""}]
        lines.append(_Line(dict.fromkeys(lines[0].description, ""), sweep.nested, remarks, ""))
    return lines


def _descriptions(lines: Sequence[_Line]) -> dict[str, list[Any]]:
    return {key: [line.description[key] for line in lines] for key in lines[0].description}


def _joined_remarks(lines: Sequence[_Line]) -> list[str]:
    return [", ".join(line.remarks) for line in lines]


def _tested(sweep: Sweep) -> tuple[list[_Line], list[str]]:
    """The lines, with each cell tested against the first if they share their samples; and notes."""
    lines, results = _lines(sweep), [cell.result for cell in sweep.cells]
    subjects = results[0].metrics["subjects"]
    unit, notes = resampled_unit(subjects), [interval_note(subjects)]
    if not results[1:] or not all(are_tested_alike(results[0], other) for other in results[1:]):
        return lines, notes
    tests = tests_against_first([result.pooled for result in results], sweep.task.headline)
    for place, test in enumerate(tests, start=1):
        lines[place] = lines[place]._replace(scores={**lines[place].scores, **test})
    return lines, [*notes, f"p is two-sided, from swapping {unit}, with Holm's adjustment."]


def _score_rows(sweep: Sweep, lines: Sequence[_Line]) -> Iterator[ScoreRow]:
    """The rows of an ablation table. Only the CSV file has the seconds."""
    titles = [*sweep.cells[0].values]
    if len({line.description["features"] for line in lines[: len(sweep.cells)]}) > 1:
        titles.append("features")
    for line in lines:
        keys, remarks = {title: line.description[title] for title in titles}, line.remarks
        if not line.folder:
            keys[titles[0]], remarks = _NESTED, remarks[1:]
        competes = bool(line.folder) and line.scores["leak_free"] is not False
        yield ScoreRow(keys, line.scores, remarks, competes)


def _warning(sweep: Sweep) -> str:
    found = dict.fromkeys(caveats(cell.result.metrics) for cell in sweep.cells)
    return ("some cells: " if len(found) > 1 else "") + "; ".join(filter(None, found))


def _plot(sweep: Sweep) -> Scores:
    """Lines along the last key if its values are numbers; else its values side by side."""
    plotted = sweep.task.plotted_metrics()[0]
    *others, last = sweep.cells[0].values
    numeric = all(type(cell.values[last]) in (int, float) for cell in sweep.cells)
    along, apart = ([last], others) if numeric or not others else (others, [last])

    series: dict[str, dict[Any, tuple[float, float, float]]] = {}
    for values, result in sweep.cells:
        name = ", ".join(f"{key} = {_text(values[key])}" for key in apart)
        position = values[last] if numeric else ",  ".join(_text(values[key]) for key in along)
        series.setdefault(name, {})[position] = with_ends(result.metrics, plotted)
    positions = list(next(iter(series.values())))
    if numeric:
        positions.sort()
    return Scores(
        position_label=", ".join(along),
        score_label=f"Test {plotted.word}, 95% interval",
        positions=positions,
        series={name: np.array([at[p] for p in positions]) for name, at in series.items()},
        reference=(_NESTED, sweep.nested[plotted.key]) if sweep.nested else None,
    )


def sweep_files(sweep: Sweep) -> dict[str, bytes | str]:
    """The tables and the plot, by their file names."""
    lines, notes = _tested(sweep)
    metrics, tested = sweep.task.study_metrics(), sweep.task.headline
    scores = [line.scores for line in lines]
    exact = {
        **_descriptions(lines),
        **exact_columns(scores, metrics),
        **difference_columns(scores),
        "note": _joined_remarks(lines),
        "folder": [line.folder for line in lines],
    }
    rows, notes = list(_score_rows(sweep, lines)), [*notes, *sweep.notes]
    table = score_tables.pooled_table("Scores under each setting.", rows, metrics, notes, tested)
    return {
        **score_tables.table_files(exact, table, "sweep"),
        **score_tables.by_dataset_files("sweep", rows, sweep.task.pooled_metrics(), notes, tested),
        **figure_files("plot", _plot(sweep), _warning(sweep)),
    }
