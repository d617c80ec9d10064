"""Several runs on the same samples in one table, each tested against the first."""

import dataclasses
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
lazy from matplotlib.figure import Figure

from jfer.config import PROTOCOL_NAMES
from jfer.errors import JferError
from jfer.evaluation.result import Result
from jfer.reports.coverage import caveats
from jfer.reports.figures import figure, figure_files, figure_names
from jfer.reports.intervals import (
    difference_columns,
    exact_columns,
    interval_note,
    readable_columns,
    resampled_unit,
    with_ends,
)
from jfer.reports.paper import score_tables
from jfer.reports.paper.score_tables import BY_DATASET, ScoreRow, table_names
from jfer.reports.run_page import table_html
from jfer.storage import digest
from jfer.store import outputs, run_folder
from jfer.studies.by_source import scores_with_sources
from jfer.studies.contenders import Contender, read_contenders
from jfer.tasks.bootstrap import Predictions
from jfer.tasks.paired import metric_to_test, tests_against_first
from jfer.tasks.plots import Scores
from jfer.tasks.prediction_tables import agreed_column
from jfer.tasks.task import Metric, Task
lazy from jfer.methods.presets import is_built_in

_RECORD = "comparison.json"
_CONTENTS = outputs.Contents(
    "comparison",
    (*table_names(), *table_names(BY_DATASET), *figure_names("plot"), _RECORD),
    _RECORD,
    frozenset({"format_version", "score", "rows"}),
)


def _remark(row: Mapping[str, Any]) -> str:
    if row["leak_free"] is None:
        return ", ".join(["not known to be leak-free", *["adapted"] * row["adapted"]])
    return caveats(row)


def _difference_text(row: Mapping[str, Any]) -> str:
    text, interval = f"{row['difference']:+.3f}", row["difference_interval"]
    return f"{text} ({interval[0]:+.3f} to {interval[1]:+.3f})" if interval else text


@dataclasses.dataclass(frozen=True, eq=False)
class Comparison:
    """A finished comparison, as `compare` returns it.

    Attributes:
        rows: for each `run`, scores as in `metrics.json`, `leak_free`, `adapted`, and from the
            second on the `difference` from the first, its `difference_interval` and Holm's `p`.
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
            "Note": list(map(_remark, self.rows)),
        }

    def figures(self) -> dict[str, Figure]:
        """Draw the `plot` as a matplotlib figure, to restyle and save."""
        return {"plot": figure(_plot(self))}

    def _repr_html_(self) -> str:
        return table_html(self.table(), self.notes)


def _rows(
    contenders: Sequence[Contender], predictions: Sequence[Predictions], tested: Metric
) -> list[dict[str, Any]]:
    tables = [one.table for one in contenders]
    # Another tool may spell the sources otherwise, so those of a run come first.
    sources = agreed_column([table for table in tables if table.is_run] or tables[:1], "dataset")
    tests = [{}, *tests_against_first(predictions, tested)]
    return [
        {
            "run": table.name,
            "leak_free": facts.leak_free,
            "adapted": "true" in table.columns.get("adapted", ()),
            **scores_with_sources(one, sources, facts.seed),
            **test,
        }
        for (table, facts), one, test in zip(contenders, predictions, tests, strict=True)
    ]


def _named(contenders: Sequence[Contender], names: Sequence[str]) -> list[Contender]:
    """The contenders under the names given; else, if that tells them apart, by their methods."""
    if names and not len(names) == len(set(names)) == len(contenders):
        raise JferError(
            f"There are {len(contenders)} runs and {len(set(names))} different names. "
            "Give each run its own --name, or give none."
        )
    names = names or [_method_in(one.table.name) for one in contenders]
    if len(set(names)) < len(contenders):
        return list(contenders)
    pairs = zip(contenders, names, strict=True)
    return [one._replace(table=one.table._replace(name=name)) for one, name in pairs]


def _method_in(name: str) -> str:
    """The method in the name that jfer gives a run's folder. Any other name stays."""
    parts = name.split("-") if re.search(r"-[0-9a-f]{8}$", name) else []
    starts = ("-".join(parts[:count]) for count in range(1, len(parts)))
    return next(filter(is_built_in, starts), name)


def _notes(
    contenders: Sequence[Contender], predictions: Sequence[Predictions], *, has_subjects: bool
) -> Iterator[str]:
    unit, groups = resampled_unit(has_subjects), predictions[0].groups
    of_subjects = f" of {len(np.unique(groups))} subjects" if has_subjects else ""
    yield f"All rows are of the same {len(groups):,} samples{of_subjects}."
    for table, facts in contenders:
        yield from (f"{table.name}: {note}" for note in facts.coverage_notes)
    yield interval_note(has_subjects)
    if len(contenders) > 1:
        adjusted = ", with Holm's adjustment" if len(contenders) > 2 else ""
        yield f"p is two-sided, from swapping {unit} between a run and the first{adjusted}."
    if any(len(one.by_seed) > 1 for one in predictions):
        yield "A run with several seeds counts as its mean over them."
    protocols = {PROTOCOL_NAMES.get(one.facts.protocol, "") for one in contenders} - {""}
    if len(protocols) > 1:
        yield f"The runs differ in their protocols: {', '.join(sorted(protocols))}."


def _plot(result: Comparison) -> Scores:
    rows, task, tested = result.rows, result.task, metric_to_test(result.task, result.score)
    return Scores(
        position_label="",
        score_label=f"{tested.title}, 95% interval",
        positions=[f"{row['run']}\n{_remark(row)}".rstrip("\n") for row in rows],
        series={"": np.array([with_ends(row, tested) for row in rows])},
        reference=(task.trivial_title, rows[0][task.trivial_key][tested.key]),
    )


def _write(result: Comparison, tested: Metric) -> None:
    rows, metrics, notes = result.rows, result.task.pooled_metrics(), result.notes
    exact = {
        "run": [row["run"] for row in rows],
        **exact_columns(rows, metrics),
        **difference_columns(rows),
        **{name: [row[name] for row in rows] for name in ("leak_free", "adapted")},
    }
    shown = [
        ScoreRow(
            {"Run": row["run"]},
            row,
            remarks=list(filter(None, [_remark(row)])),
            competes=row["leak_free"] is not False,
        )
        for row in rows
    ]
    table = score_tables.pooled_table("Scores on the same samples.", shown, metrics, notes, tested)
    record = {"format_version": run_folder.FORMAT_VERSION, "score": tested.key, "rows": rows}
    files: dict[str, bytes | str] = {
        _RECORD: json.dumps(record, indent=2, ensure_ascii=False),
        **score_tables.table_files(exact, table, "comparison"),
        **score_tables.by_dataset_files("comparison", shown, metrics, notes, tested),
        **figure_files("plot", _plot(result)),
    }
    outputs.replace_files(result.folder, _CONTENTS, files)


def compare(
    *runs: Result | str | os.PathLike[str],
    score: str | None = None,
    names: Sequence[str] = (),
    out: str | os.PathLike[str] | None = None,
) -> Comparison:
    """Score runs by one set of rules, and test each against the first, as `jfer compare` does.

    Args:
        runs: results, runs' folders, or other tools' tables with the columns `id` and `predicted`.
            All must be of the same samples.
        score: the key of the score whose differences are tested; by default the task's main one.
        names: what the tables call the runs; by default their folders, or their methods if jfer
            named the folders.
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
    contenders = _named(read_contenders(paths), names)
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
