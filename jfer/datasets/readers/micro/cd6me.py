"""The benchmark CD6ME: the action units of six datasets, of which each is left out in turn."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path

from jfer.datasets.dataset import Dataset
from jfer.datasets.joining import join
from jfer.datasets.readers.folder_tree import FolderTree
from jfer.datasets.readers.micro import coded_datasets
from jfer.datasets.readers.micro.casme3 import read_casme3

NAME = "cd6me"
READERS = frozendict(
    {
        "casme": coded_datasets.read_casme,
        "casme2": coded_datasets.read_casme2,
        "samm": coded_datasets.read_samm,
        "4dme": coded_datasets.read_4dme,
        "mmew": coded_datasets.read_mmew,
        "casme3": read_casme3,
    }
)


def _own_part(tree: FolderTree, sheet: Path, sheets: Sequence[Path]) -> FolderTree:
    """The tree less the other datasets' folders, since CASME and CASME II name clips alike."""
    foreign = {folder for other in sheets for folder in other.parents} - set(sheet.parents)
    own = {
        path: found
        for path, found in tree.listings.items()
        if foreign.isdisjoint((path, *path.parents))
    }
    return FolderTree(tree.root, own)


def read_cd6me(tree: FolderTree, sheets: Mapping[str, Path]) -> Dataset:
    """Join the datasets whose sheets were found, and say which of the six are absent."""
    parts = [
        read(_own_part(tree, sheets[name], list(sheets.values())), sheets[name], as_cd6me=True)
        for name, read in READERS.items()
        if name in sheets
    ]
    dataset = copy.replace(join(parts), name=NAME, protocol="lodo" if parts[1:] else "loso")
    absent = [name for name in READERS if name not in sheets]
    if not absent:
        return dataset
    present = ", ".join(part.name for part in parts)
    note = (
        f"Only {len(parts)} of CD6ME's six datasets were found: {present}. "
        f"Without {', '.join(absent)}, the score cannot be compared with published ones."
    )
    return copy.replace(dataset, name=f"{NAME}-{len(parts)}-of-6", notes=(note, *dataset.notes))
