"""SMIC: `HS/s1/micro/<class>/<clip>/`, with `non_micro/<clip>/` beside it."""

import copy
import re
from pathlib import Path

from jfer.datasets.dataset import Dataset
from jfer.datasets.readers.entries import ListedSample, assemble, labels_without
from jfer.datasets.readers.folder_tree import FolderTree
from jfer.datasets.readers.micro.coded_clips import are_crops, clip_key
from jfer.media.files import frame_files, list_folder

_SUBJECT = r"s\d{1,2}"
_SLOW_CAMERAS = ("vis", "nir")
_FAST_FPS, _SLOW_FPS = "100", "25"
_CALM = "non_micro"


def _entries(subjects: list[Path]) -> list[ListedSample]:
    entries = []
    for folder in subjects:
        subject = f"s{clip_key(folder.name, '')[0]}"
        micro, calm = folder / "micro", folder / _CALM
        classes = [micro / name for name in list_folder(micro).folders] if micro.is_dir() else []
        for parent in [*classes, calm] if calm.is_dir() else classes:
            for clip in list_folder(parent).folders:
                frames = frame_files(parent / clip)
                cells = {
                    "id": f"{subject}/{clip}",
                    "label": parent.name.casefold(),
                    "subject": subject,
                    "cropped": "yes" if are_crops(frames) else "",
                }
                unusable = "" if frames else "the folder holds no images"
                entries.append(ListedSample(parent / clip, cells, unusable=unusable))
    return entries


def _camera(folder: Path) -> str:
    """`vis`, `nir` or `hs`, from a folder's name such as `VIS` or `SMIC-NIR_cropped`."""
    words = re.split(r"[^a-z]+", folder.name.casefold())
    return next((camera for camera in _SLOW_CAMERAS if camera in words), "hs")


def find_smic(tree: FolderTree) -> list[Path]:
    """The one copy to read: the high-speed camera's before the others, and crops before frames."""
    copies = {
        folder: _entries(subjects)
        for folder, subjects in tree.subjects(_SUBJECT).items()
        if any((subject / "micro").is_dir() for subject in subjects)
    }

    def rank(folder: Path) -> tuple[bool, bool]:
        cropped = any(entry.cells["cropped"] for entry in copies[folder])
        return _camera(folder) in _SLOW_CAMERAS, not cropped

    return sorted(copies, key=rank)[:1]


def read_smic(tree: FolderTree, folder: Path) -> Dataset:
    camera = _camera(folder)
    name = f"smic-{camera}" if camera in _SLOW_CAMERAS else "smic"
    dataset = assemble(
        "smic", _entries(tree.subjects(_SUBJECT)[folder]), name=name, protocol="loso"
    )
    fps = _SLOW_FPS if camera in _SLOW_CAMERAS else _FAST_FPS
    dataset = dataset.with_columns(fps=[fps] * len(dataset))
    micro = labels_without(dataset, _CALM)
    detection = {name: "micro" if name in micro else _CALM for name in dataset.ids.tolist()}
    sets = {"standard": micro, "all": micro, "detection": detection}
    return copy.replace(dataset, class_sets=sets)
