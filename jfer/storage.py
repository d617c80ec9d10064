"""Writing files so that a kill never leaves half of one, and naming things by content."""

import contextlib
import hashlib
import io
import json
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

lazy import numpy as np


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


def write_atomically(path: Path, content: bytes | str) -> None:
    """Replace `path` whole, or not at all."""
    with drafted(path, content.encode() if isinstance(content, str) else content) as draft:
        draft.replace(path)


def save_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """Write an `.npz` atomically."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    write_atomically(path, buffer.getvalue())


def load_arrays(path: Path) -> dict[str, np.ndarray] | None:
    """Read what `save_arrays` wrote; None if it is missing or damaged and must be made again."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            return dict(stored)
    except FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile:
        return None
