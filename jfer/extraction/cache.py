"""Label-free features on disk, under a hash of a sample's content and the settings used.

Any number of commands may share the cache: entries are written atomically, and one that is missing
or damaged is made again. So it may also be trimmed or cleared at any time.
"""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jfer.errors import JferError
from jfer.runtime.accelerators import describe_accelerator
from jfer.storage import digest, load_arrays, save_arrays

_HEX = "[0-9a-f]"
PARTS = frozendict(
    features=f"{_HEX * 24}/*.npz*",
    compiled="*-cache*",
    checks=f"{_HEX * 12}/*faces-*.png*",  # the contact sheets of `jfer check`
)
"""Each folder of the cache, and the names of its files, including drafts that a kill left."""

_REVISION = 4  # raise it whenever the same input and settings come to give other features
_DEFAULT_GIGABYTES = 20


class Extracted(NamedTuple):
    """What the cache keeps of one sample.

    Attributes:
        identity: uint64 hashes of the sample's decoded frames.
        cropped: whether its pictures were taken as faces that are cropped already.
    """

    features: np.ndarray
    notes: tuple[str, ...]
    identity: np.ndarray = np.zeros(0, np.uint64)
    cropped: bool = False


@dataclasses.dataclass(frozen=True)
class CacheFolder:
    """Arrays for each sample, by its digest. If the disk is full or read-only, none is kept."""

    path: Path

    @classmethod
    def of(cls, root: Path, key: list[Any]) -> CacheFolder:
        """The folder for what that key decides."""
        return cls(root / "features" / digest([_REVISION, *key])[:24])

    def load(self, sample: str) -> dict[str, np.ndarray] | None:
        """The sample's arrays, or None if they are missing or damaged."""
        file, stored = self.path / f"{sample}.npz", None
        with contextlib.suppress(OSError):
            stored = load_arrays(file)
            if stored:
                os.utime(file)  # as recently used
        return stored

    def save(self, sample: str, arrays: Mapping[str, Any]) -> None:
        with contextlib.suppress(OSError):
            save_arrays(self.path / f"{sample}.npz", arrays)


@dataclasses.dataclass(frozen=True)
class FeatureCache:
    """The entries of one extractor's settings."""

    entries: CacheFolder

    @classmethod
    def for_settings(cls, root: Path, settings: Any) -> FeatureCache:
        """The entries that this kind of device computes with those settings."""
        return cls(CacheFolder.of(root, [settings, *filter(None, [describe_accelerator()])]))

    def load(self, sample: str) -> Extracted | None:
        """The entry of the sample with that digest, or None if it is missing or damaged."""
        stored = self.entries.load(sample)
        if not stored or stored.keys() != set(Extracted._fields):
            return None
        notes = tuple(stored["notes"].tolist())
        return Extracted(stored["features"], notes, stored["identity"], bool(stored["cropped"]))

    def save(self, sample: str, entry: Extracted) -> None:
        self.entries.save(sample, entry._asdict() | {"notes": np.array(entry.notes, str)})


class CachedFile(NamedTuple):
    """A file of the cache. They sort by the time of their last use."""

    used: float
    size: int
    path: Path


def limit_bytes() -> float:
    """The size that the cache is trimmed to: `JFER_CACHE_GB`, or the default."""
    given = os.environ.get("JFER_CACHE_GB") or _DEFAULT_GIGABYTES
    with contextlib.suppress(ValueError):
        if float(given) >= 0:
            return 1e9 * float(given)
    raise JferError(f"JFER_CACHE_GB must be a number of gigabytes, not '{given}'.")


def stored_files(root: Path, part: str) -> Iterator[CachedFile]:
    """Only files named as jfer and JAX name theirs, in case the folder is also used otherwise."""
    for path in (root / part).glob(PARTS[part]):
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            yield CachedFile(max(status.st_atime, status.st_mtime), status.st_size, path)


def trim(root: Path, limit: float, keep: Path | None = None) -> None:
    """Remove what was used longest ago until the rest is within the limit, or lies in `keep`."""
    files = sorted(file for part in PARTS for file in stored_files(root, part))
    excess = sum(file.size for file in files) - limit
    for file in files:
        if excess > 0 and file.path.parent != keep:
            with contextlib.suppress(OSError):
                file.path.unlink()
                excess -= file.size
