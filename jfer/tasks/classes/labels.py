"""From labels as people give them, in arrays or tables, to class numbers."""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Int
from natsort import natsorted
from numpy.typing import ArrayLike

from jfer.datasets.columns import MOST_CLASSES
from jfer.datasets.spellings import label_key
from jfer.datasets.tables.cells import is_missing
from jfer.errors import JferError
from jfer.tasks.prediction_tables import PredictionTable, agreed_column
from jfer.types import Columns

type Numbered = tuple[tuple[str, ...], Int[np.ndarray, " N"], list[Int[np.ndarray, "seeds N"]]]
"""The names of the classes, the true classes, and each set of predictions."""


def indices(
    labels: np.ndarray, names: Sequence[str], key: Callable[[str], str] = str
) -> Int[np.ndarray, "..."]:
    """Each label's place among the names, where both are compared by `key`."""
    index_of = {key(name): index for index, name in enumerate(names)}
    distinct, places = np.unique(labels, return_inverse=True)
    return np.array([index_of[key(label)] for label in distinct.tolist()], int)[places]


def _as_labels(given: ArrayLike) -> np.ndarray:
    labels = np.asarray(given)
    if labels.dtype.kind in "OT":  # as pandas and NumPy's own string type hold text
        cells = labels.ravel().tolist()
        if len({isinstance(cell, str) for cell in cells}) == 1:
            labels = np.array(labels.tolist())
    is_whole = labels.dtype.kind == "f" and np.array_equal(labels, labels.round())
    if labels.dtype.kind not in "USbiu" and not is_whole:
        raise JferError(
            "Labels and predictions must be text or integers, with none missing. "
            "Of scores per class, give the argmax."
        )
    return labels


def of_arrays(labels: ArrayLike, predictions: Sequence[ArrayLike]) -> Numbered:
    """Number labels that are all text or all integers. Predictions are (N,) or (seeds, N)."""
    true = _as_labels(labels)
    predicted = [np.atleast_2d(_as_labels(one)) for one in predictions]
    if true.ndim != 1 or not len(true):
        raise JferError(f"Give one label for each sample, not an array of shape {true.shape}.")
    for given, one in zip(predictions, predicted, strict=True):
        if one.shape[1:] != true.shape:
            raise JferError(
                f"There are {len(true)} labels, and predictions of shape {np.shape(given)}. "
                "Give one for each sample."
            )
        if (one.dtype.kind in "US") != (true.dtype.kind in "US"):
            raise JferError("Give labels and predictions both as text, or both as integers.")
    names = np.unique(np.concatenate([true, *(one.ravel() for one in predicted)]))
    _check_count(len(names))
    numbered = [np.searchsorted(names, one) for one in predicted]
    return tuple(map(str, names)), np.searchsorted(names, true), numbered


def _check_count(classes: int) -> None:
    if classes > MOST_CLASSES:
        raise JferError(f"There are over {MOST_CLASSES} different labels, the limit.")


def tidy_table(columns: Columns, locate: Callable[[int], str], *, is_run: bool) -> Columns:
    """Blank out another tool's marks for no label, such as `#N/A`, and refuse a blank answer."""
    tidy = dict(columns)
    if not is_run:
        for key in tidy.keys() & {"predicted", "label"}:
            cells = tidy[key].tolist()
            tidy[key] = np.array(["" if is_missing(cell, "label") else cell for cell in cells], str)
    blank = np.flatnonzero(tidy["predicted"] == "")
    if len(blank):
        raise JferError(f"{locate(int(blank[0]))}: the prediction is blank.")
    return tidy


def of_tables(tables: Sequence[PredictionTable]) -> Numbered:
    """Number the labels and predictions of several tables, however each spells them."""
    true = agreed_column(tables, "label")
    if true is None:
        raise JferError("No table has a full column named label. Add one, or give a run as well.")
    answers = [np.unique(table.columns["predicted"]).tolist() for table in tables]
    # A run may predict a class that it trained on and that no test sample has.
    of_runs = [
        name for table, names in zip(tables, answers, strict=True) if table.is_run for name in names
    ]
    spelling = {label_key(name): name for name in [*of_runs, *true.tolist()]}
    _check_count(len(spelling))
    classes = tuple(natsorted(spelling.values()))
    for table, names in zip(tables, answers, strict=True):
        unknown = [name for name in names if label_key(name) not in spelling]
        if unknown:
            raise JferError(
                f"{table.name} predicts '{unknown[0]}', and the labels are: {', '.join(classes)}."
            )
    predictions = [indices(table.columns["predicted"], classes, label_key) for table in tables]
    return classes, indices(true, classes, label_key), predictions
