"""Tables of predictions as text, in the form in which a task reads them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jfer.datasets.spellings import label_key
from jfer.errors import JferError
from jfer.types import Columns


class PredictionTable(NamedTuple):
    """A run's `predictions.csv`, or another tool's table.

    Attributes:
        name: what messages call it.
        ids: its samples, sorted.
        columns: text of shape (seeds, samples), in the order of `ids`.
        is_run: whether jfer wrote it.
    """

    name: str
    ids: np.ndarray
    columns: Columns
    is_run: bool


def agreed_column(tables: Sequence[PredictionTable], column: str) -> np.ndarray | None:
    """A fact about each sample, on which all tables that give it in full must agree."""
    given = [
        (table, table.columns[column][0])
        for table in tables
        if column in table.columns and (table.columns[column] != "").all()
    ]
    if not given:
        return None
    first, first_cells = given[0]
    for other, other_cells in given[1:]:
        for sample, ours, theirs in zip(first.ids, first_cells, other_cells, strict=True):
            if label_key(ours) != label_key(theirs):
                raise JferError(
                    f"The {column} of '{sample}' is '{ours}' in {first.name} and '{theirs}' in "
                    f"{other.name}. Only runs on the same samples can be compared."
                )
    return first_cells
