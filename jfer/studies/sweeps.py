"""One experiment for each point of a grid over config keys, and an honest choice among them."""

import itertools
import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jfer.config import flatten
from jfer.datasets.loading import DataLike
from jfer.errors import JferError
from jfer.evaluation.inputs import ExperimentInputs
from jfer.evaluation.run import run_experiment
from jfer.methods.contract import Method
from jfer.methods.presets import ConfigLike, load_config, split_sweep
from jfer.parallel.cluster import require_one_process
from jfer.reports.figures import figure_names
from jfer.reports.paper.score_tables import BY_DATASET, table_names
from jfer.runtime import configure, fixed_jax_settings
from jfer.storage import digest
from jfer.store import outputs, run_folder
from jfer.studies.inner_scores import inner_scores
from jfer.studies.nested_choice import choose_nested
from jfer.studies.sweep_report import Cell, Sweep, sweep_files
from jfer.types import Progress, no_progress

_MOST_CELLS = 1000
_RECORD = "sweep.json"
_CONTENTS = outputs.Contents(
    "sweep",
    (*table_names(), *table_names(BY_DATASET), *figure_names("plot"), _RECORD),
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
    count = math.prod(map(len, grid.values()))
    if count > _MOST_CELLS:
        raise JferError(f"The grid has {count:,} cells, and the limit is {_MOST_CELLS:,}.")
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def _default_names(methods: Sequence[Method], first: ExperimentInputs) -> Iterator[str]:
    """The folder's name under each of the data's hashes."""
    for hashes in first.data_hashes(run_folder.DEFAULT_HOME):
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

    Args:
        config: as for `evaluate`. It may have a `sweep` table.
        data: as for `evaluate`.
        grid: dotted keys and their lists of values, on top of the config's `sweep` table.
        out: the sweep's folder; by default one under `checkpoints/`.
        overrides: keys that have one value in all cells.
        progress: called with a stage's name, the work done and the work in all.

    Returns:
        Each cell's run, and the scores of the nested choice, in which each fold takes the cell
        that is best on its own training subjects.

    Example:
        >>> import numpy as np, tempfile
        >>> label, subject = np.arange(12) % 2, np.arange(12) // 4
        >>> data = {"features": np.eye(2)[label], "label": label, "subject": subject}
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     result = sweep("fisher-top", data, grid={"svm.c": [1, 4]}, out=folder)
        >>> [cell.values for cell in result.cells], result.nested["uf1"]
        ([{'svm.c': 1}, {'svm.c': 4}], 1.0)
    """
    base, stored_grid = split_sweep(config)
    fixed = flatten(overrides or {})
    stored_grid = {key: values for key, values in stored_grid.items() if key not in fixed}
    points = _points(stored_grid | flatten(grid or {}))
    methods = [load_config(base, fixed | point) for point in points]  # any mistake stops it now
    if len({method.task_type for method in methods}) > 1:
        raise JferError("The cells of a sweep must have one task. Take 'task' out of the grid.")

    configure()
    require_one_process("A sweep")
    inputs = ExperimentInputs.read(methods[0], data)
    if out:
        folder = Path(out).expanduser()
    else:
        folder = run_folder.find_folder(run_folder.DEFAULT_HOME, _default_names(methods, inputs))

    def read(cell: int) -> tuple[ExperimentInputs, Path]:
        """A cell's inputs and folder. Only one cell's features are in memory at a time."""
        nonlocal inputs
        inputs = ExperimentInputs.read(methods[cell], data, previous=inputs)
        return inputs, inputs.folder_in(folder / "cells")

    with outputs.hold_folder(folder, _contents(folder)):
        if not (folder / _RECORD).exists():
            outputs.write_files(folder, _CONTENTS, _record([], None))
        cells = []
        for index, point in enumerate(points):
            progress("Cells", index, len(points))
            cells.append(Cell(point, run_experiment(*read(index), progress)))
        progress("Cells", len(points), len(points))

        nested = choose_nested(
            [cell.result for cell in cells],
            lambda cell: inner_scores(*read(cell), progress),
            methods[0].seed,
        )
        result = Sweep(cells, nested.scores, nested.note, folder)
        outputs.replace_files(
            folder, _CONTENTS, sweep_files(result) | _record(cells, nested.scores)
        )
    return result
