"""What the readers of datasets' own folders share: a list of entries becomes a `Dataset`."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jfer.datasets.columns import build_dataset
from jfer.datasets.dataset import Dataset
from jfer.errors import JferError, UnusableSampleError
from jfer.media.files import printable

FER_CLASSES = dict(
    zip(
        "0123456",
        ("anger", "disgust", "fear", "happiness", "sadness", "surprise", "neutral"),
        strict=True,
    )
)

_LARGEST_ANNOTATION_BYTES = 2**16


class ListedSample(NamedTuple):
    """One sample as a dataset's folders and lists give it, before its cells are checked."""

    source: Path | np.ndarray | None
    cells: dict[str, str]  # by column, with `id` among them
    where: str = ""  # in the makers' files; by default the id
    unusable: str = ""  # why it is left out


def assemble(layout: str, entries: Sequence[ListedSample], **fields: Any) -> Dataset:
    """Make a dataset of files from what a reader found. `fields` are those of `Dataset`."""
    keys = {"label"} | {key for entry in entries for key in entry.cells}
    cells = {key: [printable(entry.cells.get(key, "")) for entry in entries] for key in keys}
    sources = np.fromiter((entry.source for entry in entries), object, len(entries))
    unusable = {row: printable(one.unusable) for row, one in enumerate(entries) if one.unusable}
    name = fields.pop("name", layout)
    literal = ("id", "label") if layout == "class folders" else ("id",)  # a folder may be `None`
    dataset = build_dataset(
        name,
        "files",
        sources,
        cells,
        lambda row: entries[row].where or cells["id"][row],
        unusable,
        literal=literal,
    )
    return copy.replace(dataset, layout=layout, **fields)


def named_class(code: str, classes: Mapping[str, str], where: str) -> tuple[str, str]:
    """A coded label's class, or the reason why there is none."""
    if code in classes:
        return classes[code], ""
    return "", f"its label '{code}' ({where}) is not one of {', '.join(classes)}"


def missing(file: Path) -> str:
    """The reason to leave out a sample whose file does not exist; blank if it does."""
    return "" if file.exists() else f"{file} does not exist"


def labels_without(dataset: Dataset, *classes: str) -> dict[str, str]:
    """The class set that leaves some classes out."""
    pairs = zip(dataset.ids.tolist(), dataset.labels.tolist(), strict=True)
    return {name: label for name, label in pairs if label not in classes}


def read_numbers(file: Path) -> list[list[float]]:
    """The lines of a small file of numbers, such as `1.7000000e+01`."""
    try:
        if file.stat().st_size > _LARGEST_ANNOTATION_BYTES:
            raise ValueError
        lines = file.read_text(encoding="utf-8-sig").splitlines()
        return [list(map(float, line.split())) for line in lines if line.strip()]
    except (OSError, ValueError) as error:
        raise UnusableSampleError(f"{file.name} cannot be read as numbers") from error


def required(found: Sequence[Path], what: str, root: Path) -> Path:
    """The first path found. If there is none, the error says that `root` lacks `what`."""
    if not found:
        raise JferError(f"{root} lacks {what}. Unpack that into the same folder.")
    return found[0]
