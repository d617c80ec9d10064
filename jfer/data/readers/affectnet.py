"""AffectNet's manually annotated part: two lists with boxes and landmarks, and the photos."""

import copy
from pathlib import Path

import numpy as np

from jfer.data.dataset import Dataset
from jfer.data.files import Tree
from jfer.data.readers import entries
from jfer.data.tables import read_list

IMAGES = r"manually_annotated_images"

_BOX = ("face_x", "face_y", "face_width", "face_height")
_COLUMNS = ("subdirectory_filepath", *_BOX, "facial_landmarks", "expression", "valence", "arousal")
_CLASSES = dict(
    zip(
        "01234567",
        ("neutral", "happiness", "sadness", "surprise", "fear", "disgust", "anger", "contempt"),
        strict=True,
    )
)
_UNUSABLE = {"8": "none", "9": "uncertain", "10": "not a face"}


def _points(landmarks: str) -> dict[str, str]:
    """RAF-DB's five points: the eyes, the nose and the mouth's corners.

    Of the usual 68, 36 to 41 outline one eye and 42 to 47 the other. All 68 would take a gigabyte.
    """
    try:
        points = np.array(landmarks.split(";")[:136], float).reshape(68, 2)
    except ValueError:
        return {}  # the box serves
    five = np.concatenate([points[36:48].reshape(2, 6, 2).mean(1), points[[30, 48, 54]]])
    numbers = [f"{number:.1f}" for number in five.ravel()]
    return {"eyes": " ".join(numbers[:4]), "landmarks": " ".join(numbers)}


def _entry(images: Path, split: str, where: str, row: dict[str, str]) -> entries.Entry:
    name = row["subdirectory_filepath"].replace("\\", "/")
    label, reason = entries.named_class(row["expression"], _CLASSES, where)
    if row["expression"] in _UNUSABLE:
        reason = f"its makers label it '{_UNUSABLE[row['expression']]}'"
    cells = {"id": name, "label": label, "split": split}
    if label:
        cells |= {"box": " ".join(row[key] for key in _BOX), **_points(row["facial_landmarks"])}
    return entries.Entry(images / name, cells, where, reason or entries.missing(images / name))


def read_affectnet(tree: Tree, images: Path) -> Dataset:
    images, found = tree.under(images).folders(IMAGES)[-1], []
    for split in ("training", "validation"):
        file = entries.required(
            tree.tables(rf"{split}\.csv"), f"AffectNet's {split}.csv", tree.root
        )
        found += [_entry(images, split, where, row) for where, row in read_list(file, _COLUMNS)]
    dataset = entries.assemble("affectnet", found, protocol="split")
    sets = {"seven": entries.labels_without(dataset, "contempt")}
    return copy.replace(dataset, class_sets=sets)
