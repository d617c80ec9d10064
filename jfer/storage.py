"""Writing files so that a kill never leaves half of one, and naming things by content."""

import contextlib
import functools
import glob
import hashlib
import io
import json
import os
import uuid
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

lazy import numpy as np

_REMEMBERED_FILES = 2


def digest(value: Any) -> str:
    """The SHA-256, in hex, of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@contextlib.contextmanager
def drafted(path: Path, content: bytes) -> Iterator[Path]:
    """A hidden file with `content` beside `path`. It is removed unless it is renamed meanwhile."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        try:
            draft.write_bytes(content)
        except OSError as error:  # a failed write does not name its file
            raise OSError(error.errno, error.strerror, str(path)) from error
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(path: Path) -> None:
    """Remove what `drafted` has left beside `path`. Nobody else may be writing it."""
    for draft in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 32}.tmp"):
        draft.unlink()


def write_atomically(path: Path, content: bytes | str) -> None:
    """Replace `path` whole, or not at all."""
    with drafted(path, content.encode() if isinstance(content, str) else content) as draft:
        draft.replace(path)


def npz_bytes(arrays: Mapping[str, Any]) -> bytes:
    """The content of an `.npz` file, in which nothing is pickled."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def save_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """Write an `.npz` atomically."""
    write_atomically(path, npz_bytes(arrays))


def load_arrays(path: Path) -> dict[str, np.ndarray] | None:
    """Read what `save_arrays` wrote; None if it is missing or damaged and must be made again."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            return dict(stored)
    except FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile:
        return None


def file_version(status: os.stat_result) -> tuple[int, ...]:
    """What changes when a file is written to or replaced, even by one of the same size and date."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def once_per_file[Result](read: Callable[[Path], Result]) -> Callable[[Path], Result]:
    """Remember what `read` gave for the last few files, for as long as they are unchanged."""

    @functools.lru_cache(maxsize=_REMEMBERED_FILES)
    def read_version(path: Path, version: tuple[int, ...]) -> Result:
        return read(path)

    def read_once(path: Path) -> Result:
        return read_version(path.absolute(), file_version(path.stat()))

    return read_once
