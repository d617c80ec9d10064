"""Naming samples by what they hold, whatever they are called and wherever they lie."""

import hashlib
from pathlib import Path

import numpy as np

from jfer.data.dataset import Dataset
from jfer.data.files import frame_files
from jfer.data.media import check_file, frame_numbers
from jfer.data.parallel import in_chunks
from jfer.errors import UnusableSampleError
from jfer.storage import digest


def content_digest(source: Path | np.ndarray) -> str:
    if isinstance(source, np.ndarray):
        content = hashlib.sha256(f"{source.dtype.str}{source.shape}".encode())
        content.update(np.ascontiguousarray(source).data)
        return content.hexdigest()
    is_folder = source.is_dir()
    files = frame_files(source) if is_folder else [source]
    content = hashlib.sha256(str(frame_numbers(files) if is_folder else "").encode())
    for file in files:
        check_file(file)
        with file.open("rb", buffering=0) as stream:
            content.update(hashlib.file_digest(stream, "sha256").digest())
    return content.hexdigest()


def sample_digest(dataset: Dataset, row: int) -> str:
    """A hash of the sample's content, its key frames and what is known of its face."""
    try:
        content = content_digest(dataset.source(row))
    except OSError, UnusableSampleError:  # decoding it gives the reason, and leaves it out
        content = f"unreadable {dataset.ids[row]}"
    onset, apex, offset, *times = dataset.key_frames(row)
    parts = [content, (onset, apex, offset), dataset.hints(row)]
    return digest(parts if times == [None, None] else [*parts, times])


def sample_digests(dataset: Dataset) -> dict[str, str]:
    """Each id's `sample_digest`."""
    chunks = in_chunks(lambda row: sample_digest(dataset, row), len(dataset))
    hashes = (value for chunk in chunks for value in chunk.values())
    return dict(zip(dataset.ids.tolist(), hashes, strict=True))
