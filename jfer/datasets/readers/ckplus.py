"""CK+: sequences from neutral to peak, with their labels in parallel trees."""

import collections
from pathlib import Path

from jfer.datasets.dataset import Dataset
from jfer.datasets.readers import entries
from jfer.datasets.readers.folder_tree import FolderTree
from jfer.datasets.tables.cells import cell_text
from jfer.datasets.tables.units import STRONGEST
from jfer.errors import UnusableSampleError
from jfer.media.files import frame_files, list_folder
from jfer.media.opening import frame_numbers

IMAGES = r"(extended.)?cohn.kanade.images"

_SUBJECT = r"s\d{3}"
_FPS = "30"
_CLASSES = dict(
    zip(
        "01234567",
        ("neutral", "anger", "contempt", "disgust", "fear", "happiness", "sadness", "surprise"),
        strict=True,
    )
)


def _sequences(tree: FolderTree) -> list[tuple[str, Path]]:
    return [
        (f"{subject.name}/{name}", subject / name)
        for subjects in tree.subjects(_SUBJECT).values()
        for subject in subjects
        for name in list_folder(subject).folders
    ]


def _first_numbers(file: Path | None) -> list[str]:
    return [cell_text(line[0]) for line in entries.read_numbers(file)] if file else []


def _units(file: Path | None) -> str:
    """Each line is a unit and its intensity, where 0 means present with none coded."""
    lines = entries.read_numbers(file) if file else []
    return "+".join(
        cell_text(unit) + (f":{rest[0]:g}" if rest and 0 < rest[0] <= STRONGEST else "")
        for unit, *rest in lines
    )


def _landmarks(file: Path | None) -> str:
    try:
        lines = entries.read_numbers(file) if file else []
    except UnusableSampleError:  # only one ablation needs them, and it lists what lacks them
        return ""
    return " ".join(f"{number:.1f}" for line in lines for number in line)


def _entry(name: str, folder: Path, annotations: dict[str, Path]) -> entries.ListedSample:
    cells = {"id": name, "subject": name.split("/")[0], "fps": _FPS}
    numbers = frame_numbers(frame_files(folder))
    if not numbers:
        return entries.ListedSample(folder, cells, unusable="the folder holds no images")
    try:
        emotion = _first_numbers(annotations.get("emotion.txt"))
        cells["aus"] = _units(annotations.get("facs.txt"))
    except UnusableSampleError as error:
        return entries.ListedSample(folder, cells, unusable=str(error))
    label = reason = ""
    if emotion:
        label, reason = entries.named_class(emotion[0], _CLASSES, annotations["emotion.txt"].name)
    keys = {"onset": str(numbers[0]), "apex": str(numbers[-1]), "offset": str(numbers[-1])}
    cells["landmarks"] = _landmarks(annotations.get("landmarks.txt"))
    return entries.ListedSample(folder, cells | keys | {"label": label}, unusable=reason)


def read_ckplus(tree: FolderTree, images: Path) -> Dataset:
    """Read the sequences in `images`, with the emotions, action units and landmarks beside it."""
    annotations: dict[str, dict[str, Path]] = collections.defaultdict(dict)
    for name, folder in _sequences(tree):
        for file in sorted(list_folder(folder).files):  # so the last frame's file is kept
            annotations[name][file.rpartition("_")[2].casefold()] = folder / file
    labelled = [found["emotion.txt"] for found in annotations.values() if "emotion.txt" in found]
    entries.required(labelled, "CK+'s Emotion folder", tree.root)

    folders = dict(_sequences(tree.under(images)))
    found = [_entry(name, folder, annotations[name]) for name, folder in folders.items()]
    found += [
        entries.ListedSample(
            None, {"id": name, "subject": name.split("/")[0]}, unusable="it has no frames"
        )
        for name, files in annotations.items()
        if "emotion.txt" in files and name not in folders
    ]
    return entries.assemble("ckplus", found, protocol="kfold")
