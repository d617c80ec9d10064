"""ExpW: photos, and a list with a box and a label for each face in them."""

from pathlib import Path

from jfer.datasets.dataset import Dataset
from jfer.datasets.readers import entries
from jfer.datasets.readers.folder_tree import FolderTree
from jfer.datasets.tables.sheets import read_list

LIST = r"label\.lst"

_COLUMNS = ("name", "face", "top", "left", "right", "bottom", "confidence", "label")


def _box(row: dict[str, str]) -> str:
    """Blank unless it is a box."""
    try:
        top, left, right, bottom = (float(row[key]) for key in _COLUMNS[2:6])
    except ValueError:
        return ""
    return f"{left} {top} {right - left} {bottom - top}" if left < right and top < bottom else ""


def read_expw(tree: FolderTree, labels: Path) -> Dataset:
    photos = entries.required(tree.folders("origin")[::-1], "ExpW's image/origin folder", tree.root)
    found = []
    for where, row in read_list(labels, _COLUMNS):
        file, box = photos / row["name"], _box(row)
        label, reason = entries.named_class(row["label"], entries.FER_CLASSES, where)
        if not box:  # a detector might take another face in the photo
            reason = f"{where} gives it no valid box"
        cells = {"id": f"{row['name']}#{row['face']}", "label": label, "box": box}
        found.append(entries.ListedSample(file, cells, where, reason or entries.missing(file)))
    return entries.assemble("expw", found)
