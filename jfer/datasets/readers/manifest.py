"""A manifest: a table that lists videos, images or folders of frames."""

import collections
import copy
import functools
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from jfer.datasets.columns import FRAME_COLUMNS, TIME_COLUMNS, build_dataset
from jfer.datasets.dataset import Dataset
from jfer.datasets.readers.boxes import with_checked_boxes
from jfer.datasets.tables.cells import is_missing
from jfer.datasets.tables.headers import column_of, known_columns, misspelt_headers
from jfer.datasets.tables.sheets import Sheet, read_table
from jfer.media.files import folded, printable

MISSING = "its path does not exist"

_WINDOWS_ROOT = re.compile(r"[A-Za-z]:/|//")
_FOOTER = re.compile(r"((grand )?totals?|sum):?|```", re.I)
_exists = os.path.exists  # unlike Path.exists, it also answers for an impossible name


def _default_ids(columns: Mapping[str, list[str]], written: list[str]) -> list[str]:
    """The path; where a file holds several samples, with their frames, times or places."""
    uses = collections.Counter(written)
    frames, times, places = (
        [columns[key] for key in keys if key in columns]
        for keys in (FRAME_COLUMNS, TIME_COLUMNS, ("box", "eyes"))
    )
    ends = [columns[key] for key in ("onset", "offset") if key in columns]
    ids = []
    for row, path in enumerate(written):
        keys = frames + places if any(end[row] for end in ends) else frames + times + places
        is_shared = keys and uses[path] > 1
        ids.append(f"{path}#{'-'.join(key[row] for key in keys)}" if is_shared else path)
    return ids


def _with_commas_settled(columns: Mapping[str, list[str]], separator: str) -> dict[str, list[str]]:
    """Frame `1,520` is 1520 between commas, and time `1,520` is 1.52 between semicolons."""
    settled = dict(columns)
    if separator not in (",", ";"):
        return settled
    keys, replacement = (FRAME_COLUMNS, "") if separator == "," else (TIME_COLUMNS, ".")
    is_unclear = re.compile(r"[1-9]\d{0,2},\d{3}").fullmatch
    for key in columns.keys() & keys:
        settled[key] = [
            cell.replace(",", replacement) if is_unclear(cell) else cell for cell in columns[key]
        ]
    return settled


def _is_units_row(row: Mapping[str, str]) -> bool:
    """Whether a row names no sample, and only units that its columns have anyway."""
    if any(row.get(key) for key in ("path", "label", "subject")):
        return False
    units = {key: cell.strip("()[]-").casefold() for key, cell in row.items()}
    return (
        not any(re.search(r"\d", unit) for unit in units.values())
        and all(units.get(key, "") in ("", "frame", "frames", "#") for key in FRAME_COLUMNS)
        and all(units.get(key, "") in ("", "s", "sec", "seconds") for key in TIME_COLUMNS)
    )


def _sample_rows(table: Sheet) -> Sheet:
    """The table without a row of units under its header, or of totals at its end."""
    columns, start, stop = known_columns(table), 0, len(table.row_numbers)
    if stop and _is_units_row({key: cells[0] for key, cells in columns.items()}):
        start = 1
    last = next((cells[-1] for cells in table.columns.values() if cells and cells[-1]), "")
    is_footer = _FOOTER.fullmatch(last) and columns["path"][-1] in ("", last)
    if is_footer and not _exists(table.path.parent / last):
        stop -= 1
    return table if stop - start == len(table.row_numbers) else table.only(range(start, stop))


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
    """Read a manifest. Unless it is to be `labelled`, it needs no labels and none are read."""
    table = _sample_rows(read_table(path, ("path",), column_of))
    columns = known_columns(table)
    if not labelled:
        columns["label"] = ["?"] * len(table.row_numbers)
    find = _finder(path.parent)
    cells = [cell.strip('"').replace("\\", "/") for cell in columns["path"]]
    written, start = _rerooted(cells, find)
    files = np.array([find(cell) for cell in written], object)
    missing = [row for row, file in enumerate(files) if file is None]
    faults = {
        f"{table.locate(row)}: the path '{written[row]}' does not exist. "
        f"Paths are relative to the manifest's folder, {printable(path.parent.absolute())}.": row
        for row in missing
    }

    ids = [name or table.locate(row) for row, name in enumerate(_default_ids(columns, written))]
    for row, given in enumerate(columns.get("id", ())):
        if not is_missing(given, "id"):
            ids[row] = given
    columns = _with_commas_settled(columns, table.separator)
    name = path.resolve().parent.name if path.stem.casefold() == "manifest" else path.stem
    others = {header: cells for header, cells in table.columns.items() if not column_of(header)}
    columns, unusable = {**others, **columns, "id": ids}, dict.fromkeys(missing, MISSING)
    del columns["path"]
    dataset = build_dataset(printable(name), "files", files, columns, table.locate, unusable)
    moved = [f"Paths that start with {start} are read from the manifest's folder."] if start else []
    dataset = copy.replace(
        dataset,
        layout="manifest",
        faults=(*faults, *dataset.faults),
        row_of_message={**dataset.row_of_message, **faults},
        source_name=printable(path.name),
        row_numbers=table.row_numbers,
    )
    return with_checked_boxes(dataset).noting(*misspelt_headers(table, columns), *moved)
