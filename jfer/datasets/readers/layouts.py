"""Choosing the reader for a path by what lies there."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from jfer.datasets.dataset import Dataset
from jfer.datasets.readers import ckplus
from jfer.datasets.readers.arrays import read_npz
from jfer.datasets.readers.class_folders import read_class_folders
from jfer.datasets.readers.folder_tree import FolderTree
from jfer.datasets.readers.manifest import read_manifest
from jfer.datasets.readers.micro import coded_clips, composite
from jfer.datasets.readers.micro.smic import find_smic, read_smic
from jfer.datasets.readers.wild import affectnet, expw, fer
from jfer.datasets.readers.wild.afew import find_afew, read_afew
from jfer.datasets.readers.wild.rafdb import find_rafdb, read_rafdb
from jfer.errors import JferError
from jfer.media.files import MANIFEST_SUFFIXES, list_folder, suffix


class _Layout(NamedTuple):
    find: Callable[
        [FolderTree], list[Path]
    ]  # the file or folder that marks each copy of the dataset
    read: Callable[[FolderTree, Path], Dataset]


def _by_sheet(sheet: str, subject: str) -> Callable[[FolderTree], list[Path]]:
    """The sheet may also lie beside the folder given, which then says which frames to read."""

    def find(tree: FolderTree) -> list[Path]:
        found = tree.tables(sheet)
        if found or tree.root not in tree.subjects(subject):
            return found
        parent = tree.root.parent
        return FolderTree(parent, {parent: list_folder(parent)}).tables(sheet)

    return find


_LAYOUTS = {
    "casme2": _Layout(_by_sheet(coded_clips.CASME2_SHEET, r"sub\d+"), coded_clips.read_casme2),
    "samm": _Layout(_by_sheet(coded_clips.SAMM_SHEET, r"\d{3}"), coded_clips.read_samm),
    "smic": _Layout(find_smic, read_smic),
    "ckplus": _Layout(lambda tree: tree.folders(ckplus.IMAGES)[:1], ckplus.read_ckplus),
    "afew": _Layout(find_afew, read_afew),
    "rafdb": _Layout(find_rafdb, read_rafdb),
    "expw": _Layout(lambda tree: tree.tables(expw.LIST), expw.read_expw),
    "affectnet": _Layout(affectnet.find_affectnet, affectnet.read_affectnet),
    "fer2013": _Layout(fer.find_fer, fer.read_fer),
    "ferplus": _Layout(fer.find_ferplus, fer.read_ferplus),
}
_SHEETS = {"casme2": coded_clips.CASME2_SHEET, "samm": coded_clips.SAMM_SHEET, "fer2013": fer.TABLE}
# Without their sheets, these would pass for class folders with subjects as classes.
_NEED_SHEETS = {
    r"sub\d\d": (r"EP\d\d_\d\d.*", "CASME II's coding sheet, CASME2-coding-20140508.xlsx"),
    r"\d{3}": (r"\d{3}_\d+_\d+", "SAMM's sheet, SAMM_Micro_FACS_Codes_v2.xlsx"),
}


def _refuse_without_sheet(tree: FolderTree) -> None:
    for subject, (clip, sheet) in _NEED_SHEETS.items():
        for subjects in tree.subjects(subject).values():
            if any(re.fullmatch(clip, name) for name in list_folder(subjects[0]).folders):
                raise JferError(f"{tree.root} lacks {sheet}. Put it in that folder.")


def _read_folder(folder: Path) -> Dataset:
    for name in list_folder(folder).files:
        if Path(name).stem.casefold() == "manifest" and suffix(name) in MANIFEST_SUFFIXES:
            return read_manifest(folder / name)
    tree = FolderTree.of(folder.resolve())
    searched = {name: layout.find(tree) for name, layout in _LAYOUTS.items()}
    marks = {name: found for name, found in searched.items() if found}
    if not marks:
        _refuse_without_sheet(tree)
        return read_class_folders(tree)
    if len(marks) > 1 and not marks.keys() <= set(composite.PARTS):
        raise JferError(
            f"{folder} holds several datasets: {', '.join(marks)}. "
            "Give the folder of one, and name others in data.join."
        )
    for first, *others in marks.values():
        if others:
            raise JferError(
                f"{folder} holds both {first.relative_to(tree.root.parent)} and "
                f"{others[0].relative_to(tree.root.parent)}. Move the one not to use elsewhere."
            )
    parts = [_LAYOUTS[name].read(tree, mark) for name, (mark,) in marks.items()]
    return composite.read_composite(tree, parts) if len(parts) > 1 else parts[0]


def read_path(path: Path) -> Dataset:
    """All that a file or a folder holds, with its faults listed and no class set chosen."""
    if path.is_dir():
        return _read_folder(path)
    if not path.is_file():
        raise JferError(
            f"{path} does not exist. Give a dataset's folder, a manifest or an .npz file."
        )
    for name, pattern in _SHEETS.items():
        if re.fullmatch(pattern, path.name, re.I):
            return _LAYOUTS[name].read(FolderTree.of(path.absolute().parent), path.absolute())
    return read_npz(path) if suffix(path.name) == ".npz" else read_manifest(path)
