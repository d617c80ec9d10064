"""From whatever `--data` names to a `Dataset`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from jfer.config import DataSettings
from jfer.data.arrays import from_arrays, read_npz
from jfer.data.dataset import Dataset
from jfer.data.manifest import read_manifest
from jfer.errors import JferError

DataLike: TypeAlias = Dataset | Mapping[str, Any] | str | os.PathLike[str]


def load_dataset(data: DataLike, settings: DataSettings = DataSettings()) -> Dataset:
    """Read a manifest, an `.npz` file, or a mapping with the arrays of such a file."""
    if isinstance(data, Dataset):
        return data
    if isinstance(data, Mapping):
        return from_arrays(data)
    path = Path(data).expanduser()
    if not path.exists():
        raise JferError(f"{path} does not exist. Give the path of a manifest or an .npz file.")
    if path.is_dir():
        if not (path / "manifest.csv").exists():
            raise JferError(f"{path} is a folder with no manifest.csv. Give a manifest's path.")
        path /= "manifest.csv"
    return read_npz(path) if path.suffix.casefold() == ".npz" else read_manifest(path)
