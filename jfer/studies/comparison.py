"""Several runs on the same samples in one table, each tested against the first."""

import copy
import dataclasses
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from natsort import natsorted

from jfer.datasets.columns import MOST_CLASSES
from jfer.datasets.spellings import label_key
from jfer.errors import JferError
from jfer.evaluation.result import SCORE_NAMES, Result
from jfer.media.files import printable
from jfer.reports.figures import draw
from jfer.reports.panels import Scores
from jfer.reports.tables import TABLE_FILES, table_files
from jfer.storage import digest
from jfer.store import outputs, run_folder
from jfer.studies.contenders import Entry, read_entry
from jfer.tasks.metrics import ends, score_columns, score_predictions, with_interval
from jfer.tasks.paired import holm, paired_difference

SCORES = ("uf1", "uar", "accuracy")

_RECORD = "comparison.json"
_CONTENTS = outputs.Contents(
    "comparison",
    (*TABLE_FILES, "plot.png", _RECORD),
    _RECORD,
    frozenset({"format_version", "score", "rows"}),
)
_MARKS = {True: "", False: "NOT leak-free", None: "not known to be leak-free"}


@dataclasses.dataclass(frozen=True, eq=False)
class Comparison:
    """A finished comparison.

    Attributes:
        rows: for each `run`, scores as in `metrics.json`, `leak_free`, and from the second on the
            `difference` from the first, its `difference_interval` and its adjusted `p`.
        score: the score whose differences are tested.
        notes: how to read the table.
        folder: where the tables and the plot lie.
    """

    rows: Sequence[Mapping[str, Any]]
    score: str
    notes: Sequence[str]
    folder: Path

    def table(self) -> dict[str, list[str]]:
        """Scores rounded, with their 95% intervals in brackets."""

        def difference(row: Mapping[str, Any]) -> str:
            interval = " to ".join(f"{end:+.3f}" for end in row["difference_interval"] or ())
            return f"{row['difference']:+.3f}" + f" ({interval})" * bool(interval)

        others = self.rows[1:]
        return {
            "Run": [row["run"] for row in self.rows],
            **{SCORE_NAMES[key]: [with_interval(row, key) for row in self.rows] for key in SCORES},
            f"{SCORE_NAMES[self.score]} less the first": ["", *map(difference, others)],
            "p": ["", *(f"{row['p']:.2g}" for row in others)],
            "Note": [_MARKS[row["leak_free"]] for row in self.rows],
        }


def _shared(entries: Sequence[Entry], column: str) -> np.ndarray | None:
    """A column on which all that have it agree."""
    if not (having := [entry for entry in entries if column in entry.known]):
        return None
    first = having[0]
    for other in having[1:]:
        for name, a, b in zip(first.ids, first.known[column], other.known[column], strict=True):
            if label_key(a) != label_key(b):
                raise JferError(
                    f"The {column} of '{name}' is '{a}' in {first.name} and '{b}' in {other.name}. "
                    "Only runs on the same samples can be compared."
                )
    return first.known[column]


def _check_samples(entries: Sequence[Entry]) -> None:
    first = entries[0]
    for other in entries[1:]:
        if len(odd := np.setxor1d(first.ids, other.ids)):
            has, lacks = (first, other) if odd[0] in first.ids else (other, first)
            raise JferError(
                f"{has.name} has the sample '{odd[0]}' and {lacks.name} does not ({len(odd)} "
                "differ). Only runs on the same samples can be compared."
            )


def _numbered(entry: Entry, classes: Sequence[str]) -> np.ndarray:
    number = {label_key(name): index for index, name in enumerate(classes)}
    names, places = np.unique(entry.predicted, return_inverse=True)
    if unknown := [name for name in names.tolist() if label_key(name) not in number]:
        raise JferError(
            f"{entry.name} predicts '{unknown[0]}', and the labels are: {', '.join(classes)}."
        )
    return np.array([number[label_key(name)] for name in names.tolist()])[places]


def _rows(
    entries: Sequence[Entry], labels: np.ndarray, groups: np.ndarray, score: str
) -> list[dict[str, Any]]:
    # A run may predict a class that it trained on and that no test sample has.
    of_runs = {
        name for entry in entries if entry.protocol for name in entry.predicted.ravel().tolist()
    }
    spellings = {label_key(name): name for name in [*of_runs, *labels.tolist()]}
    if len(classes := tuple(natsorted(spellings.values()))) > MOST_CLASSES:
        raise JferError(f"There are over {MOST_CLASSES} different labels, the limit.")
    truth = np.array([classes.index(spellings[label_key(name)]) for name in labels.tolist()])
    numbered = [_numbered(entry, classes) for entry in entries]
    rows = [
        {
            "run": entry.name,
            "leak_free": entry.leak_free,
            **score_predictions(truth, one, groups, classes, entry.seed),
        }
        for entry, one in zip(entries, numbered, strict=True)
    ]
    tests = [
        paired_difference(truth, numbered[0], one, groups, len(classes), score)
        for one in numbered[1:]
    ]
    for row, test, p in zip(rows[1:], tests, holm([test.p for test in tests]), strict=True):
        row |= {"difference": test.value, "difference_interval": test.interval, "p": p}
    return rows


def _notes(entries: Sequence[Entry], subjects: np.ndarray | None) -> Iterator[str]:
    unit = "samples" if subjects is None else "subjects"
    count = f" of {len(set(subjects.tolist()))} subjects" if subjects is not None else ""
    yield f"{len(entries[0].ids)} samples{count}."
    for entry in entries:
        yield from (f"{entry.name}: {note}" for note in entry.coverage)
    yield f"Brackets are 95% intervals from a bootstrap over {unit}."
    if entries[1:]:
        adjusted = ", with Holm's adjustment" * (len(entries) > 2)
        yield f"p is two-sided, from swapping {unit} between a run and the first{adjusted}."
    if any(len(entry.predicted) > 1 for entry in entries):
        yield "A run with several seeds counts as its mean over them."
    if len(protocols := {entry.protocol for entry in entries} - {""}) > 1:
        yield f"The runs differ in their protocols: {', '.join(sorted(protocols))}."


def _write(result: Comparison) -> None:
    rows, key = result.rows, result.score
    exact = {"run": [row["run"] for row in rows], **score_columns(rows, SCORES)}
    exact |= {name: [row.get(name) for row in rows] for name in ("difference", "p", "leak_free")}
    plot = Scores(
        position_label="",
        score_label=f"{SCORE_NAMES[key]}, 95% interval",
        positions=[
            "\n".join(filter(None, [row["run"][-50:], _MARKS[row["leak_free"]]])) for row in rows
        ],
        series={"": np.array([ends(row, key) for row in rows])},
        reference=("Majority class", rows[0]["majority"][key]),
    )
    record = {"format_version": run_folder.FORMAT_VERSION, "score": key, "rows": rows}
    files: dict[str, bytes | str] = {
        _RECORD: json.dumps(record, indent=2, ensure_ascii=False),
        **table_files(exact, result.table(), result.notes),
        "plot.png": draw(plot),
    }
    outputs.write_files(result.folder, _CONTENTS, files)


def compare(
    *runs: Result | str | os.PathLike[str],
    score: str = "uf1",
    out: str | os.PathLike[str] | None = None,
) -> Comparison:
    """Score runs, or tables of predictions, by one set of rules, as `jfer compare` does."""
    if score not in SCORES or not runs:
        raise JferError(f"Give at least one run, and one of the scores {', '.join(SCORES)}.")
    paths = [run.folder if isinstance(run, Result) else Path(run).expanduser() for run in runs]
    entries = [read_entry(path) for path in paths]
    if len({entry.name for entry in entries}) < len(entries):
        entries = [
            copy.replace(one, name=printable(path))
            for one, path in zip(entries, paths, strict=True)
        ]
    _check_samples(entries)
    labels, subjects = (_shared(entries, column) for column in ("label", "subject"))
    if labels is None:
        raise JferError("No table has a full column named label. Add one, or give a run as well.")

    name = f"compare-{digest([score, [str(path.resolve()) for path in paths]])[:8]}"
    folder = Path(out).expanduser() if out else run_folder.DEFAULT_HOME / name
    with outputs.hold_folder(folder, _CONTENTS):
        rows = _rows(entries, labels, entries[0].ids if subjects is None else subjects, score)
        result = Comparison(rows, score, list(_notes(entries, subjects)), folder)
        _write(result)
    return result
