"""Scores for each value of some of a dataset's columns, such as gender, age or camera."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool
from natsort import natsorted

from jfer.datasets.dataset import Dataset
from jfer.datasets.spellings import one_spelling
from jfer.datasets.tables.cells import header_key, is_missing, number
from jfer.errors import JferError
from jfer.tasks.bootstrap import Predictions, score_predictions

_USUAL = ("gender", "age")
_BLANK = "(blank)"
_MOST_NUMBERS = 8  # beyond which they are put in bands
_MOST_VALUES = 200


def _in_quarters(cells: Sequence[str]) -> dict[str, str]:
    """The band of each cell if there are many and all are numbers; else nothing."""
    try:
        numbers = {cell: float(number(cell)) for cell in set(cells)}
    except ValueError:
        return {}
    if len(numbers) <= _MOST_NUMBERS:
        return {}
    cuts = np.quantile([numbers[cell] for cell in cells], [0.25, 0.5, 0.75], method="lower")
    rising, bands = sorted(numbers, key=numbers.__getitem__), dict[str, str]()
    for _, alike in itertools.groupby(rising, lambda cell: np.searchsorted(cuts, numbers[cell])):
        band = list(alike)
        bands |= dict.fromkeys(band, f"{band[0]} to {band[-1]}" if band[1:] else band[0])
    return bands


def _groups(column: str, cells: np.ndarray) -> np.ndarray:
    """Each sample's group: its cell in one spelling, or the cell's band."""
    texts = ["" if is_missing(cell, column) else cell.strip() for cell in cells.tolist()]
    texts = one_spelling(texts)
    bands = _in_quarters([text for text in texts if text])
    return np.array([bands.get(text, text or _BLANK) for text in texts])


def grouping_columns(dataset: Dataset, by: Sequence[str] | str) -> dict[str, np.ndarray]:
    """Each sample's group under the columns `by`, and under gender and age if the data has them."""
    columns = {**dataset.other_columns, **dataset.columns}
    wanted = [header_key(name) for name in ([by] if isinstance(by, str) else by)]
    wanted = ["gender" if name == "sex" and name not in columns else name for name in wanted]
    found = {}
    for name in dict.fromkeys([*wanted, *(name for name in _USUAL if name in columns)]):
        if name not in columns:
            known = ", ".join(name for name in columns if " " not in name)
            raise JferError(f"{dataset.name} has no column '{name}' to score by. It has: {known}.")
        groups = _groups(name, columns[name])
        count = len(np.unique(groups))
        if name in wanted and count > _MOST_VALUES:
            raise JferError(
                f"The column '{name}' has {count:,} values, and the limit for --by is "
                f"{_MOST_VALUES}. Add a column with fewer."
            )
        if name in wanted or 1 < count <= _MOST_VALUES:
            found[name] = groups
    return found


def scores_by_column(
    dataset: Dataset,
    tested: Bool[np.ndarray, " N"],
    predictions: Predictions,
    by: Sequence[str] | str,
    seed: int,
) -> dict[str, dict[str, Any]]:
    """The `per_column` of `metrics.json`: for each column and value, its test samples' scores."""

    def scores(rows: Bool[np.ndarray, " tested"]) -> dict[str, Any]:
        part = predictions.of_rows(rows)
        subjects = len(np.unique(part.groups)) if "subject" in dataset.columns else None
        return {"subjects": subjects, **score_predictions(part, seed)}

    return {
        name: {
            one: scores(groups[tested] == one) for one in natsorted(set(groups[tested].tolist()))
        }
        for name, groups in grouping_columns(dataset, by).items()
    }
