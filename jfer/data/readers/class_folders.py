"""Class folders: `[train/]<label>/<sample>`, where a sample is a file or a folder of frames."""

from collections.abc import Iterator
from pathlib import Path

from jfer.data.columns import SPLITS, check_count
from jfer.data.dataset import Dataset
from jfer.data.files import (
    IMAGE_SUFFIXES,
    MANIFEST_SUFFIXES,
    VIDEO_SUFFIXES,
    Listing,
    Tree,
    list_folder,
    printable,
    suffix,
)
from jfer.data.readers.entries import Entry, assemble, marking_small_crops
from jfer.errors import JferError

_MEDIA = IMAGE_SUFFIXES | VIDEO_SUFFIXES


def _entries(tree: Tree, root: Path, split: str) -> Iterator[Entry]:
    """The samples in the folder of one split, or in the root if `split` is blank."""

    def listed(folder: Path) -> Listing:
        return tree.listings.get(folder) or list_folder(folder)

    top, start = root / split, f"{split}/" if split else ""
    for name in listed(top).files:
        if suffix(name) in _MEDIA:
            yield Entry(top / name, {"id": start + name, "split": split})
    for label in listed(top).folders:
        folder = top / label
        folders, files = listed(folder)
        check_count(root, len(folders) + len(files))
        others = {name for name in files if suffix(name) not in _MEDIA}
        for name in files + folders:
            cells = {"id": f"{start}{label}/{name}", "label": label.strip(), "split": split}
            unusable = "it is not an image or a video" if name in others else ""
            yield Entry(folder / name, cells, unusable=unusable)


def read_class_folders(tree: Tree) -> Dataset:
    root = tree.root
    while len((listing := tree.listings[root]).folders) == 1:  # an archive's own folder
        inner = tree.listings.get(root / listing.folders[0], Listing([], []))
        if not inner.folders or listing.folders[0].casefold() in SPLITS:
            break
        root /= listing.folders[0]
    splits = [name for name in listing.folders if name.casefold() in SPLITS]
    entries = [entry for split in splits or [""] for entry in _entries(tree, root, split)]
    classes = {entry.cells.get("label") for entry in entries if not entry.unusable} - {None}
    tables = [name for name in tree.listings[tree.root].files if suffix(name) in MANIFEST_SUFFIXES]
    if len(classes) < 2 and tables:
        raise JferError(f"If {tree.root / tables[0]} lists the samples, give that file's path.")
    if not classes:
        raise JferError(
            f"{tree.root} is not a dataset that jfer knows, and has no manifest.csv or class "
            "folders. Give a dataset's own folder, a manifest, or a folder of <label>/<file>."
        )
    dataset = assemble("class folders", entries, name=printable(tree.root.resolve().name))
    unread = [name for name in listing.folders if splits and name not in splits]
    notes = [f"The folder {printable(name)} is not a split, so it is not read." for name in unread]
    return marking_small_crops(dataset).noting(*notes)
