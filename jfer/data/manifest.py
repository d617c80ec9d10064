"""A manifest: a table that lists videos, images or folders of frames."""

import collections
import difflib
from pathlib import Path

import numpy as np

from jfer.data.columns import COLUMNS, build_dataset
from jfer.data.dataset import Dataset, KeyFrames
from jfer.data.tables import Table, read_table
from jfer.errors import JferError


def _default_ids(table: Table, written: list[str]) -> list[str]:
    """The path; where several clips are cut from one recording, with their key frames."""
    uses = collections.Counter(written)
    keys = [table.columns[key] for key in KeyFrames._fields if key in table.columns]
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
        if name not in COLUMNS and (close := difflib.get_close_matches(name, absent, 1))
    ]


def read_manifest(path: Path) -> Dataset:
    table = read_table(path, required=("path", "label"))
    written = [cell.replace("\\", "/") for cell in table.columns["path"]]
    files = np.array([path.parent / cell for cell in written], object)
    missing = [row for row, file in enumerate(files) if not (written[row] and file.exists())]
    if missing:
        others = f", nor do those of {len(missing) - 1} more rows" if missing[1:] else ""
        raise JferError(
            f"{table.locate(missing[0])}: the path '{written[missing[0]]}' does not exist{others}. "
            f"Paths are relative to the manifest's folder, {path.parent.absolute()}."
        )
    given = table.columns.get("id", [""] * len(files))
    ids = [
        name or default for name, default in zip(given, _default_ids(table, written), strict=True)
    ]
    name = path.absolute().parent.name if path.stem.casefold() == "manifest" else path.stem
    dataset = build_dataset(name, "files", files, {**table.columns, "id": ids}, table.locate)
    return dataset.noting(*_unused_columns(table))
