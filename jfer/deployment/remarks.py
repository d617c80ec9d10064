"""Bringing what a reader noted about its source to the rows of predictions that it concerns."""

import collections
import re
from pathlib import Path

from jfer.datasets.dataset import Dataset
from jfer.datasets.tables.headers import column_of, known_columns
from jfer.datasets.tables.sheets import read_table

_COLUMN = "remark"
_ABOUT_ONE_ROW = re.compile(r"(.*?, (?:row|index) \d+): ")


def _rows_by_place(dataset: Dataset, manifest: Path | None) -> dict[str, list[int]]:
    """For each place that the reader's messages may name, the samples that are written there."""
    if manifest is None:  # arrays: their default ids are their indices
        indices = dataset.ids.tolist() if dataset.excluded else range(len(dataset))
        return {f"{dataset.name}, index {index}": [row] for row, index in enumerate(indices)}
    table = read_table(manifest, ("path",), column_of)
    if not dataset.excluded:
        return {table.locate(row): [row] for row in range(len(dataset))}
    by_file = collections.defaultdict(list)
    for row, file in enumerate(dataset.inputs):
        by_file[file].append(row)
    cells = (cell.strip('"').replace("\\", "/") for cell in known_columns(table)["path"])
    return {table.locate(row): by_file[manifest.parent / cell] for row, cell in enumerate(cells)}


def with_remarks(dataset: Dataset, manifest: Path | None = None) -> Dataset:
    """Give each sample the notes and faults that name its row, and those that name no row."""
    remarks = [remark.rstrip(".") for remark in (*dataset.notes, *dataset.faults)]
    if not remarks:
        return dataset
    rows_at = _rows_by_place(dataset, manifest)
    said: list[list[str]] = [[] for _ in range(len(dataset))]
    for remark in remarks:
        place = _ABOUT_ONE_ROW.match(remark)
        for row in rows_at.get(place[1], []) if place else range(len(dataset)):
            said[row].append(remark)
    return dataset.with_columns(**{_COLUMN: ["; ".join(one) for one in said]})


def remark_on(dataset: Dataset, row: int) -> str:
    """What `with_remarks` gave one sample; blank if nothing."""
    return str(dataset.columns[_COLUMN][row]) if _COLUMN in dataset.columns else ""
