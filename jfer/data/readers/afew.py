"""AFEW: `Train_AFEW/<Class>/<id>.avi`, and the makers' crops of most clips."""

from pathlib import Path

from jfer.data.dataset import Dataset
from jfer.data.files import VIDEO_SUFFIXES, Tree, frame_files, suffix
from jfer.data.readers.entries import Entry, assemble

_CROPS = r"alignedfaces_lbptop_points.*"
_CLASSES = {
    "angry": "anger",
    "disgust": "disgust",
    "fear": "fear",
    "happy": "happiness",
    "neutral": "neutral",
    "sad": "sadness",
    "surprise": "surprise",
}


def find_afew(tree: Tree) -> list[Path]:
    return [tree.root] if tree.folders(rf"(train|val)_afew|{_CROPS}") else []


def _split_entries(tree: Tree, split: str) -> list[Entry]:
    crops = {
        name: folder / name
        for top in tree.folders(_CROPS)
        for folder, listing in tree.under(top).listings.items()
        for name in listing.folders
    }
    entries = []
    for folder, listing in tree.listings.items():
        for video in (folder / name for name in listing.files if suffix(name) in VIDEO_SUFFIXES):
            cropped = video.stem in crops and bool(frame_files(crops[video.stem]))
            cells = {
                "id": f"{split}/{video.stem}",
                "label": _CLASSES.get(folder.name.casefold(), ""),
                "split": split,
                "cropped": "yes" if cropped else "",
            }
            entries.append(Entry(crops[video.stem] if cropped else video, cells))
    return entries


def read_afew(tree: Tree, _: Path) -> Dataset:
    entries = [
        entry
        for split in ("train", "val", "test")
        for folder in tree.folders(rf"{split}(_afew)?")[:1]
        for entry in _split_entries(tree.under(folder), split)
    ]
    dataset = assemble("afew", entries, protocol="split")
    cropped = dataset.columns.get("cropped", ())
    return dataset.noting(
        *(
            f"{name}: the makers give no crops, so the face is detected in the video."
            for name, flag in zip(dataset.ids, cropped, strict=False)
            if not flag
        )
    )
