"""Checking and tidying a dataset's columns, whichever reader they come from.

`NA`, `N/A`, `#N/A`, `nan`, `None`, `null`, `NaT` and pandas' missing value are blank, and so is a
dash outside `label`. Case counts: `none` is a class and `Nan` a person. A spreadsheet's error, such
as `#REF!`, is a missing label or subject. Labels that differ in case, spacing or a closing full
stop are one class, as are `1`, `1.0` and `01`.

A row is left out, with the reason, if its key frames, times, `fps`, `cropped`, `box` or `eyes`
cannot be read. If its `aus`, `age` or `landmarks` cannot, it stays with a note, and that value is
unknown.

- An apex of `/`, `?` or `-1` means that there is none.
- `1.520` under `onset` may be a frame or seconds, so it cannot be read. `1,520` is a frame number
  in a file separated by commas, and under `start` it is 1.52 seconds in one separated by
  semicolons.
- Units written as a vector (`0 0 1 0`) cannot be read, since nothing says which units they are.
- A box in fractions of the picture cannot be read.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from jfer.datasets.dataset import Dataset, Stage
from jfer.datasets.people import one_subject_spelling, subject_faults
from jfer.datasets.spellings import one_spelling
from jfer.datasets.tables import cells as parsers
from jfer.datasets.tables.cells import ExplainedCellError, TimeAsFrameError, is_missing, visible
from jfer.datasets.tables.units import WRITTEN_UNITS, action_units, vector_length
from jfer.errors import JferError
from jfer.media.annotations import Hints, KeyFrames

FRAME_COLUMNS = ("onset", "apex", "offset")
TIME_COLUMNS = ("start", "end")
COLUMNS = (
    *("id", "label", "subject", "split", "dataset"),
    *KeyFrames._fields,
    *Hints._fields,
    *("aus", "gender", "age", "landmarks"),
)
WHY_UNLABELLED = "why unlabelled"
"""One of the `other_columns`. No table has such a header, since headers lose their spaces."""
IN_RECORDING = "in a recording"
"""Another. It marks an event in a folder of thousands of frames, which is not hashed whole."""
RECORDING = "name of the recording"
"""Another. It names the video in which an event lies, as its dataset does."""
KIND, FACE = "kind", "face"
"""Two more, which a table may have: `micro` or `macro`, and which of a video's people is meant."""
NO_LABEL_COLUMN = "there is no column named label"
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
    "publictest": "val",  # as FER2013 names its parts
    "privatetest": "test",
    "test": "test",
    "testing": "test",
}

type Locate = Callable[[int], str]
"""Says where a sample is written, such as `clips.csv, row 7`."""

_PARSERS: dict[str, tuple[Callable[[str], str], str]] = {
    **dict.fromkeys(FRAME_COLUMNS, (parsers.frame_number, "a frame number")),
    **dict.fromkeys(TIME_COLUMNS, (parsers.seconds, "a time in seconds, mm:ss.s or h:mm:ss")),
    "fps": (parsers.frame_rate, "a frame rate"),
    "cropped": (parsers.yes_or_no, "yes or no"),
    "eyes": (parsers.eyes, "x and y of two eyes"),
    "box": (parsers.box, "left, top, width and height"),
    "landmarks": (parsers.points, "x and y of three or more points"),
    "aus": (action_units, "a list of action units"),
    "age": (parsers.age, "years or a band such as 20-29 or 70+"),
}
# These describe a sample. The others say which pixels it is, so no row can be used without them.
_DESCRIPTIONS = ("landmarks", "aus", "age")
_NO_APEX = ("/", "-1", "?")  # as CASME II, SAMM Long Videos and other coders write it


def _blank_subject(written: str) -> str:
    if not written:
        return "the subject is blank. Give every sample a subject."
    return (
        f"the subject is '{written}', which marks a missing value. "
        "Give every sample a subject, and write initials with dots, as in N.A."
    )


def _faults(
    columns: Mapping[str, Sequence[str]], written: Mapping[str, Sequence[str]], locate: Locate
) -> Iterator[tuple[str, int]]:
    """Each mistake for which the dataset is refused, and its row."""
    for row, subject in enumerate(columns.get("subject", ())):
        if not subject:
            yield f"{locate(row)}: {_blank_subject(written['subject'][row])}", row
    for row, cell in enumerate(columns.get("split", ())):
        if cell not in SPLITS:
            yield f"{locate(row)}: the split is '{cell}'. Use train, val or test.", row
    if "subject" in columns:
        yield from subject_faults(columns["subject"], locate, columns.get("dataset", ()))

    first_row: dict[str, int] = {}
    for row, name in enumerate(columns["id"]):
        if first_row.setdefault(name, row) != row:
            twice = f"'{name}' is listed already ({locate(first_row[name])})"
            yield f"{locate(row)}: {twice}. List each sample once.", row


def _parse(key: str, cells: Sequence[str]) -> tuple[list[str], dict[int, ValueError]]:
    """The cells in their stored form, and by row the error of each that cannot be read."""
    parse = _PARSERS[key][0]
    distinct = set(cells) - {""}
    if key == "aus":
        lengths = frozenset(map(vector_length, distinct)) - {0}
        parse = functools.partial(action_units, vector_lengths=lengths)
    parsed, errors = {}, {}
    for cell in distinct:
        try:
            parsed[cell] = parse(visible(cell))
        except ValueError as error:
            errors[cell] = error.with_traceback(None)
    by_row = {row: errors[cell] for row, cell in enumerate(cells) if cell in errors}
    return [parsed.get(cell, "") for cell in cells], by_row


def _parsed_columns(
    columns: Mapping[str, Sequence[str]], locate: Locate
) -> tuple[dict[str, list[str]], dict[str, int], dict[int, str]]:
    """The columns that have a parser, each note with its row, and why each bad row is left out."""
    parsed, notes, unreadable = {}, {}, dict[int, str]()
    for key in (key for key in columns if key in _PARSERS):
        parsed[key], errors = _parse(key, columns[key])
        for row, error in errors.items():
            cell, explained = columns[key][row], isinstance(error, ExplainedCellError)
            cause = str(error) if explained else f"is not {_PARSERS[key][1]}"
            problem = f"{locate(row)}: {key} '{cell}' {cause}"
            if key in _DESCRIPTIONS or (key == "apex" and cell in _NO_APEX):
                notes[f"{problem}. It counts as not annotated."] = row
            else:
                unreadable.setdefault(row, problem)

        # In a column of times, `2` is two seconds, though it would pass for a frame number.
        times = sum(isinstance(error, TimeAsFrameError) for error in errors.values())
        whole = [row for row, cell in enumerate(parsed[key]) if cell] if times > 1 else []
        if times > len(whole):
            for row in whole:
                unreadable.setdefault(
                    row,
                    f"{locate(row)}: {key} '{columns[key][row]}' is ambiguous, since most of its "
                    "column holds times. Write times under start and end",
                )
    return parsed, notes, unreadable


def _without_missing(key: str, cells: Sequence[str]) -> Sequence[str]:
    marks = {cell for cell in set(cells) if cell and is_missing(cell, key)}
    return ["" if cell in marks else cell for cell in cells] if marks else cells


def _no_label(written: str) -> str:
    if not visible(written):
        return "it has no label"
    return f"it has no label: '{written}' marks a missing value. Give a class another name"


def _without_vectors(cells: Sequence[str]) -> Sequence[str]:
    """The cells of units, less those that only their column shows to be unreadable."""
    _, errors = _parse("aus", cells)
    return ["" if row in errors else cell for row, cell in enumerate(cells)] if errors else cells


def _why_unlabelled(
    cells: Mapping[str, Sequence[str]], labels: Sequence[str], left_out: Mapping[int, str]
) -> list[str]:
    reasons = list(cells.get(WHY_UNLABELLED, [""] * len(labels)))
    for row, label in enumerate(labels):
        if not (label or reasons[row] or row in left_out):
            reasons[row] = _no_label(cells["label"][row]) if "label" in cells else NO_LABEL_COLUMN
    return reasons


def check_count(name: object, count: int) -> None:
    """Refuse a dataset with more samples than the limit."""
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
    literal: Sequence[str] = ("id",),
) -> Dataset:
    """Make a `Dataset` of text columns.

    Args:
        name: what the user calls the dataset.
        stage: what `inputs` holds.
        inputs: one path or array per row.
        cells: the columns as written, with `id` among them. Unknown ones become `other_columns`.
        locate: says where a row is written.
        unusable: the rows to leave out, with reasons. So is a row with a key frame, a time or a
            hint that cannot be read. One with no label stays, since a task may need none.
        identities: the hashes of each row's frames, where they are known.
        literal: the columns in which a word such as `NA` is a name and not a missing value.
    """
    check_count(name, len(inputs))
    if not len(inputs):
        raise JferError(f"{name} has 0 samples. It needs at least one.")
    columns: dict[str, Sequence[str]] = {}
    for key in (key for key in COLUMNS if key in cells):
        longest = max(cells[key], key=len)
        most = 4 * LONGEST_CELL if key == "landmarks" else LONGEST_CELL
        if len(longest) > most:
            where = locate(cells[key].index(longest))
            raise JferError(f"{where}: the {key} is over {most} characters long.")
        column = cells[key] if key in literal else _without_missing(key, cells[key])
        if any(column):
            columns[key] = column
    columns.setdefault("label", [""] * len(inputs))

    parsed, notes, unreadable = _parsed_columns(columns, locate)
    columns |= parsed
    for key in columns.keys() & {"label", "dataset", "gender"}:
        columns[key] = one_spelling(columns[key])
    if "subject" in columns:
        columns["subject"] = one_subject_spelling(columns["subject"])
    if "split" in columns:
        splits = {
            cell: SPLITS.get(visible(cell).casefold(), cell) for cell in set(columns["split"])
        }
        columns["split"] = [splits[cell] for cell in columns["split"]]
    classes = len(set(columns["label"]))
    if classes > MOST_CLASSES:
        raise JferError(
            f"{name} has {classes:,} different labels, and the limit is {MOST_CLASSES}. "
            "Check that the label column holds classes."
        )

    arrays = {key: np.array(column, str) for key, column in columns.items()}
    faults = dict(_faults(columns, cells, locate))
    left_out = {**unreadable, **(unusable or {})}
    others = {key: column for key, column in cells.items() if key not in COLUMNS and any(column)}
    if any(cells.get("aus", ())) and WRITTEN_UNITS not in others:
        others[WRITTEN_UNITS] = _without_vectors(cells["aus"])
    if not all(columns["label"]):
        others[WHY_UNLABELLED] = _why_unlabelled(cells, columns["label"], left_out)
    dataset = Dataset(
        name,
        stage,
        inputs,
        arrays,
        notes=tuple(notes),
        faults=tuple(faults),
        identities=identities,
        source_rows=np.arange(len(inputs)),
        row_of_message=notes | faults,
        other_columns={key: np.array(column, object) for key, column in others.items()},
    )
    return dataset.without(left_out)
