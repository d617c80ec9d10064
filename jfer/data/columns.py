"""Checking and tidying a dataset's columns, whichever reader they come from."""

import collections
import functools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from jfer.data.dataset import Dataset, Hints, KeyFrames, Stage
from jfer.data.files import folded, unpadded
from jfer.errors import JferError

COLUMNS = (
    *("id", "label", "subject", "split", "dataset"),
    *KeyFrames._fields,
    *Hints._fields,
    *("aus", "gender", "age", "landmarks"),
)
MOST_SAMPLES = 2_000_000
MOST_CLASSES = 256
LONGEST_CELL = 1024

SPLITS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
}

type Locate = Callable[[int], str]
"""Says where a sample is written, such as `clips.csv, row 7`."""


def cell_text(value: object) -> str:
    """A cell as its author sees it: 3.0 is `3`, and NaN is blank."""
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return (value.decode() if isinstance(value, bytes) else str(value)).strip()


def one_spelling(cells: Sequence[str]) -> list[str]:
    """Give cells that differ only in letter case, spacing or accent coding their usual spelling."""
    usual: dict[str, str] = {}
    spelling = {
        cell: usual.setdefault(" ".join(folded(cell).split()), cell)
        for cell, _ in collections.Counter(cells).most_common()
    }
    return [spelling[cell] for cell in cells]


def subject_faults(subjects: Sequence[str], locate: Locate) -> Iterator[str]:
    seen: dict[str, str] = {}
    for row, subject in enumerate(subjects):
        other = seen.setdefault(unpadded(re.sub(r"(?<=\d)[.,]0$", "", subject)), subject)
        if not subject:
            yield f"{locate(row)}: the subject is blank. Give every sample a subject."
        elif other != subject:
            yield (
                f"{locate(row)}: subjects '{other}' and '{subject}' differ only in leading or "
                "trailing zeros. Write one person the same way throughout, and two people with "
                "different numbers."
            )


def _faults(columns: Mapping[str, Sequence[str]], locate: Locate) -> Iterator[str]:
    for row, cell in enumerate(columns.get("split", ())):
        if cell not in SPLITS:
            yield f"{locate(row)}: the split is '{cell}'. Use train, val or test."

    rows_of = collections.defaultdict(list)  # two sources may pad their numbers differently
    for row in range(len(columns.get("subject", ()))):
        rows_of[columns["dataset"][row] if "dataset" in columns else ""].append(row)
    for rows in rows_of.values():
        subjects = [columns["subject"][row] for row in rows]
        yield from subject_faults(subjects, lambda index: locate(rows[index]))  # noqa: B023

    first_row: dict[str, int] = {}
    for row, name in enumerate(columns["id"]):
        if first_row.setdefault(name, row) != row:
            yield (
                f"{locate(row)}: '{name}' is listed already ({locate(first_row[name])}). "
                "List each sample once."
            )


def _frame_number(cell: str) -> str:
    if re.fullmatch(r"[1-9]\d{0,2}[.,]000", cell):  # a thousands separator, or three decimals
        raise ValueError
    grouped = re.fullmatch(r"[1-9]\d{0,2}([.,'\s]\d{3})+", cell)
    number = float(re.sub(r"\D", "", cell) if grouped else cell.replace(",", "."))
    if not (number.is_integer() and 0 <= number < 1e15):
        raise ValueError
    return str(int(number))


def _frame_rate(cell: str) -> str:
    if not 0 < (rate := float(cell.replace(",", "."))) < math.inf:
        raise ValueError
    return cell_text(rate)


def _yes_or_no(cell: str) -> str:
    return {"yes": "yes", "true": "yes", "1": "yes", "no": "", "false": "", "0": ""}[cell.lower()]


def _four_numbers(cell: str, extent: Callable[..., float]) -> str:
    first, second, third, fourth = map(float, re.split(r"[\s,;]+", cell.strip("[]() ")))
    numbers = first, second, third, fourth
    if not (all(abs(number) < 1e5 for number in numbers) and extent(*numbers) >= 1):
        raise ValueError
    return " ".join(f"{number:g}" for number in numbers)


def _points(cell: str) -> str:
    numbers = list(map(float, re.split(r"[\s,;]+", re.sub(r"[][()]", " ", cell).strip(" ,;"))))
    if len(numbers) < 6 or len(numbers) % 2 or not all(abs(number) < 1e5 for number in numbers):
        raise ValueError
    return " ".join(f"{number:.4g}" for number in numbers)


def _action_units(cell: str) -> str:
    """The numbers alone, without side or intensity: `R12B+4` is `4 12`."""
    units = set(map(int, re.findall(r"[0-9]+", re.sub(r"\.0\b", "", cell))))
    if not units and cell != "?":  # which is how coders write that they could not tell
        raise ValueError
    return " ".join(map(str, sorted(units)))


def _age(cell: str) -> str:
    """Years or a band. A spreadsheet may have turned the band 3-9 into a date."""
    age = "".join(cell.split()).replace("–", "-").replace(",", ".")
    if not re.fullmatch(r"[0-9]{1,3}(\.[0-9]+|-[0-9]{1,3}|\+)?", age):
        raise ValueError
    return age


_PARSERS: dict[str, tuple[Callable[[str], str], str]] = {
    **dict.fromkeys(KeyFrames._fields, (_frame_number, "a frame number")),
    "fps": (_frame_rate, "a frame rate"),
    "cropped": (_yes_or_no, "yes or no"),
    "eyes": (
        functools.partial(_four_numbers, extent=lambda x, y, u, v: math.hypot(u - x, v - y)),
        "x and y of two eyes",
    ),
    "box": (
        functools.partial(_four_numbers, extent=lambda left, top, *sides: min(sides)),
        "left, top, width and height",
    ),
    "landmarks": (_points, "x and y of three or more points"),
    "aus": (_action_units, "a list of action units"),
    "age": (_age, "years or a band such as 20-29 or 70+"),
}


def _parse(key: str, cells: Sequence[str], locate: Locate) -> tuple[list[str], list[str]]:
    """Cells in one form, and a note on each other cell, which then counts as not annotated."""
    parse, wanted = _PARSERS[key]
    parsed, notes = [], []
    for row, cell in enumerate(cells):
        try:
            parsed.append(cell and parse(cell))
        except ValueError, KeyError:
            parsed.append("")
            notes.append(
                f"{locate(row)}: {key} '{cell}' is not {wanted}, so it counts as not annotated."
            )
    return parsed, notes


def check_count(name: object, count: int) -> None:
    if count > MOST_SAMPLES:
        raise JferError(f"{name} has over {MOST_SAMPLES:,} samples, the limit. Use a part of it.")


def build_dataset(
    name: str,
    stage: Stage,
    inputs: np.ndarray,
    cells: Mapping[str, Sequence[str]],
    locate: Locate,
    unusable: Mapping[int, str] | None = None,
    identities: np.ndarray | None = None,
) -> Dataset:
    """Make a `Dataset` of text columns, which must include `id`. `unusable` rows are excluded."""
    check_count(name, len(inputs))
    if not len(inputs):
        raise JferError(f"{name} has 0 samples. It needs at least one.")
    columns = {key: cells[key] for key in COLUMNS if any(cells.get(key, ()))}
    columns.setdefault("label", [""] * len(inputs))
    for key, column in columns.items():
        longest = column.index(max(column, key=len))
        if len(column[longest]) > (most := LONGEST_CELL * (4 if key == "landmarks" else 1)):
            raise JferError(f"{locate(longest)}: the {key} is over {most} characters long.")

    notes = []
    for key, column in columns.items():
        if key in ("label", "subject", "dataset", "gender"):
            columns[key] = one_spelling(column)
        elif key == "split":
            columns[key] = [SPLITS.get(cell.casefold(), cell) for cell in column]
        elif key in _PARSERS:
            columns[key], found = _parse(key, column, locate)
            notes += found
    if (classes := len(set(columns["label"]))) > MOST_CLASSES:
        raise JferError(
            f"{name} has {classes:,} different labels, and the limit is {MOST_CLASSES}. "
            "Check that the label column holds classes."
        )

    arrays = {key: np.array(column, str) for key, column in columns.items()}
    faults = tuple(_faults(columns, locate))
    dataset = Dataset(
        name, stage, inputs, arrays, notes=tuple(notes), faults=faults, identities=identities
    )
    # Data that only supplies attributes needs no labels.
    needs_labels = any(columns["label"]) or not columns.keys() & {"gender", "age"}
    unlabelled = np.flatnonzero(needs_labels & (dataset.labels == "")).tolist()
    return dataset.without({**dict.fromkeys(unlabelled, "it has no label"), **(unusable or {})})
