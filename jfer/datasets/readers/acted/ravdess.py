"""RAVDESS: the seven numbers in `Actor_01/01-01-06-01-02-01-01.mp4` say what a video shows.

They are modality, speech or song, emotion, intensity, statement, repetition and actor.
"""

import copy
import re
from pathlib import Path

from jfer.datasets.dataset import Dataset
from jfer.datasets.readers.entries import ListedSample, assemble
from jfer.datasets.readers.folder_tree import FolderTree
from jfer.media.files import VIDEO_SUFFIXES, suffix

_CLASSES = ("neutral", "calm", "happiness", "sadness", "anger", "fear", "disgust", "surprise")
_CHANNELS = frozendict(speech="01", song="02")
_NAME = re.compile(r"0[12]-0[12]-0[1-8](-\d\d){4}\.\w+")


def _videos(tree: FolderTree) -> list[Path]:
    """In the actors' folders or loose. Copies that a user has sorted into classes are not these."""
    return [
        folder / name
        for folder in dict.fromkeys([tree.root, *tree.folders(r"actor_?\d+")])
        for name in tree.listings[folder].files
        if _NAME.fullmatch(name) and suffix(name) in VIDEO_SUFFIXES
    ]


def find_ravdess(tree: FolderTree) -> list[Path]:
    """The root, since the makers ship an archive for each actor."""
    return [tree.root] if _videos(tree) else []


def _entry(file: Path) -> ListedSample:
    _, _, emotion, *_, actor = file.stem.split("-")
    gender = "male" if int(actor) % 2 else "female"
    label = _CLASSES[int(emotion) - 1]
    return ListedSample(file, {"id": file.stem, "label": label, "subject": actor, "gender": gender})


def read_ravdess(tree: FolderTree, _: Path) -> Dataset:
    """Read each recording once, though the makers ship it both with sound and without."""
    files, recordings = _videos(tree), dict[str, Path]()
    for file in sorted(files, key=lambda file: file.name):
        recordings.setdefault(file.stem.partition("-")[2], file)
    dataset = assemble("ravdess", list(map(_entry, recordings.values())), protocol="loso")
    labels = dict(zip(dataset.ids.tolist(), dataset.labels.tolist(), strict=True))
    sets = {
        channel: {name: label for name, label in labels.items() if name.split("-")[1] == code}
        for channel, code in _CHANNELS.items()
    }
    dataset = copy.replace(dataset, class_sets={name: one for name, one in sets.items() if one})
    copies = len(files) - len(recordings)
    note = f"{copies:,} files repeat another's video, as with and without sound, and are not read."
    return dataset.noting(note) if copies else dataset
