"""One experiment for each point of a grid over config keys, and an honest choice among them."""

import itertools
import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jfer.config import flatten
from jfer.datasets.loading import DataLike
from jfer.errors import JferError
from jfer.evaluation.experiment import run_experiment
from jfer.evaluation.inputs import Experiment, Inputs
from jfer.evaluation.result import Result
from jfer.methods.contract import Method
from jfer.methods.presets import ConfigLike, load_config, split_sweep
from jfer.parallel.cluster import require_one_process
from jfer.reports.tables import TABLE_FILES
from jfer.runtime import configure, fixed_jax_settings
from jfer.storage import digest
from jfer.store import outputs, run_folder
from jfer.studies.sweep_report import Cell, Sweep, sweep_files
from jfer.tasks.metrics import score_predictions
from jfer.types import Progress, no_progress

_MOST_CELLS = 1000
_RECORD = "sweep.json"
_CONTENTS = outputs.Contents(
    "sweep",
    (*TABLE_FILES, "plot.png", _RECORD),
    _RECORD,
    frozenset({"format_version", "cells", "nested"}),
)


def _points(grid: Mapping[str, Any]) -> list[dict[str, Any]]:
    if not grid:
        raise JferError(
            "A sweep needs a grid: a [sweep] table in the config, or --grid 'KEY=[VALUE, ...]'."
        )
    for key, values in grid.items():
        if not isinstance(values, list | tuple | range) or not values:
            raise JferError(f"The grid for '{key}' must be a list of values, not {values!r}.")
    if (count := math.prod(map(len, grid.values()))) > _MOST_CELLS:
        raise JferError(f"The grid has {count:,} cells, and the limit is {_MOST_CELLS:,}.")
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def _tested_alike(first: Result, second: Result) -> bool:
    return np.array_equal(first.folds, second.folds) and all(
        np.array_equal(first.predictions[key], second.predictions[key]) for key in ("id", "label")
    )


def _nested_choice(cells: Sequence[Cell], seed: int) -> tuple[dict[str, Any] | None, str]:
    """Let each fold take the cell with the best score on its own training subjects.

    Returns the scores of those pooled predictions, or None, and a sentence that explains either.
    """
    candidates = {
        i: cell.result for i, cell in enumerate(cells) if cell.result.metrics["leak_free"]
    }
    if not candidates:
        return None, "There is no nested choice, since no cell is leak-free."
    first = next(iter(candidates.values()))
    if not all(_tested_alike(first, other) for other in candidates.values()):
        return None, "There is no nested choice, since the cells differ in their samples or folds."

    predicted, chosen = np.empty(len(first.folds), object), {}
    for fold in first.metrics["per_fold"]:
        inner = {i: one.metrics["per_fold"][fold].get("inner_uf1") for i, one in candidates.items()}
        if None in inner.values():
            return None, "There is no nested choice, since the method reports no inner score."
        chosen[fold] = max(inner, key=inner.__getitem__)
        rows = first.folds == fold
        predicted[rows] = candidates[chosen[fold]].predictions["predicted"][rows]

    classes, columns = tuple(first.metrics["classes"]), first.predictions
    labels, guesses = (np.array(list(map(classes.index, c))) for c in (columns["label"], predicted))
    groups = columns["subject" if first.metrics["subjects"] else "id"]
    count = first.metrics["samples"]  # of one seed
    scores = score_predictions(labels[:count], guesses, groups[:count], classes, seed)
    return {**scores, "chosen_cells": chosen}, (
        "In the nested choice, each fold takes the leak-free cell with the best UF1 on inner "
        "splits of its training subjects. That is the figure to report."
    )


def _default_names(methods: Sequence[Method], first: Inputs) -> Iterator[str]:
    for hashes in first.data_hashes():
        names = [run_folder.folder_name(method, first.dataset, hashes) for method in methods]
        yield f"sweep-{names[0].rpartition('-')[0]}-{digest(names)[:8]}"


def _contents(folder: Path) -> outputs.Contents:
    """A sweep that jfer 0.2.1 began and never finished has runs, and a record of its version."""
    if any(folder.glob("cells/*/run.json")):
        return _CONTENTS._replace(keys=frozenset({"format_version"}))
    return _CONTENTS


def _record(cells: Sequence[Cell], nested: Mapping[str, Any] | None) -> dict[str, str]:
    listed = [{"values": cell.values, "folder": cell.result.folder.name} for cell in cells]
    record = {"format_version": run_folder.FORMAT_VERSION, "cells": listed, "nested": nested}
    return {_RECORD: json.dumps(record, indent=2)}


@fixed_jax_settings()
def sweep(
    config: ConfigLike,
    data: DataLike,
    *,
    grid: Mapping[str, Sequence[Any]] | None = None,
    out: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    progress: Progress = no_progress,
) -> Sweep:
    """Evaluate every combination of some config values, as `jfer sweep` does. It resumes.

    `grid` maps dotted keys to their values, on top of the config's `sweep` table. A key in
    `overrides` has that one value. The other arguments are those of `evaluate`.
    """
    base, stored_grid = split_sweep(config)
    fixed = flatten(overrides or {})
    stored_grid = {key: values for key, values in stored_grid.items() if key not in fixed}
    points = _points(stored_grid | flatten(grid or {}))
    methods = [load_config(base, fixed | point) for point in points]  # any mistake stops it now

    configure()
    require_one_process("A sweep")
    inputs = Inputs.read(methods[0], data)
    if out:
        folder = Path(out).expanduser()
    else:
        folder = run_folder.find_folder(run_folder.DEFAULT_HOME, _default_names(methods, inputs))
    with outputs.hold_folder(folder, _contents(folder)):
        if not (folder / _RECORD).exists():
            outputs.write_files(folder, _CONTENTS, _record([], None))
        cells: list[Cell] = []
        for point, method in zip(points, methods, strict=True):
            progress("Cells", len(cells), len(points))
            inputs = Inputs.read(method, data, inputs)
            experiment = Experiment.set_up(inputs, inputs.folder_in(folder / "cells"), progress)
            cells.append(Cell(point, run_experiment(experiment, progress)))
            del experiment  # or its features would be held beside the next cell's
        progress("Cells", len(cells), len(points))

        result = Sweep(cells, *_nested_choice(cells, methods[0].seed), folder)
        outputs.write_files(folder, _CONTENTS, sweep_files(result) | _record(cells, result.nested))
    return result
