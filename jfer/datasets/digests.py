"""Hashes of samples' files and hints, which tell whether an input has changed.

The cache and stored runs and models hold them, so they must never change. Whether two samples show
the same thing is a question for `identity`.
"""

from collections.abc import Iterator

import numpy as np

from jfer.datasets.dataset import Dataset
from jfer.errors import UnusableSampleError
from jfer.media.annotations import Hints, KeyFrames
from jfer.media.content import content_digest
from jfer.parallel.threads import in_chunks
from jfer.storage import digest


def source_digest(dataset: Dataset, row: int) -> str:
    try:
        return content_digest(dataset.source(row))
    except OSError, UnusableSampleError:  # decoding it gives the reason, and leaves it out
        return f"unreadable {dataset.ids[row]}"


def source_digests(dataset: Dataset) -> Iterator[str]:
    """A hash of each sample's file, folder or array."""
    for chunk in in_chunks(lambda row: source_digest(dataset, row), len(dataset)):
        yield from chunk.values()


def digest_of_parts(content: str, keys: KeyFrames, hints: Hints) -> str:
    frames, times = (keys.onset, keys.apex, keys.offset), (keys.start, keys.end)
    return digest([content, frames, hints] + ([] if times == (None, None) else [times]))


def sample_digests(dataset: Dataset) -> dict[str, str]:
    """For each id, a hash of the sample's source, its key frames and what is known of its face."""
    return {
        str(dataset.ids[row]): digest_of_parts(content, dataset.key_frames(row), dataset.hints(row))
        for row, content in enumerate(source_digests(dataset))
    }


def fingerprint(sample_digest: str) -> np.uint64:
    """The first eight bytes of a hash."""
    return np.uint64(int(sample_digest[:16], 16))
