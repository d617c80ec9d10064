"""The headers that the field uses for a manifest's columns.

Letter case, spaces and punctuation make no difference. A column's own name wins over the others,
and two that fit alike, such as `emotion` and `class`, are refused. For example:

- `path`: `file_path`, `filename`, `video`, `image`
- `label`: `emotion`, `Estimated Emotion`, `expression`, `class`
- `subject`: `subject_id`, `participant`, `person`, `actor`
- `split`: `usage`, `partition`, `set`, if the cells name splits
- `onset`, `apex`, `offset`: `OnsetFrame`, `start_frame`, `Apex Frame`, `peak`, `end_frame`
- `start`, `end`: `start_time`, `onset (s)`, `end_ms`
- `fps`, `box`, `aus`, `gender`: `frame rate`, `bbox`, `Action Units`, `sex`
"""

import difflib
import re
from collections.abc import Mapping

from jfer.datasets.columns import COLUMNS, SPLITS, TIME_COLUMNS
from jfer.datasets.tables.cells import is_missing
from jfer.datasets.tables.sheets import Sheet
from jfer.errors import JferError
from jfer.media.annotations import KeyFrames
from jfer.media.files import IMAGE_SUFFIXES, suffix

_FRAME = "(frames?|f)?(number|num|no|index|idx)?"
_UNIT = "(s|secs?|seconds|ms|msec|milliseconds|mmss|hh?mmss)"
_PERSON = "(subject|subj|sub|participant|person)"
_MEDIA = "(file|video|image|img|clip|frames?|folder)"
# A column's own name comes first, then these in their order, with punctuation left out.
_SYNONYMS = {
    "path": (
        f"path|(full|rel|relative|subdirectory)?{_MEDIA}?paths?|pth",
        "(video|image|img)?file(name)?",
        f"{_MEDIA}(name)?",
    ),
    "label": (
        "labels?|(emotion|expression|class)label",
        "(estimated)?emotion",
        "(facial)?expression",
        "class|category",
    ),
    "subject": (f"{_PERSON}(id|no|nr|number|code|name)?", "(actor|speaker)(id)?|pid"),
    "split": ("split|usage|partition|subset|set",),
    "dataset": ("dataset|database|corpus",),
    "onset": (f"onset{_FRAME}|frameonset", "(start|first|begin)frame|framestart"),
    "apex": (f"apex{_FRAME}|frameapex", "peak(frame)?"),
    "offset": (f"offset{_FRAME}|frameoffset", "(end|last|stop)frame|frameend"),
    "start": (f"(start|begin)(time)?{_UNIT}?|(t|time)start", f"onset(time{_UNIT}?|{_UNIT})"),
    "end": (f"(end|stop)(time)?{_UNIT}?|(t|time)end", f"offset(time{_UNIT}?|{_UNIT})"),
    "fps": ("fps|framerate(fps|hz)?|framespersecond",),
    "cropped": ("(is)?cropped",),
    "box": ("(face)?(b|bounding)?box",),
    "aus": ("aus?|actionunits?(aus?)?|facs(codes?)?",),
    "gender": ("gender|sex",),
    "age": ("age(years)?",),
    "landmarks": ("(face|facial)?landmarks",),
}
_RANKS = [
    (re.compile(pattern), column, rank)
    for column, patterns in _SYNONYMS.items()
    for rank, pattern in enumerate(patterns, start=1)
]
_SINGLE_FRAME = re.compile("frame(number|num|no|nr|index|idx|id)?")
_LONGEST_HEADER = 64


def _bare(header: str) -> str:
    return re.sub(r"[\W_]", "", header)


def _meaning(header: str) -> tuple[str, int]:
    """The column that a header names, or blank, and how loosely: 0 for the column's own name."""
    if header in COLUMNS or header == "path":
        return header, 0
    bare = _bare(header[:_LONGEST_HEADER])
    return next(((name, rank) for words, name, rank in _RANKS if words.fullmatch(bare)), ("", 0))


def column_of(header: str) -> str:
    """The manifest's column that a table's header names, or blank.

    >>> column_of("apex_frame"), column_of("remarks")
    ('apex', '')
    """
    return _meaning(header)[0]


def _names_splits(cells: list[str]) -> bool:
    return any(cell.casefold() in SPLITS for cell in cells)


def _single_frames(table: Sheet, columns: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """The key frames of rows that a column such as `frame` makes single frames of their clips."""
    paths = columns.get("path", [])
    if columns.keys() & set(KeyFrames._fields):
        return {}
    for header, cells in table.columns.items():
        is_numbered = cells is not paths and _SINGLE_FRAME.fullmatch(_bare(header))
        if is_numbered and any(suffix(path) not in IMAGE_SUFFIXES for path in paths if path):
            return {"onset": cells, "offset": cells}
    return {}


def known_columns(table: Sheet) -> dict[str, list[str]]:
    """The table's cells under the names of a manifest's columns."""
    candidates: dict[str, list[tuple[int, str]]] = {}
    for header, cells in table.columns.items():
        column, rank = _meaning(header)
        if column and not (column == "split" and rank and not _names_splits(cells)):
            candidates.setdefault(column, []).append((rank, header))

    paths = candidates.get("path", [])
    if len(paths) > 1 and any(map(str.isdecimal, table.columns.get("frame", ()))):
        paths[:] = [(rank, header) for rank, header in paths if header != "frame"]

    columns = {}
    for column, found in candidates.items():
        (rank, header), *others = sorted(found)
        # Of `emotion` and `class`, either may be the label.
        rivals = [
            other
            for their_rank, other in others
            if rank and (their_rank == rank or column == "label")
        ]
        if rivals and table.columns[rivals[0]] != table.columns[header]:
            raise JferError(
                f"{table.path.name} has the columns '{header}' and '{rivals[0]}', and either may "
                f"be the {column}. Rename the right one to '{column}'."
            )
        cells = table.columns[header]
        if column in TIME_COLUMNS and re.search(r"(?<!m)(ms|msec|milliseconds)$", _bare(header)):
            cells = ["" if is_missing(cell, column) else f"{cell} ms" for cell in cells]
        columns[column] = cells
    return columns | _single_frames(table, columns)


def misspelt_headers(table: Sheet, columns: Mapping[str, list[str]]) -> list[str]:
    """A note for each header that looks like a misspelling of a column that is absent."""
    absent = [name for name in COLUMNS if name not in columns]
    notes = []
    for header in (header for header in table.columns if not column_of(header)):
        stem = _bare(header[:_LONGEST_HEADER]).removesuffix("frame")
        close = difflib.get_close_matches(stem, absent, 1, cutoff=0.75)
        close += [name for name in absent if len(name) > 3 and stem.startswith(name)]
        if close:
            notes.append(
                f"The column '{header}' is not used. Rename it to '{close[0]}' if it should be."
            )
    return notes
