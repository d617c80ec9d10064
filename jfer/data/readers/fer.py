"""FER2013, whose pixels are in its table, and FER+, which relabels it by votes."""

import copy
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from jfer.data.columns import build_dataset
from jfer.data.dataset import Dataset
from jfer.data.files import Tree
from jfer.data.readers.entries import FER_CLASSES, named_class
from jfer.data.tables import read_table

TABLE = r"fer2013\.csv"

_SIDE = 48
_SPLITS = {"publictest": "val", "privatetest": "test"}
_VOTED = ("neutral", "happiness", "surprise", "sadness", "anger", "disgust", "fear", "contempt")
_NO_CLASS = ("unknown", "nf")


def _pixels(cell: str) -> np.ndarray | None:
    try:
        return np.array(cell.split(), np.uint8).reshape(_SIDE, _SIDE)
    except ValueError, OverflowError:
        return None


def _majority(row: Mapping[str, str]) -> str:
    """FER+'s rule: single votes are outliers, and a class needs over half of the others."""
    counts = {
        name: int(row[name]) if re.fullmatch(r"\d{1,9}", row[name]) else 0
        for name in _VOTED + _NO_CLASS
    }
    votes = {name: count for name, count in counts.items() if count > 1}
    return next((name for name in _VOTED if 2 * votes.get(name, 0) > sum(votes.values())), "")


def _voted_labels(file: Path, ids: list[str]) -> dict[str, str] | str:
    votes = read_table(file, ("imagename", *_VOTED, *_NO_CLASS))
    if len(votes.row_numbers) != len(ids):
        return (
            f"{file} has {len(votes.row_numbers):,} rows and fer2013.csv {len(ids):,}. "
            "They are matched by order, so use both files unedited."
        )
    rows = zip(ids, votes, strict=True)
    return {
        name: label for name, (_, row) in rows if row["imagename"] and (label := _majority(row))
    }


def read_fer(tree: Tree, file: Path) -> Dataset:
    table = read_table(file, ("emotion", "pixels", "usage"))
    images = np.zeros((len(table.row_numbers), _SIDE, _SIDE), np.uint8)
    labels, unusable = [], {}
    for index, (where, row) in enumerate(table):
        label, reason = named_class(row["emotion"], FER_CLASSES, where)
        labels.append(label)
        if (pixels := _pixels(row["pixels"])) is None:
            reason = f"{where} does not hold {_SIDE**2} pixels from 0 to 255"
        else:
            images[index] = pixels
        if reason:
            unusable[index] = reason
    cells = {
        "id": [f"fer{index:07d}" for index in range(len(images))],  # as FER+ names them
        "label": labels,
        "split": [_SPLITS.get(cell.casefold(), cell) for cell in table.columns["usage"]],
        "cropped": ["yes"] * len(images),
    }
    dataset = build_dataset("fer2013", "image", images, cells, table.locate, unusable)
    votes = tree.tables(r"fer2013new\.csv")
    remedy = f"Put FER+'s fer2013new.csv beside {file.name}."
    sets = {"ferplus": _voted_labels(votes[0], cells["id"]) if votes else remedy}
    return copy.replace(dataset, layout="fer2013", protocol="split", class_sets=sets)
