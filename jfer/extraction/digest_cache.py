"""Remembering the hashes of a dataset's files, so that a later command need not read them."""

import time
from pathlib import Path

import numpy as np

from jfer.datasets.dataset import Dataset
from jfer.datasets.digests import digests_with_hints, hashed_stretch, sample_digests, source_digests
from jfer.extraction.cache import CacheFolder
from jfer.runtime import cache_folder
from jfer.storage import digest, file_version

_SETTLED_SECONDS = 3  # a file system's clock may tick so slowly that a second write keeps the time


def _version(source: Path) -> str | None:
    """A hash of the versions of a file, or of a folder's files; None if it cannot be relied on."""
    try:
        files = sorted(source.iterdir()) if source.is_dir() else [source]
        statuses = {ascii(file.absolute()): file.stat() for file in files}
    except OSError:
        return None
    newest = max((max(one.st_mtime, one.st_ctime) for one in statuses.values()), default=0)
    if time.time() - newest < _SETTLED_SECONDS:
        return None
    return digest({name: file_version(status) for name, status in statuses.items()})


def remembered_digests(dataset: Dataset) -> dict[str, str]:
    """`sample_digests`, with no reading if every file has kept its size, times and inode."""
    sources = list(dataset.inputs) if dataset.stage == "files" else []
    if not sources or not all(isinstance(source, Path) for source in sources):
        return sample_digests(dataset)
    versions = {source: _version(source) for source in set(sources)}
    if not all(versions.values()):
        return sample_digests(dataset)
    name = digest(
        [(versions[one], hashed_stretch(dataset, row)) for row, one in enumerate(sources)]
    )

    entries = CacheFolder.of(cache_folder(), ["digests"])
    stored = entries.load(name)
    if stored:
        return digests_with_hints(dataset, stored["contents"].astype(str).tolist())
    contents = list(source_digests(dataset))
    if not any(content.startswith("unreadable") for content in contents):
        entries.save(name, {"contents": np.array(contents, "S")})
    return digests_with_hints(dataset, contents)
