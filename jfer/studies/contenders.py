"""Predictions to compare: a run's, or another tool's in a table."""

import copy
import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from jfer.datasets.people import one_subject_spelling
from jfer.datasets.tables.cells import is_missing
from jfer.datasets.tables.sheets import read_table
from jfer.errors import JferError
from jfer.evaluation.coverage import coverage_notes
from jfer.media.files import printable
from jfer.reports.tables import as_written
from jfer.store import run_folder
lazy from jfer.methods.presets import is_built_in


@dataclasses.dataclass(frozen=True, eq=False)
class Entry:
    """Its columns are in the order of `ids`. `leak_free` is None where jfer cannot know."""

    name: str
    ids: np.ndarray
    predicted: np.ndarray  # one row per seed
    known: Mapping[str, np.ndarray]  # `label` and `subject`, where it has them
    leak_free: bool | None
    protocol: str = ""
    seed: int = 0
    coverage: tuple[str, ...] = ()  # what its scores leave out


def _from_table(file: Path, name: str, *, is_run: bool = False) -> Entry:
    table = read_table(file, required=("predicted",))
    columns = {
        key: np.array([*map(as_written, cells)], str) for key, cells in table.columns.items()
    }
    if (ids := columns.get("id", columns.get("path"))) is None or not len(ids):
        raise JferError(f"{file} needs rows under the columns id (or path) and predicted.")
    for key in columns.keys() & {"predicted", "label", "subject"} if not is_run else ():
        kind = "subject" if key == "subject" else "label"
        columns[key] = np.array(
            ["" if is_missing(cell, kind) else cell for cell in columns[key].tolist()], str
        )
    if (blank := columns["predicted"] == "").any():
        raise JferError(f"{table.locate(int(blank.argmax()))}: the prediction is blank.")
    seeds = columns.get("seed", np.zeros(len(ids)))
    rows = np.lexsort((ids, seeds))
    distinct, counts = np.unique(ids, return_counts=True)
    if not np.array_equal(ids[rows], np.tile(distinct, count := len(set(seeds.tolist())))):
        odd = distinct[np.argmax(counts != count)]
        raise JferError(
            f"{file} must list each sample once for each seed, and does not for '{odd}'."
        )
    first = rows[: len(distinct)]
    known = {
        key: columns[key][first] for key in ("label", "subject") if all(columns.get(key, [""]))
    }
    if "subject" in known and not is_run:
        subjects = one_subject_spelling(known["subject"].tolist())
        known["subject"] = np.array(subjects)
    marked = "false" in np.char.lower(columns.get("leak_free", np.array([""])))
    return Entry(
        name,
        distinct,
        columns["predicted"][rows].reshape(count, -1),
        known,
        False if marked else None,
    )


def read_entry(path: Path) -> Entry:
    if path.is_file():
        return _from_table(path, printable(path.name))
    if not (path / "metrics.json").is_file():
        raise JferError(f"{path} is neither a finished run's folder nor a table of predictions.")
    try:
        metrics, run = (
            json.loads((path / name).read_bytes()) for name in ("metrics.json", "run.json")
        )
        if metrics["format_version"] > run_folder.FORMAT_VERSION:
            raise JferError(f"{path} was written by a newer jfer. Upgrade jfer.")
        # jfer 0.2.1 called a user's own fit leak-free without auditing it.
        is_checked = "audited" in metrics or is_built_in(metrics["method"])
        facts = {
            "leak_free": metrics["leak_free"] and (is_checked or None),
            "coverage": tuple(coverage_notes(metrics)) if "coverage" in metrics else (),
            "protocol": str(metrics["protocol"]),
            "seed": run["config"]["seed"],
        }
    except (ValueError, KeyError, TypeError) as error:
        raise JferError(f"The records in {path} are damaged. Run its command again.") from error
    return copy.replace(
        _from_table(path / "predictions.csv", printable(path.resolve().name), is_run=True), **facts
    )
