"""CREMA-D: `VideoFlash/1001_DFA_ANG_XX.flv` is an actor, a sentence, an emotion and its level."""

import re
from pathlib import Path

from jfer.datasets.dataset import Dataset
from jfer.datasets.readers.entries import ListedSample, assemble
from jfer.datasets.readers.folder_tree import FolderTree
from jfer.datasets.tables.sheets import read_table
from jfer.errors import JferError
from jfer.media.files import VIDEO_SUFFIXES, suffix

_CLASSES = frozendict(
    ANG="anger", DIS="disgust", FEA="fear", HAP="happiness", NEU="neutral", SAD="sadness"
)
_NAME = re.compile(rf"(\d{{4}})_[A-Z]{{3}}_({'|'.join(_CLASSES)})_[A-Z]{{1,2}}\.\w+")
_LFS_POINTER = b"version https://git-lfs"


def _videos(tree: FolderTree, folder: Path) -> list[re.Match[str]]:
    names = (name for name in tree.listings[folder].files if suffix(name) in VIDEO_SUFFIXES)
    return list(filter(None, map(_NAME.fullmatch, names)))


def find_cremad(tree: FolderTree) -> list[Path]:
    """The folder of videos. Copies that a user has sorted into classes or splits are not it."""
    found = [*tree.folders("videoflash"), tree.root]
    return [folder for folder in found if _videos(tree, folder)][:1]


def _demographics(tree: FolderTree) -> dict[str, dict[str, str]]:
    """Each actor's gender and age, from the makers' table in the folder or beside it."""
    pattern = r"videodemographics\.csv"
    tables = tree.tables(pattern) or tree.beside().tables(pattern)
    rows = read_table(tables[0], ("actorid", "age", "sex")) if tables else ()
    return {row["actorid"]: {"gender": row["sex"].casefold(), "age": row["age"]} for _, row in rows}


def read_cremad(tree: FolderTree, folder: Path) -> Dataset:
    """Read the videos, labelled with the emotion that each actor was asked to show."""
    videos, actors = _videos(tree, folder), _demographics(tree)
    with (folder / videos[0].string).open("rb") as first:
        if first.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise JferError(
                f"{folder} holds pointers of Git LFS in place of videos. Run `git lfs pull` there."
            )
    entries = []
    for video in videos:
        file, (actor, emotion) = folder / video.string, video.groups()
        cells = {"id": file.stem, "label": _CLASSES[emotion], "subject": actor}
        entries.append(ListedSample(file, cells | actors.get(actor, {})))
    return assemble("cremad", entries, protocol="loso")
