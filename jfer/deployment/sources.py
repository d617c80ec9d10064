"""From what `jfer predict` is given to datasets without labels."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jfer.data import files
from jfer.data.columns import check_count
from jfer.data.dataset import Dataset
from jfer.data.readers.arrays import from_arrays, read_npz
from jfer.data.readers.manifest import read_manifest
from jfer.errors import JferError

type Source = str | os.PathLike[str] | Mapping[str, Any] | Dataset


def _are_frames(names: list[str]) -> bool:
    """Whether the names differ only in their last number."""
    return len(names) > 1 and len({re.sub(r"\d+(?=\D*\.[^.]*$)", "", name) for name in names}) == 1


def _media(folder: Path, clips: bool, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The videos, images and, if `clips` are wanted, folders of frames in a folder and below it."""
    try:
        listing = files.list_folder(folder)
    except OSError:
        yield folder  # opening it as a sample gives the reason
        return
    images = [name for name in listing.files if files.suffix(name) in files.IMAGE_SUFFIXES]
    wanted = files.VIDEO_SUFFIXES | files.IMAGE_SUFFIXES
    if clips and _are_frames(images):
        wanted = files.VIDEO_SUFFIXES
        yield folder
    yield from (folder / name for name in listing.files if files.suffix(name) in wanted)
    above |= {folder.resolve()}
    for below in (folder / name for name in listing.folders):
        if below.resolve() not in above:  # a link may lead back up
            yield from _media(below, clips, above)


def of_paths(paths: Iterable[Path]) -> Dataset:
    inputs = np.array(list(paths), object)
    check_count("The input", len(inputs))
    ids = np.array([files.printable(path) for path in inputs])
    return Dataset("input", "files", inputs, {"id": ids, "label": np.full(len(ids), "")})


def _dataset(source: Source) -> Dataset | None:
    if isinstance(source, Dataset):
        return source
    if isinstance(source, Mapping):
        return from_arrays(source, labelled=False)
    if isinstance(source, np.ndarray):
        raise JferError(
            "Say what an array holds: {'frames': ...} or {'image': ...}, for N samples."
        )
    path = Path(source).expanduser()
    if files.suffix(path.name) == ".npz" and path.is_file():
        return read_npz(path, labelled=False)
    if files.suffix(path.name) in files.MANIFEST_SUFFIXES and path.is_file():
        return read_manifest(path, labelled=False)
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
    elif not (path := Path(source).expanduser()).is_dir():
        yield path
    else:
        empty = of_paths([path]).without({0: "the folder holds no videos or images"})
        yield from list[Dataset | Path](_media(path, clips)) or [empty]


def read_sources(sources: Source | Iterable[Source], clips: bool) -> list[Dataset]:
    """The samples in the order given. Files that follow one another are decoded side by side."""
    single = isinstance(sources, str | os.PathLike | Mapping | Dataset | np.ndarray)
    found = (one for source in ([sources] if single else sources) for one in _found(source, clips))  # type: ignore[union-attr]
    datasets: list[Any] = []
    for is_path, run in itertools.groupby(found, lambda one: isinstance(one, Path)):
        members: list[Any] = list(run)
        datasets += [of_paths(members)] if is_path else members
    return datasets
