"""From what `jfer predict` is given to datasets without labels."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jfer.datasets.columns import check_count
from jfer.datasets.dataset import Dataset
from jfer.datasets.readers.arrays import from_arrays, read_npz
from jfer.datasets.readers.manifest import read_manifest
from jfer.deployment.remarks import with_remarks
from jfer.errors import JferError, UnusableSampleError
from jfer.media import files
from jfer.media.frame_order import is_one_series
from jfer.media.opening import is_still, open_clip

NOT_NAMED = "an .npz file is read only when it is named itself"
"""Why a file in a folder is listed with no prediction, though that is no problem."""

type Source = str | os.PathLike[str] | Mapping[str, Any] | Dataset


def _is_media(file: Path) -> bool:
    """By its suffix, so that a damaged file is listed, or else by its content."""
    suffix = files.suffix(file.name)
    if suffix in files.VIDEO_SUFFIXES | files.IMAGE_SUFFIXES:
        return True
    if suffix in files.MANIFEST_SUFFIXES:
        return False
    try:
        with open_clip(file):
            return True
    except UnusableSampleError:
        return False


def _frames(folder: Path, names: list[str]) -> set[str]:
    """The names of the images, if they are the frames of one clip and not clips themselves."""
    images = [name for name in names if files.suffix(name) in files.IMAGE_SUFFIXES]
    are_frames = is_one_series(images) and all(is_still(folder / images[at]) for at in (0, -1))
    return set(images) if are_frames else set()


def _media(
    folder: Path, clips: bool, above: frozenset[Path] = frozenset()
) -> Iterator[Dataset | Path]:
    """The videos, images and, if `clips` are wanted, folders of frames in a folder and below it."""
    try:
        listing = files.list_folder(folder)
    except OSError:
        yield folder  # opening it as a sample gives the reason
        return
    frames = _frames(folder, listing.files) if clips else set()
    if frames:
        yield folder
    for file in (folder / name for name in listing.files if name not in frames):
        if files.suffix(file.name) == ".npz":
            yield of_paths([file]).without({0: NOT_NAMED})
        elif _is_media(file):
            yield file
    above |= {folder.resolve()}
    for below in (folder / name for name in listing.folders):
        if below.resolve() not in above:  # a link may lead back up
            yield from _media(below, clips, above)


def of_paths(paths: Iterable[Path]) -> Dataset:
    """A dataset with a sample for each file or folder of frames."""
    inputs = np.array(list(paths), object)
    check_count("The input", len(inputs))
    ids = np.array([files.printable(path) for path in inputs])
    return Dataset("input", "files", inputs, {"id": ids, "label": np.full(len(ids), "")})


def _dataset(source: Source) -> Dataset | None:
    """The dataset of a table or of arrays; None for a path of media."""
    if isinstance(source, Dataset):
        return source
    if isinstance(source, Mapping):
        return with_remarks(from_arrays(source, labelled=False))
    if isinstance(source, np.ndarray):
        raise JferError(
            "Say what an array holds: {'frames': ...} or {'image': ...}, for N samples."
        )
    path = Path(source).expanduser()
    if files.suffix(path.name) == ".npz" and path.is_file():
        return with_remarks(read_npz(path, labelled=False))
    if files.suffix(path.name) in files.MANIFEST_SUFFIXES and path.is_file():
        return with_remarks(read_manifest(path, labelled=False))
    return None


def _found(source: Any, clips: bool) -> Iterator[Dataset | Path]:
    try:
        dataset = _dataset(source)
    except (JferError, OSError) as error:
        if not isinstance(source, str | os.PathLike):
            raise
        dataset = of_paths([Path(source)]).without({0: str(error).rstrip(".")})
    if dataset is not None:
        yield dataset
        return
    path = Path(source).expanduser()
    found = list(_media(path, clips)) if path.is_dir() else [path]
    yield from found or [of_paths([path]).without({0: "the folder holds no videos or images"})]


def read_sources(sources: Source | Iterable[Source], clips: bool) -> list[Dataset]:
    """The samples in the order given. Files that follow one another are decoded side by side."""
    is_single = isinstance(sources, str | os.PathLike | Mapping | Dataset | np.ndarray)
    listed: Any = [sources] if is_single else sources
    found = (one for source in listed for one in _found(source, clips))
    datasets: list[Any] = []
    for are_paths, neighbours in itertools.groupby(found, lambda one: isinstance(one, Path)):
        members: list[Any] = list(neighbours)
        datasets += [of_paths(members)] if are_paths else members
    return datasets
