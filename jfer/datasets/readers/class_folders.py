"""Class folders: `[train/]<label>/<sample>`, where a sample is a file or a folder of frames."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from jfer.datasets.columns import SPLITS, check_count
from jfer.datasets.dataset import Dataset
from jfer.datasets.readers.entries import ListedSample, assemble
from jfer.datasets.readers.folder_tree import FolderTree
from jfer.errors import JferError
from jfer.media.files import (
    IMAGE_SUFFIXES,
    MANIFEST_SUFFIXES,
    VIDEO_SUFFIXES,
    Listing,
    list_folder,
    printable,
    suffix,
)

_MEDIA = IMAGE_SUFFIXES | VIDEO_SUFFIXES
_FILLERS = r"(set|data|dataset|split|part|images?|imgs?|videos?|faces|files|fer|\d)*"
_NOT_CLASSES = r"images?|imgs|labels?|annotations?|videos|frames"


def _words(name: str) -> list[str]:
    return [
        word.casefold() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W_]", name)
    ]


def split_of_folder(name: str) -> str:
    """The split that a name such as `train`, `val_set` or `FER2013Test` stands for, or blank."""
    pattern = f"{_FILLERS}(?P<split>{'|'.join(SPLITS)}){_FILLERS}"
    match = re.fullmatch(pattern, re.sub(r"[\W_]", "", name.casefold()))
    return SPLITS[match["split"]] if match else ""


def _splits(names: Sequence[str]) -> dict[str, str]:
    """The folders that are splits. `raf_train` is one beside `raf_test`; `test_anxiety` is not."""
    plain = {name: split_of_folder(name) for name in names if split_of_folder(name)}
    loose = {name: SPLITS[word] for name in names for word in _words(name) if word in SPLITS}
    only_loose_names_divide = len(set(plain.values())) < 2 and len(set(loose.values())) >= 2
    return loose if only_loose_names_divide else plain


def _listed(tree: FolderTree, folder: Path) -> Listing:
    return tree.listings.get(folder) or list_folder(folder)


def _samples(
    tree: FolderTree, root: Path, folder: Path, label: str, split: str
) -> Iterator[ListedSample]:
    """The samples in a class's folder, which may be divided into splits."""
    folders, files = _listed(tree, folder)
    check_count(root, len(folders) + len(files))
    # `test_1` inside a class is a clip; only a split's plain name makes a split here.
    inner = set() if split else {name for name in folders if name.casefold() in SPLITS}
    start = folder.relative_to(root).as_posix()
    others = {name for name in files if suffix(name) not in _MEDIA}
    for name in files + folders:
        if name in inner:
            yield from _samples(tree, root, folder / name, label, SPLITS[name.casefold()])
        else:
            cells = {"id": f"{start}/{name}", "label": label.strip(), "split": split}
            unusable = "it is not an image or a video" if name in others else ""
            yield ListedSample(folder / name, cells, unusable=unusable)


def _entries(tree: FolderTree, root: Path, top: Path, split: str) -> Iterator[ListedSample]:
    """The samples in the folder of one split, or in the root if `split` is blank."""
    folders, files = _listed(tree, top)
    if split and len(folders) == 1 and split_of_folder(folders[0]) == split:  # `train/train/`
        yield from _entries(tree, root, top / folders[0], split)
        return
    for file in (top / name for name in files if suffix(name) in _MEDIA):
        yield ListedSample(file, {"id": file.relative_to(root).as_posix(), "split": split})
    for label in folders:
        yield from _samples(tree, root, top / label, label, split)


def _below_wrappers(tree: FolderTree) -> Path:
    """The first folder from the root down that is more than an archive's own folder."""
    root = tree.root
    while len(tree.listings[root].folders) == 1:
        (name,) = tree.listings[root].folders
        inner = tree.listings.get(root / name, Listing([], []))
        is_wrapper = bool(_splits(inner.folders)) and name.casefold() not in SPLITS
        if not inner.folders or (split_of_folder(name) and not is_wrapper):
            break
        root /= name
    return root


def read_class_folders(tree: FolderTree) -> Dataset:
    """Read `<label>/<sample>`, with the splits above or below the classes if there are any."""
    root = _below_wrappers(tree)
    listing = tree.listings[root]
    splits = _splits(listing.folders)
    entries = [
        entry
        for name, split in (splits or {"": ""}).items()
        for entry in _entries(tree, root, root / name, split)
    ]
    classes = {entry.cells.get("label") for entry in entries if not entry.unusable} - {None}
    tables = [name for name in tree.listings[tree.root].files if suffix(name) in MANIFEST_SUFFIXES]
    if len(classes) < 2 and tables:
        raise JferError(f"If {tree.root / tables[0]} lists the samples, give that file's path.")
    for label in sorted(filter(None, classes)):
        if split_of_folder(label) or re.fullmatch(_NOT_CLASSES, label, re.I):
            raise JferError(
                f"{tree.root} is not a dataset that jfer knows, and its folder '{label}' is not a "
                "class. Arrange the files as [train/]<label>/<file>, or list them in a manifest."
            )
    if not classes:
        raise JferError(
            f"{tree.root} is not a dataset that jfer knows, and has no manifest.csv or class "
            "folders. Give a dataset's own folder, a manifest, or a folder of <label>/<file>."
        )
    dataset = assemble("class folders", entries, name=printable(tree.root.resolve().name))
    unread = [name for name in listing.folders if splits and name not in splits]
    notes = [f"The folder {printable(name)} is not a split, so it is not read." for name in unread]
    return dataset.noting(*notes)
