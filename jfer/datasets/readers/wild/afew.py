"""AFEW: `Train_AFEW/<Class>/<id>.avi` or folders of frames, and the makers' crops."""

from pathlib import Path

from jfer.datasets.dataset import Dataset
from jfer.datasets.readers.entries import ListedSample, assemble
from jfer.datasets.readers.folder_tree import FolderTree
from jfer.errors import JferError
from jfer.media.files import VIDEO_SUFFIXES, frame_files, suffix

_CROPS = r"alignedfaces_lbptop_points.*"
_FPS = "25"
_CLASSES = {
    "angry": "anger",
    "disgust": "disgust",
    "fear": "fear",
    "happy": "happiness",
    "neutral": "neutral",
    "sad": "sadness",
    "surprise": "surprise",
}


def find_afew(tree: FolderTree) -> list[Path]:
    """The root, if it holds AFEW's splits or its crops."""
    return [tree.root] if tree.folders(rf"(train|val)_afew|{_CROPS}") else []


def _split_entries(tree: FolderTree, split: str) -> list[ListedSample]:
    crops = {
        name: folder / name
        for top in tree.folders(_CROPS)
        for folder, listing in tree.under(top).listings.items()
        for name in listing.folders
    }
    entries = []
    for folder, listing in tree.listings.items():
        label = _CLASSES.get(folder.name.casefold(), "")
        videos = [folder / name for name in listing.files if suffix(name) in VIDEO_SUFFIXES]
        stems = {video.stem for video in videos}
        unpacked = [
            folder / name for name in listing.folders if label and Path(name).stem not in stems
        ]
        for clip in videos + [clip for clip in unpacked if frame_files(clip)]:
            cropped = clip.stem in crops and bool(frame_files(crops[clip.stem]))
            source = crops[clip.stem] if cropped else clip
            cells = {
                "id": f"{split}/{clip.stem}",
                "label": label,
                "split": split,
                "cropped": "yes" if cropped else "",
                "fps": _FPS if source.is_dir() else "",  # a video has its own times
            }
            entries.append(ListedSample(source, cells))
    return entries


def read_afew(tree: FolderTree, _: Path) -> Dataset:
    """Read each split's clips, from the makers' crops where they exist."""
    entries = [
        entry
        for split in ("train", "val", "test")
        for folder in tree.folders(rf"{split}(_afew)?")[:1]
        for entry in _split_entries(tree.under(folder), split)
    ]
    if not entries:
        raise JferError(
            f"{tree.root} holds none of AFEW's clips. Each must be a video or a folder of frames "
            "in its class's folder, such as Train_AFEW/Angry/000046280.avi."
        )
    dataset = assemble("afew", entries, protocol="split")
    cropped = dataset.columns.get("cropped", ())
    return dataset.noting(
        *(
            f"{name}: the makers give no crops, so the face is detected in the video."
            for name, flag in zip(dataset.ids, cropped, strict=False)
            if not flag
        )
    )
