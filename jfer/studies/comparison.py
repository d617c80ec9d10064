"""Several runs on the same samples in one table, each tested against the first."""

import dataclasses
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jfer.errors import JferError
from jfer.evaluation.result import Result
from jfer.reports.figures import draw
from jfer.reports.intervals import exact_columns, readable_columns, with_ends
from jfer.reports.panels import Scores
from jfer.reports.tables import TABLE_FILES, table_files
from jfer.storage import digest
from jfer.store import outputs, run_folder
from jfer.studies.contenders import Contender, read_contenders
from jfer.tasks.bootstrap import Predictions, score_predictions
from jfer.tasks.paired import holm, metric_to_test, paired_difference
from jfer.tasks.prediction_tables import agreed_column
from jfer.tasks.task import Metric, Task

_RECORD = "comparison.json"
_CONTENTS = outputs.Contents(
    "comparison",
    (*TABLE_FILES, "plot.png", _RECORD),
    _RECORD,
    frozenset({"format_version", "score", "rows"}),
)
_MARKS = {True: "", False: "NOT leak-free", None: "not known to be leak-free"}


def _difference_text(row: Mapping[str, Any]) -> str:
    text, interval = f"{row['difference']:+.3f}", row["difference_interval"]
    return f"{text} ({interval[0]:+.3f} to {interval[1]:+.3f})" if interval else text


@dataclasses.dataclass(frozen=True, eq=False)
class Comparison:
    """A finished comparison, as `compare` returns it.

    Attributes:
        rows: for each `run`, scores as in `metrics.json`, `leak_free`, and from the second on the
            `difference` from the first, its `difference_interval` and its adjusted `p`.
        score: the score whose differences are tested.
        notes: how to read the table.
        folder: where the tables and the plot lie.
        task: the runs' kind of target.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     first, second = Path(folder, "first.csv"), Path(folder, "second.csv")
        ...     _ = first.write_text("id,label,predicted\\n1,joy,joy\\n2,fear,joy\\n")
        ...     _ = second.write_text("id,predicted\\n1,joy\\n2,fear\\n")
        ...     comparison = compare(first, second, score="uar", out=Path(folder, "out"))
        >>> [comparison.rows[1][key] for key in ("run", "difference", "p")]
        ['second.csv', 0.5, 1.0]
    """

    rows: Sequence[Mapping[str, Any]]
    score: str
    notes: Sequence[str]
    folder: Path
    task: type[Task]

    def table(self) -> dict[str, list[str]]:
        """The columns that `jfer compare` prints: rounded scores, with 95% intervals."""
        others, tested = self.rows[1:], metric_to_test(self.task, self.score)
        return {
            "Run": [row["run"] for row in self.rows],
            **readable_columns(self.rows, self.task.pooled_metrics()),
            f"{tested.title} less the first": ["", *map(_difference_text, others)],
            "p": ["", *(f"{row['p']:.2g}" for row in others)],
            "Note": [_MARKS[row["leak_free"]] for row in self.rows],
        }


def _rows(
    contenders: Sequence[Contender], predictions: Sequence[Predictions], tested: Metric
) -> list[dict[str, Any]]:
    rows = [
        {"run": table.name, "leak_free": facts.leak_free, **score_predictions(one, facts.seed)}
        for (table, facts), one in zip(contenders, predictions, strict=True)
    ]
    tests = [paired_difference(predictions[0], other, tested) for other in predictions[1:]]
    for row, test, p in zip(rows[1:], tests, holm([test.p for test in tests]), strict=True):
        row |= {"difference": test.value, "difference_interval": test.interval, "p": p}
    return rows


def _notes(
    contenders: Sequence[Contender], predictions: Sequence[Predictions], *, has_subjects: bool
) -> Iterator[str]:
    unit, groups = "subjects" if has_subjects else "samples", predictions[0].groups
    of_subjects = f" of {len(np.unique(groups))} subjects" if has_subjects else ""
    yield f"{len(groups)} samples{of_subjects}."
    for table, facts in contenders:
        yield from (f"{table.name}: {note}" for note in facts.coverage_notes)
    yield f"Brackets are 95% intervals from a bootstrap over {unit}."
    if len(contenders) > 1:
        adjusted = ", with Holm's adjustment" if len(contenders) > 2 else ""
        yield f"p is two-sided, from swapping {unit} between a run and the first{adjusted}."
    if any(len(one.by_seed) > 1 for one in predictions):
        yield "A run with several seeds counts as its mean over them."
    protocols = {contender.facts.protocol for contender in contenders} - {""}
    if len(protocols) > 1:
        yield f"The runs differ in their protocols: {', '.join(sorted(protocols))}."


def _plot(result: Comparison, tested: Metric) -> Scores:
    rows, task = result.rows, result.task
    return Scores(
        position_label="",
        score_label=f"{tested.title}, 95% interval",
        positions=[f"{row['run'][-50:]}\n{_MARKS[row['leak_free']]}".rstrip("\n") for row in rows],
        series={"": np.array([with_ends(row, tested) for row in rows])},
        reference=(task.trivial_title, rows[0][task.trivial_key][tested.key]),
    )


def _write(result: Comparison, tested: Metric) -> None:
    rows = result.rows
    exact = {
        "run": [row["run"] for row in rows],
        **exact_columns(rows, result.task.pooled_metrics()),
        **{name: [row.get(name) for row in rows] for name in ("difference", "p", "leak_free")},
    }
    record = {"format_version": run_folder.FORMAT_VERSION, "score": tested.key, "rows": rows}
    files: dict[str, bytes | str] = {
        _RECORD: json.dumps(record, indent=2, ensure_ascii=False),
        **table_files(exact, result.table(), result.notes),
        "plot.png": draw(_plot(result, tested)),
    }
    outputs.write_files(result.folder, _CONTENTS, files)


def compare(
    *runs: Result | str | os.PathLike[str],
    score: str | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Comparison:
    """Score runs by one set of rules, and test each against the first, as `jfer compare` does.

    Args:
        runs: results, runs' folders, or other tools' tables with the columns `id` and `predicted`.
            All must be of the same samples.
        score: the key of the score whose differences are tested; by default the task's main one.
        out: the folder for the tables and the plot; by default one under `checkpoints/`.

    Returns:
        Each run's scores, and its paired difference from the first.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     theirs = Path(folder, "theirs.csv")
        ...     _ = theirs.write_text("id,label,predicted\\n1,joy,joy\\n2,fear,joy\\n")
        ...     comparison = compare(theirs, out=Path(folder, "comparison"))
        >>> comparison.table()["Accuracy"]
        ['0.500 (0.00–1.00)']
    """
    if not runs:
        raise JferError("Give at least one run.")
    paths = [run.folder if isinstance(run, Result) else Path(run).expanduser() for run in runs]
    contenders = read_contenders(paths)
    task_type, tables = contenders[0].facts.task, [one.table for one in contenders]
    tested = metric_to_test(task_type, score)
    task, targets, predicted = task_type.from_tables(tables)
    subjects = agreed_column(tables, "subject")
    groups = tables[0].ids if subjects is None else subjects
    predictions = [Predictions(task, targets, by_seed, groups) for by_seed in predicted]

    name = f"compare-{digest([tested.key, [str(path.resolve()) for path in paths]])[:8]}"
    folder = Path(out).expanduser() if out else run_folder.DEFAULT_HOME / name
    with outputs.hold_folder(folder, _CONTENTS):
        rows = _rows(contenders, predictions, tested)
        notes = list(_notes(contenders, predictions, has_subjects=subjects is not None))
        result = Comparison(rows, tested.key, notes, folder, task_type)
        _write(result, tested)
    return result
