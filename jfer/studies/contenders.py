"""Predictions to compare: a run's, or another tool's in a table."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jfer.datasets.people import one_subject_spelling
from jfer.datasets.tables.cells import is_missing
from jfer.datasets.tables.headers import column_of
from jfer.datasets.tables.sheets import read_table
from jfer.errors import JferError
from jfer.evaluation.saved_run import load_run
from jfer.media.files import printable
from jfer.reports.coverage import coverage_notes
from jfer.reports.tables import as_written
from jfer.tasks.prediction_tables import PredictionTable
from jfer.tasks.registry import DEFAULT_TASK, TASKS
from jfer.tasks.task import Task
lazy from jfer.methods.presets import is_built_in


class RunFacts(NamedTuple):
    """What a run's records say. `leak_free` is None where jfer cannot know."""

    task: type[Task]
    leak_free: bool | None
    protocol: str = ""
    seed: int = 0
    coverage_notes: Sequence[str] = ()


class Contender(NamedTuple):
    """One row of a comparison."""

    table: PredictionTable
    facts: RunFacts


def _read_facts(folder: Path) -> RunFacts:
    if not (folder / "metrics.json").is_file():
        raise JferError(f"{folder} is neither a finished run's folder nor a table of predictions.")
    run = load_run(folder)
    metrics, leak_free = run.metrics, run.metrics["leak_free"]
    if leak_free and "audited" not in metrics and not is_built_in(metrics["method"]):
        leak_free = None  # jfer 0.2.1 called a user's own fit leak-free without auditing it
    notes = coverage_notes(metrics["coverage"], run.task) if "coverage" in metrics else ()
    return RunFacts(run.task, leak_free, metrics["protocol"], run.record["config"]["seed"], notes)


def _rows_by_seed(file: Path, ids: np.ndarray, seeds: np.ndarray) -> Int[np.ndarray, "seeds N"]:
    """For each seed, the table's rows in the order of their ids."""
    rows = np.lexsort((ids, seeds))
    distinct, counts = np.unique(ids, return_counts=True)
    seed_count = len(np.unique(seeds))
    if not np.array_equal(ids[rows], np.tile(distinct, seed_count)):
        odd = distinct[np.argmax(counts != seed_count)]
        raise JferError(
            f"{file} must list each sample once for each seed, and does not for '{odd}'."
        )
    return rows.reshape(seed_count, -1)


def _read_predictions(file: Path, name: str, task: type[Task], *, is_run: bool) -> PredictionTable:
    table = read_table(file, task.required_columns, task.answer_header)
    texts = {key: np.array([*map(as_written, cells)], str) for key, cells in table.columns.items()}
    if not texts.keys() & {"id", "path"}:  # such as `video`
        texts = {"path" if column_of(key) == "path" else key: cells for key, cells in texts.items()}
    if not len(texts.get("id", texts.get("path", ()))):
        wanted = " and ".join(["id (or path)", *task.required_columns])
        raise JferError(f"{file} needs rows under the columns {wanted}.")
    columns = dict(task.tidy_table(texts, table.locate, is_run=is_run))
    if "subject" in columns and not is_run:
        cells = columns["subject"].tolist()
        if any(is_missing(cell, "subject") for cell in cells):
            del columns["subject"]
        else:
            columns["subject"] = np.array(one_subject_spelling(cells))
    ids = columns["id" if "id" in columns else "path"]
    rows = _rows_by_seed(file, ids, columns.get("seed", np.zeros(len(ids))))
    by_seed = {key: cells[rows] for key, cells in columns.items()}
    return PredictionTable(name, ids[rows[0]], by_seed, is_run)


def _task_of_table(file: Path) -> type[Task]:
    """The task whose kind of table it is."""
    headers = read_table(file, (), column_of).columns.keys()
    return next((task for task in TASKS.values() if task.is_own_table(headers)), DEFAULT_TASK)


def _check_samples(tables: Sequence[PredictionTable]) -> None:
    first = tables[0]
    for other in tables[1:]:
        odd = np.setxor1d(first.ids, other.ids)
        if len(odd):
            has, lacks = (first, other) if odd[0] in first.ids else (other, first)
            raise JferError(
                f"{has.name} has the sample '{odd[0]}' and {lacks.name} does not ({len(odd)} "
                "differ). Only runs on the same samples can be compared."
            )


def read_contenders(paths: Sequence[Path]) -> list[Contender]:
    """Read runs' folders and tables of the same samples. A table takes the task of the runs."""
    runs = {path: _read_facts(path) for path in paths if not path.is_file()}
    tasks = {facts.task for facts in runs.values()}
    if len(tasks) > 1:
        listed = " and ".join(sorted(task.name for task in tasks))
        raise JferError(f"The runs are of the tasks {listed}. Compare runs of one task.")
    (task,) = tasks or {_task_of_table(paths[0])}
    names = [printable((path.resolve() if path in runs else path).name) for path in paths]
    if len(set(names)) < len(names):
        names = [printable(path) for path in paths]

    contenders = []
    for path, name in zip(paths, names, strict=True):
        if path in runs:
            table = _read_predictions(path / "predictions.csv", name, task, is_run=True)
            contenders.append(Contender(table, runs[path]))
        else:
            table = _read_predictions(path, name, task, is_run=False)
            is_marked = "false" in np.strings.lower(table.columns.get("leak_free", np.array([""])))
            contenders.append(Contender(table, RunFacts(task, False if is_marked else None)))
    tables = task.on_same_samples([contender.table for contender in contenders])
    _check_samples(tables)
    return [one._replace(table=table) for one, table in zip(contenders, tables, strict=True)]
