"""AffectNet's manually annotated part: photos with two lists, or crops with `.npy` annotations.

Faces are aligned by the listed landmarks, or else by the box. The column `landmarks` keeps RAF-DB's
five of the 68. Rows labelled none, uncertain or not a face are listed as left out. With `valence`
and `arousal` as values, the faces labelled none are used too.
"""

import copy
import tokenize
from pathlib import Path

import numpy as np

from jfer.datasets.columns import WHY_UNLABELLED
from jfer.datasets.dataset import Dataset
from jfer.datasets.readers import entries
from jfer.datasets.readers.class_folders import split_of_folder
from jfer.datasets.readers.folder_tree import FolderTree
from jfer.datasets.tables.cells import cell_text, is_missing
from jfer.datasets.tables.sheets import read_list
from jfer.media.files import IMAGE_SUFFIXES, suffix

_IMAGES = r"manually_annotated_images"
_BOX = ("face_x", "face_y", "face_width", "face_height")
_COLUMNS = ("subdirectory_filepath", *_BOX, "facial_landmarks", "expression", "valence", "arousal")
_CLASSES = dict(
    zip(
        "01234567",
        ("neutral", "happiness", "sadness", "surprise", "fear", "disgust", "anger", "contempt"),
        strict=True,
    )
)
_NO_CLASS = "8"  # such a face still has a valence and an arousal
_AFFECT_FILES = {"valence": "val", "arousal": "aro"}
_NO_VALUE = "-2"
_UNUSABLE = {"9": "uncertain", "10": "not a face"}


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


def _label(code: str, where: str) -> tuple[dict[str, str], str]:
    """The cells of a label, and why the sample cannot be used."""
    if code == _NO_CLASS:
        return {"label": "", WHY_UNLABELLED: "its makers label it 'none'"}, ""
    if code in _UNUSABLE:
        return {"label": ""}, f"its makers label it '{_UNUSABLE[code]}'"
    label, reason = entries.named_class(code, _CLASSES, where)
    return {"label": label}, reason


def _affect(cell: str) -> str:
    return "" if cell.removesuffix(".0") == _NO_VALUE else cell


def _entry(images: Path, split: str, where: str, row: dict[str, str]) -> entries.ListedSample:
    name = row["subdirectory_filepath"].replace("\\", "/")
    label, reason = _label(row["expression"], where)
    cells = {"id": name, **label, "split": split}
    if not reason:
        cells |= {key: _affect(row[key]) for key in _AFFECT_FILES}
        box = " ".join(row[key] for key in _BOX if not is_missing(row[key], "box"))
        cells |= {"box": box, **_points(row["facial_landmarks"])}
    return entries.ListedSample(
        images / name, cells, where, reason or entries.missing(images / name)
    )


def _annotated_parts(tree: FolderTree) -> list[Path]:
    """The folders, such as `train_set`, that hold `images` and `annotations/N_exp.npy`."""
    return [
        folder.parent
        for folder in tree.folders("annotations")
        if any(name.endswith("_exp.npy") for name in tree.listings[folder].files)
        and folder.parent in tree.listings
    ]


def find_affectnet(tree: FolderTree) -> list[Path]:
    """The folder of the first release's photos, or the root if it holds the newer release."""
    return tree.folders(_IMAGES)[:1] or ([tree.root] if _annotated_parts(tree) else [])


def _stored_number(image: Path, kind: str) -> tuple[str, str]:
    """One of a crop's annotations, or why it cannot be read."""
    file = image.parent.parent / "annotations" / f"{image.stem}_{kind}.npy"
    try:
        with file.open("rb") as stream:
            code = np.lib.format.read_array(stream, allow_pickle=False).item()
    except FileNotFoundError:
        return "", f"{file} does not exist"
    except OSError, ValueError, MemoryError, tokenize.TokenError:
        return "", f"{file} does not hold one plain number"
    return cell_text(code), ""


def _crop_entries(tree: FolderTree, part: Path) -> list[entries.ListedSample]:
    images = entries.required(tree.under(part).folders("images"), "AffectNet's images", part)
    split, found = split_of_folder(part.name), []
    for name in (name for name in tree.listings[images].files if suffix(name) in IMAGE_SUFFIXES):
        code, reason = _stored_number(images / name, "exp")
        label, reason = ({}, reason) if reason else _label(code, f"{Path(name).stem}_exp.npy")
        cells = {"id": f"{part.name}/{name}", **label, "split": split, "cropped": "yes"}
        found.append(entries.ListedSample(images / name, cells, unusable=reason))
    return found


def _photo_entries(tree: FolderTree, images: Path) -> list[entries.ListedSample]:
    images, found = tree.under(images).folders(_IMAGES)[-1], []
    for split in ("training", "validation"):
        file = entries.required(
            tree.tables(rf"{split}\.csv"), f"AffectNet's {split}.csv", tree.root
        )
        found += [_entry(images, split, where, row) for where, row in read_list(file, _COLUMNS)]
    return found


def with_stored_affect(dataset: Dataset) -> Dataset:
    """Add the newer release's valence and arousal, which take two more files for each sample."""
    if dataset.layout != "affectnet" or "valence" in dataset.other_columns:
        return dataset
    affect = {
        key: np.array([_affect(_stored_number(image, kind)[0]) for image in dataset.inputs], object)
        for key, kind in _AFFECT_FILES.items()
    }
    return copy.replace(dataset, other_columns={**dataset.other_columns, **affect})


def read_affectnet(tree: FolderTree, mark: Path) -> Dataset:
    """Read either release. `mark` is what `find_affectnet` gave."""
    if tree.folders(_IMAGES):
        found = _photo_entries(tree, mark)
    else:
        found = [entry for part in _annotated_parts(tree) for entry in _crop_entries(tree, part)]
    dataset = entries.assemble("affectnet", found, protocol="split")
    sets = {"seven": entries.labels_without(dataset, "contempt")}
    return copy.replace(dataset, class_sets=sets)
