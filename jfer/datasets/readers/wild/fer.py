"""FER2013, whose pixels are in its table, and FER+, which relabels it by votes."""

import copy
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from jfer.datasets.columns import build_dataset
from jfer.datasets.dataset import Dataset
from jfer.datasets.readers.entries import (
    FER_CLASSES,
    ListedSample,
    assemble,
    labels_without,
    missing,
    named_class,
)
from jfer.datasets.readers.folder_tree import FolderTree
from jfer.datasets.tables.sheets import read_list, read_table
from jfer.errors import JferError

TABLE = r"(fer2013|icml_face_data)\.csv"

_SIDE = 48
_PARTS = r"fer2013(train|valid|test)"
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
    labels = {name: _majority(row) for name, (_, row) in rows if row["imagename"]}
    return {name: label for name, label in labels.items() if label}


def find_fer(tree: FolderTree) -> list[Path]:
    """The table. Kaggle's archive holds it twice, under two names."""
    return tree.tables(r"fer2013\.csv") or tree.tables(TABLE)


def _vote_lists(tree: FolderTree) -> list[Path]:
    lists = tree.tables(r"label\.csv")
    return [file for file in lists if re.fullmatch(_PARTS, file.parent.name, re.I)]


def find_ferplus(tree: FolderTree) -> list[Path]:
    """FER+ as its makers' script unpacks it, unless the table that it comes from is there too."""
    return [tree.root] if _vote_lists(tree) and not find_fer(tree) else []


def read_ferplus(tree: FolderTree, _: Path) -> Dataset:
    """Read `FER2013Train/label.csv` and its siblings, with the pictures beside them."""
    found = []
    for file in _vote_lists(tree):
        split = file.parent.name.casefold().removeprefix("fer2013")
        for where, row in read_list(file, ("name", "box", *_VOTED, *_NO_CLASS)):
            image, label = file.parent / row["name"], _majority(row)
            cells = {"id": image.stem, "label": label, "split": split, "cropped": "yes"}
            reason = missing(image) if label else "no class has over half of its votes"
            found.append(ListedSample(image, cells, f"{file.parent.name}/{where}", reason))
    if not any(entry.source.is_file() for entry in found if isinstance(entry.source, Path)):
        raise JferError(f"{tree.root} holds FER+'s votes and no pictures. Put fer2013.csv in it.")
    dataset = assemble("ferplus", found, protocol="split")
    return copy.replace(dataset, class_sets={"ferplus": labels_without(dataset)})


def read_fer(tree: FolderTree, file: Path) -> Dataset:
    """Read FER2013's table, with FER+'s labels as a class set if its votes are there too."""
    table = read_table(file, ("emotion", "pixels", "usage"))
    images = np.zeros((len(table.row_numbers), _SIDE, _SIDE), np.uint8)
    labels, unusable = [], {}
    for index, (where, row) in enumerate(table):
        label, reason = named_class(row["emotion"], FER_CLASSES, where)
        labels.append(label)
        pixels = _pixels(row["pixels"])
        if pixels is None:
            reason = f"{where} does not hold {_SIDE**2} pixels from 0 to 255"
        else:
            images[index] = pixels
        if reason:
            unusable[index] = reason
    cells = {
        "id": [f"fer{index:07d}" for index in range(len(images))],  # as FER+ names them
        "label": labels,
        "split": table.columns["usage"],
        "cropped": ["yes"] * len(images),
    }
    dataset = build_dataset("fer2013", "image", images, cells, table.locate, unusable)
    votes = tree.tables(r"fer2013new\.csv")
    remedy = f"Put FER+'s fer2013new.csv beside {file.name}."
    sets = {"ferplus": _voted_labels(votes[0], cells["id"]) if votes else remedy}
    return copy.replace(dataset, layout="fer2013", protocol="split", class_sets=sets)
