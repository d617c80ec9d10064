"""Checking and tidying a dataset's columns, whichever reader they come from."""

import collections
import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from jfer.data.dataset import Dataset, KeyFrames, Stage
from jfer.errors import JferError

COLUMNS = ("id", "label", "subject", "split", "dataset", *KeyFrames._fields, "aus", "gender", "age")
MOST_SAMPLES = 2_000_000
MOST_CLASSES = 256
LONGEST_CELL = 1024

_SPLITS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
}

Locate = Callable[[int], str]
"""Says where a sample is written, such as `clips.csv, row 7`."""


def cell_text(value: object) -> str:
    """A cell as its author sees it: 3.0 is `3`, and NaN is blank."""
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return (value.decode() if isinstance(value, bytes) else str(value)).strip()


def _one_spelling(cells: Sequence[str]) -> list[str]:
    """Give cells that differ only in letter case their most common spelling."""
    spelling: dict[str, str] = {}
    for cell, _ in collections.Counter(cells).most_common():
        spelling.setdefault(cell.casefold(), cell)
    return [spelling[cell.casefold()] for cell in cells]


def _check_subjects(subjects: Sequence[str], origins: Sequence[str], locate: Locate) -> None:
    seen: dict[tuple[str, str], str] = {}
    for row, (subject, origin) in enumerate(zip(subjects, origins, strict=True)):
        if not subject:
            raise JferError(f"{locate(row)}: the subject is blank. Give every sample a subject.")
        other = seen.setdefault((origin, re.sub(r"(?<!\d)0+(?=\d)", "", subject)), subject)
        if other != subject:
            raise JferError(
                f"{locate(row)}: subjects '{other}' and '{subject}' differ only in leading zeros. "
                "Write one person the same way throughout, and two people with different numbers."
            )


def _check_ids(ids: Sequence[str], locate: Locate) -> None:
    first_row: dict[str, int] = {}
    for row, name in enumerate(ids):
        if first_row.setdefault(name, row) != row:
            raise JferError(
                f"{locate(row)}: '{name}' is listed already ({locate(first_row[name])}). "
                "List each sample once."
            )


def _split(cell: str, where: str) -> str:
    if cell.casefold() not in _SPLITS:
        raise JferError(f"{where}: the split is '{cell}'. Use train, val or test.")
    return _SPLITS[cell.casefold()]


def _frame_number(cell: str) -> str:
    try:
        number = float(re.sub(r",0$", "", cell))
    except ValueError:
        return ""
    return str(int(number)) if number.is_integer() and 0 <= number < 1e15 else ""


def _frame_numbers(name: str, cells: Sequence[str], locate: Locate) -> tuple[list[str], list[str]]:
    """Whole numbers, and a note on each other cell, which then counts as not annotated."""
    numbers = [_frame_number(cell) for cell in cells]
    notes = [
        f"{locate(row)}: {name} '{cell}' is not a frame number, so it counts as not annotated."
        for row, (cell, number) in enumerate(zip(cells, numbers, strict=True))
        if cell and not number
    ]
    return numbers, notes


def build_dataset(
    name: str, stage: Stage, inputs: np.ndarray, cells: Mapping[str, Sequence[str]], locate: Locate
) -> Dataset:
    """Make a `Dataset` of text columns, which must include `id` and `label`."""
    if not 0 < len(inputs) <= MOST_SAMPLES:
        raise JferError(f"{name} has {len(inputs):,} samples. jfer reads 1 to {MOST_SAMPLES:,}.")
    columns = {key: cells[key] for key in COLUMNS if any(cells.get(key, ())) or key == "label"}
    for key, column in columns.items():
        longest = column.index(max(column, key=len))
        if len(column[longest]) > LONGEST_CELL:
            raise JferError(f"{locate(longest)}: the {key} is over {LONGEST_CELL} characters long.")

    notes = []
    for key in columns.keys() & {"label", "subject", "dataset"}:
        columns[key] = _one_spelling(columns[key])
    for key in KeyFrames._fields:
        if key in columns:
            columns[key], found = _frame_numbers(key, columns[key], locate)
            notes += found
    if "split" in columns:
        columns["split"] = [_split(cell, locate(row)) for row, cell in enumerate(columns["split"])]
    if "subject" in columns:
        _check_subjects(columns["subject"], columns.get("dataset", [""] * len(inputs)), locate)
    _check_ids(columns["id"], locate)
    if (classes := len(set(columns["label"]))) > MOST_CLASSES:
        raise JferError(
            f"{name} has {classes:,} different labels, and the limit is {MOST_CLASSES}. "
            "Check that the label column holds classes."
        )

    arrays = {key: np.array(column, str) for key, column in columns.items()}
    dataset = Dataset(name, stage, inputs, arrays, notes=tuple(notes))
    return dataset.without(dict.fromkeys(np.flatnonzero(dataset.labels == ""), "it has no label"))
