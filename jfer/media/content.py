"""A hash of the bytes of a file, a folder of frames or an array."""

import bisect
import hashlib
from pathlib import Path

import numpy as np

from jfer.media.files import frame_files
from jfer.media.opening import check_file, frame_numbers


def content_digest(source: Path | np.ndarray, stretch: tuple[int, int] | None = None) -> str:
    """A SHA-256 of the source's bytes, with an array's shape or a folder's frame numbers.

    With a `stretch` of frame numbers, only those frames of a folder count, and one on either side.
    """
    if isinstance(source, np.ndarray):
        content = hashlib.sha256(f"{source.dtype.str}{source.shape}".encode())
        content.update(np.ascontiguousarray(source).data)
        return content.hexdigest()
    is_folder = source.is_dir()
    files = frame_files(source) if is_folder else [source]
    if stretch and is_folder:
        first, last = (bisect.bisect_left(frame_numbers(files), end) for end in stretch)
        files = files[max(first - 1, 0) : last + 2]
    content = hashlib.sha256(str(frame_numbers(files) if is_folder else "").encode())
    for file in files:
        check_file(file)
        with file.open("rb", buffering=0) as stream:
            content.update(hashlib.file_digest(stream, "sha256").digest())
    return content.hexdigest()
