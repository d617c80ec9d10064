"""A manifest: a table that lists videos, images or folders of frames."""

import collections
import copy
import difflib
import functools
import os
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from jfer.data.columns import COLUMNS, build_dataset
from jfer.data.dataset import Dataset, KeyFrames
from jfer.data.files import folded, printable
from jfer.data.tables import Table, read_table
from jfer.errors import JferError

MISSING = "its path does not exist"

_WINDOWS_ROOT = re.compile(r"[A-Za-z]:/|//")
_exists = os.path.exists  # unlike Path.exists, it also answers for an impossible name


def _default_ids(table: Table, written: list[str]) -> list[str]:
    """The path; where a file holds several samples, with their key frames or their places."""
    uses = collections.Counter(written)
    names = (*KeyFrames._fields, "box", "eyes")
    keys = [table.columns[key] for key in names if key in table.columns]
    return [
        f"{path}#{'-'.join(key[row] for key in keys)}" if keys and uses[path] > 1 else path
        for row, path in enumerate(written)
    ]


def _unused_columns(table: Table) -> list[str]:
    """A note for each header that looks like a misspelling of a column that is absent."""
    absent = [name for name in COLUMNS if name not in table.columns]
    return [
        f"The column '{name}' is not used. Rename it to '{close[0]}' if it should be."
        for name in table.columns
        if name not in (*COLUMNS, "path")
        and (close := difflib.get_close_matches(name, absent, 1, cutoff=0.62))
    ]


def _finder(folder: Path) -> Callable[[str], Path | None]:
    """Finds a path below `folder`, in another letter case if only one file has that name."""

    @functools.cache
    def spellings(parent: Path) -> dict[str, list[Path]]:
        found = collections.defaultdict(list)
        for entry in parent.iterdir() if parent.is_dir() else ():
            found[folded(entry.name)].append(entry)
        return found

    def find(written: str) -> Path | None:
        if _exists(folder / written):
            return folder / written if written else None
        path = folder
        for part in Path(written).parts:
            exact = _exists(path / part)
            matches = [path / part] if exact else spellings(path).get(folded(part), [])
            if len(matches) != 1:
                return None
            path = matches[0]
        return path

    return find


def _rerooted(written: list[str], find: Callable[[str], Path | None]) -> tuple[list[str], str]:
    """Full paths from a Windows machine, less the start that stands for the manifest's folder.

    One start is dropped from all of them, so that no row finds a namesake in another folder.
    """
    foreign = [path for path in written if _WINDOWS_ROOT.match(path) and not _exists(path)]
    first = foreign[0] if foreign else ""
    for slash in re.finditer("/", first):
        start, tail = first[: slash.end()], first[slash.end() :]
        is_shared = all(path.startswith(start) for path in foreign)
        if is_shared and not tail.startswith("/") and find(tail):
            return [path.removeprefix(start) for path in written], start
    return written, ""


def read_manifest(path: Path, *, labelled: bool = True) -> Dataset:
    table = read_table(path, required=("path",))
    if not labelled:
        table.columns["label"] = ["?"] * len(table.row_numbers)
    if not table.columns.keys() & {"label", "gender", "age"}:
        raise JferError(f"{path} has no column named label. Its header must name path and label.")
    find = _finder(path.parent)
    cells = [cell.strip('"').replace("\\", "/") for cell in table.columns["path"]]
    written, start = _rerooted(cells, find)
    files = np.array([find(cell) for cell in written], object)
    missing = [row for row, file in enumerate(files) if file is None]
    faults = [
        f"{table.locate(row)}: the path '{written[row]}' does not exist. "
        f"Paths are relative to the manifest's folder, {printable(path.parent.absolute())}."
        for row in missing
    ]

    given = table.columns.get("id", [""] * len(files))
    ids = [
        name or default or table.locate(row)
        for row, (name, default) in enumerate(zip(given, _default_ids(table, written), strict=True))
    ]
    name = path.resolve().parent.name if path.stem.casefold() == "manifest" else path.stem
    columns, unusable = {**table.columns, "id": ids}, dict.fromkeys(missing, MISSING)
    dataset = build_dataset(printable(name), "files", files, columns, table.locate, unusable)
    moved = [f"Paths that start with {start} are read from the manifest's folder."] if start else []
    dataset = copy.replace(dataset, layout="manifest", faults=(*faults, *dataset.faults))
    return dataset.noting(*_unused_columns(table), *moved)
