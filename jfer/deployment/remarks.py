"""Bringing what a reader noted about its source to the rows of predictions that it concerns."""

import collections

from jfer.datasets.dataset import Dataset

_COLUMN = "remark"


def with_remarks(dataset: Dataset) -> Dataset:
    """Give each sample the notes and faults about its own row, and those about no one row."""
    messages = (*dataset.notes, *dataset.faults)
    if not messages or dataset.source_rows is None:
        return dataset
    by_row = collections.defaultdict(list)
    for message in messages:
        by_row[dataset.row_of_message.get(message)].append(message.rstrip("."))
    remarks = ["; ".join(by_row[row] + by_row[None]) for row in dataset.source_rows.tolist()]
    return dataset.with_columns(**{_COLUMN: remarks})


def remark_on(dataset: Dataset, row: int) -> str:
    """What `with_remarks` gave one sample; blank if nothing."""
    return str(dataset.columns[_COLUMN][row]) if _COLUMN in dataset.columns else ""
