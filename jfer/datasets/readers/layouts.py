"""Choosing the reader for a path by what lies there."""

import functools
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from jfer.datasets.dataset import Dataset
from jfer.datasets.readers import ckplus
from jfer.datasets.readers.acted.cremad import find_cremad, read_cremad
from jfer.datasets.readers.acted.ravdess import find_ravdess, read_ravdess
from jfer.datasets.readers.arrays import read_npz
from jfer.datasets.readers.class_folders import read_class_folders
from jfer.datasets.readers.folder_tree import FolderTree
from jfer.datasets.readers.manifest import read_manifest
from jfer.datasets.readers.micro import casme3, cd6me, coded_datasets, composite
from jfer.datasets.readers.micro.coded_datasets import CASME, CASME2, FOURDME, MMEW, SAMM
from jfer.datasets.readers.micro.smic import find_smic, read_smic
from jfer.datasets.readers.recordings import boris, elan, long_videos
from jfer.datasets.readers.recordings.long_videos import CASME_SQ_SHEET, SAMM_LV_SHEET
from jfer.datasets.readers.wild import affectnet, expw, fer
from jfer.datasets.readers.wild.afew import find_afew, read_afew
from jfer.datasets.readers.wild.rafdb import find_rafdb, read_rafdb
from jfer.datasets.tables.sheets import read_table
from jfer.errors import JferError
from jfer.media.files import MANIFEST_SUFFIXES, list_folder, suffix


class _Layout(NamedTuple):
    # It gives the file or folder that marks each copy of the dataset.
    find: Callable[[FolderTree], list[Path]]
    read: Callable[[FolderTree, Path], Dataset]
    read_recordings: Callable[[FolderTree, Path], Dataset] | None = None  # with uneventful videos


def _long_videos(find: Callable[[FolderTree], list[Path]], read: Callable[..., Dataset]) -> _Layout:
    return _Layout(find, read, functools.partial(read, as_recordings=True))


def _has_column(file: Path, header: str) -> bool:
    try:
        read_table(file, (header,))
    except JferError:
        return False
    return True


def _is_makers_sheet(file: Path) -> bool:
    """Whether a table with a sheet's name, such as `casme.csv`, is not a user's manifest."""
    if re.fullmatch(CASME.sheet, file.name, re.I):
        return _has_column(file, "onsetf")
    return not _has_column(file, "path")


def _by_sheet(sheet: str, subject: str) -> Callable[[FolderTree], list[Path]]:
    """The sheet may also lie beside the folder given, which then says which frames to read."""

    def find(tree: FolderTree) -> list[Path]:
        found = tree.tables(sheet)
        if not found and tree.root in tree.subjects(subject):
            found = tree.beside().tables(sheet)
        return list(filter(_is_makers_sheet, found))

    return find


def _find_casme3(tree: FolderTree) -> list[Path]:
    return casme3.best_sheet(_by_sheet(casme3.SHEET, casme3.SUBJECT)(tree))


_LAYOUTS = {
    "casme-sq": _long_videos(
        _by_sheet(CASME_SQ_SHEET, long_videos.CASME_SQ_SUBJECT), long_videos.read_casme_sq
    ),
    "samm-lv": _long_videos(
        _by_sheet(SAMM_LV_SHEET, long_videos.SAMM_LV_VIDEO), long_videos.read_samm_lv
    ),
    "casme": _Layout(_by_sheet(CASME.sheet, CASME.parents), coded_datasets.read_casme),
    "casme2": _Layout(_by_sheet(CASME2.sheet, CASME2.parents), coded_datasets.read_casme2),
    "samm": _Layout(_by_sheet(SAMM.sheet, r"\d{3}"), coded_datasets.read_samm),
    "smic": _Layout(find_smic, read_smic),
    "4dme": _Layout(_by_sheet(FOURDME.sheet, FOURDME.parents), coded_datasets.read_4dme),
    "mmew": _Layout(_by_sheet(MMEW.sheet, "happiness|surprise"), coded_datasets.read_mmew),
    "casme3": _Layout(_find_casme3, casme3.read_casme3, long_videos.read_casme3_recordings),
    "cremad": _Layout(find_cremad, read_cremad),
    "ravdess": _Layout(find_ravdess, read_ravdess),
    "ckplus": _Layout(lambda tree: tree.folders(ckplus.IMAGES)[:1], ckplus.read_ckplus),
    "afew": _Layout(find_afew, read_afew),
    "rafdb": _Layout(find_rafdb, read_rafdb),
    "expw": _Layout(lambda tree: tree.tables(expw.LIST), expw.read_expw),
    "affectnet": _Layout(affectnet.find_affectnet, affectnet.read_affectnet),
    "fer2013": _Layout(fer.find_fer, fer.read_fer),
    "ferplus": _Layout(fer.find_ferplus, fer.read_ferplus),
}
_SHEETS = {
    **{one.name: one.sheet for one in (CASME, CASME2, SAMM, FOURDME, MMEW)},
    "casme3": casme3.SHEET,
    "casme-sq": CASME_SQ_SHEET,
    "samm-lv": SAMM_LV_SHEET,
    "fer2013": fer.TABLE,
}
# Without their sheets, these would pass for class folders with subjects as classes.
_NEED_SHEETS = {
    r"sub\d\d": (
        r"EP\d\d_\d.*",
        "CASME II's coding sheet, CASME2-coding-20140508.xlsx, or CASME's, CASME-coding.xlsx",
    ),
    r"\d{3}": (r"\d{3}_\d+_\d+", "SAMM's sheet, SAMM_Micro_FACS_Codes_v2.xlsx"),
    long_videos.CASME_SQ_SUBJECT: (r"\d\d_\d{4}.*", "CAS(ME)²'s sheet, CAS(ME)^2code_final.xlsx"),
    casme3.SUBJECT: ("[a-m]", "CAS(ME)³'s sheet, cas(me)3_part_A_ME_label_JpgIndex_v2.xlsx"),
}


def _refuse_without_sheet(tree: FolderTree) -> None:
    for subject, (clip, sheet) in _NEED_SHEETS.items():
        for subjects in tree.subjects(subject).values():
            if any(re.fullmatch(clip, name) for name in list_folder(subjects[0]).folders):
                raise JferError(f"{tree.root} lacks {sheet}. Put it in that folder.")


def _benchmark(found: Collection[str], as_cd6me: bool) -> tuple[str, list[str]]:
    """The benchmark that a folder's datasets make up, or blank, and those that belong to it."""
    in_cd6me = [name for name in found if name in cd6me.READERS]
    in_megc = [name for name in found if name in composite.PARTS]
    if as_cd6me and in_cd6me:
        return "CD6ME", in_cd6me
    if len(in_megc) == len(composite.PARTS) or len(in_megc) == len(found) > 1:
        return "MEGC", in_megc
    if len(in_cd6me) == len(found) > 1:
        return "CD6ME", in_cd6me
    return "", list(found)


def _read_layout(name: str, tree: FolderTree, mark: Path, as_recordings: bool) -> Dataset:
    layout = _LAYOUTS[name]
    if not as_recordings:
        return layout.read(tree, mark)
    if layout.read_recordings is None:
        raise JferError(
            f"{tree.root} holds {name}, which has no whole recordings. For task=spotting, give "
            "CAS(ME)², CAS(ME)³, SAMM Long Videos or a table of events."
        )
    return layout.read_recordings(tree, mark)


def _read_table(path: Path, as_recordings: bool) -> Dataset:
    try:
        return read_manifest(path)
    except JferError:
        table = boris.boris_table(path)
        if table is None:
            raise
    return boris.read_boris(table, as_recordings=as_recordings)


def _read_folder(folder: Path, as_cd6me: bool, as_recordings: bool) -> Dataset:
    files = list_folder(folder).files
    for name in files:
        if Path(name).stem.casefold() == "manifest" and suffix(name) in MANIFEST_SUFFIXES:
            return read_manifest(folder / name)
    if marked := [folder / name for name in files if suffix(name) == elan.SUFFIX]:
        return elan.read_elan(folder.resolve().name, marked, as_recordings=as_recordings)
    tree = FolderTree.of(folder.resolve())
    searched = {name: layout.find(tree) for name, layout in _LAYOUTS.items()}
    marks = {name: found for name, found in searched.items() if found}
    if not marks:
        _refuse_without_sheet(tree)
        return read_class_folders(tree)
    benchmark, names = _benchmark(marks.keys(), as_cd6me)
    unread = [name for name in marks if name not in names]
    if not benchmark and len(marks) > 1:
        raise JferError(
            f"{folder} holds several datasets: {', '.join(marks)}. "
            "Give the folder of one, and name others in data.join."
        )
    for first, *others in (marks[name] for name in names):
        if others:
            raise JferError(
                f"{folder} holds both {first.relative_to(tree.root.parent)} and "
                f"{others[0].relative_to(tree.root.parent)}. Move the one not to use elsewhere."
            )
    sheets = {name: marks[name][0] for name in names}
    if benchmark == "CD6ME" and not as_recordings:
        dataset = cd6me.read_cd6me(tree, sheets)
    else:
        parts = [_read_layout(name, tree, mark, as_recordings) for name, mark in sheets.items()]
        dataset = composite.read_composite(tree, parts) if benchmark else parts[0]
    return dataset.noting(
        *(f"{name} is no part of {benchmark}, so it is not read." for name in unread)
    )


def read_path(path: Path, *, as_cd6me: bool = False, as_recordings: bool = False) -> Dataset:
    """All that a file or a folder holds, with its faults listed and no class set chosen.

    A folder with several of CD6ME's datasets is that benchmark. Where it could also be MEGC2018 or
    MEGC2019, it is CD6ME only `as_cd6me`. `as_recordings` asks for all events of whole videos, and
    for a row with no onset for each video that has none.
    """
    if path.is_dir():
        return _read_folder(path, as_cd6me, as_recordings)
    if not path.is_file():
        raise JferError(
            f"{path} does not exist. Give a dataset's folder, a manifest or an .npz file."
        )
    for name, pattern in _SHEETS.items():
        if re.fullmatch(pattern, path.name, re.I) and _is_makers_sheet(path):
            sheet = path.absolute()
            return _read_layout(name, FolderTree.of(sheet.parent), sheet, as_recordings)
    if suffix(path.name) == elan.SUFFIX:
        return elan.read_elan(path.stem, [path], as_recordings=as_recordings)
    return read_npz(path) if suffix(path.name) == ".npz" else _read_table(path, as_recordings)
