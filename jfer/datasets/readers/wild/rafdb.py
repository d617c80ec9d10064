"""RAF-DB's basic emotions: a list of labels, aligned faces, and a file of attributes for each."""

from pathlib import Path

from jfer.datasets.dataset import Dataset
from jfer.datasets.readers import entries
from jfer.datasets.readers.folder_tree import FolderTree
from jfer.datasets.tables.sheets import read_list
from jfer.errors import JferError, UnusableSampleError

_CLASSES = dict(
    zip(
        "1234567",
        ("surprise", "fear", "disgust", "happiness", "sadness", "anger", "neutral"),
        strict=True,
    )
)
_COMPOUND_ONLY = {"8", "9", "10", "11"}
_GENDERS: dict[float, str] = {0: "male", 1: "female"}
_AGES: dict[float, str] = dict(enumerate(("0-3", "4-19", "20-39", "40-69", "70+")))


def _is_compound(labels: Path) -> bool:
    return labels.parent.parent.name.casefold() == "compound"


def find_rafdb(tree: FolderTree) -> list[Path]:
    """The compound emotions have a list of the same name."""
    lists = tree.tables(r"list_par?tition_label\.txt")
    return [file for file in lists if not _is_compound(file)] or lists


def _attributes(file: Path) -> dict[str, str]:
    """Five landmarks with the eyes first, then gender, race and age."""
    lines = entries.read_numbers(file)
    if len(lines) < 8:
        raise UnusableSampleError(f"{file.name} has fewer than eight lines")
    return {
        "eyes": " ".join(map(str, lines[0] + lines[1])),
        "landmarks": " ".join(str(number) for line in lines[:5] for number in line),
        "gender": _GENDERS.get(lines[5][0], ""),
        "age": _AGES.get(lines[7][0], ""),
    }


def read_rafdb(tree: FolderTree, labels: Path) -> Dataset:
    table = read_list(labels, ("name", "label"))
    if set(table.columns["label"]) >= _COMPOUND_ONLY or _is_compound(labels):
        raise JferError(f"{labels} lists RAF-DB's compound emotions. Give the folder 'basic'.")
    if labels.parent.name.casefold() == "emolabel" and labels.parent != tree.root:
        tree = tree.under(labels.parent.parent)
    # Archives unpack into a folder of their own name, so the innermost one holds the files.
    aligned, original, manual = (
        tree.folders(name)[::-1] for name in ("aligned", "original", "manual")
    )
    images = entries.required(aligned or original, "RAF-DB's Image/aligned folder", tree.root)

    found, notes = [], []
    for where, row in table:
        stem = Path(row["name"]).stem.removesuffix("_aligned")
        file = images / (f"{stem}_aligned.jpg" if aligned else f"{stem}.jpg")
        label, reason = entries.named_class(row["label"], _CLASSES, where)
        cells = {"id": stem, "label": label, "split": stem.partition("_")[0]}
        try:
            cells |= _attributes(manual[0] / f"{stem}_manu_attri.txt") if manual else {}
        except UnusableSampleError as error:
            notes.append(f"{stem}: {error}, so it has no gender or age.")
        if aligned:
            cells |= {"cropped": "yes", "eyes": ""}  # the landmarks are the original's
        found.append(entries.ListedSample(file, cells, where, reason or entries.missing(file)))
    return entries.assemble("rafdb", found, protocol="split").noting(*notes)
