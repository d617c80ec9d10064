"""Hashes of samples' files and hints, which tell whether an input has changed.

The cache and stored runs and models hold them, so they must never change. Whether two samples show
the same thing is a question for `identity`.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from jfer.datasets.columns import IN_RECORDING
from jfer.datasets.dataset import Dataset
from jfer.errors import UnusableSampleError
from jfer.media.annotations import Hints, KeyFrames
from jfer.media.content import content_digest
from jfer.parallel.threads import in_chunks
from jfer.storage import digest


def hashed_stretch(dataset: Dataset, row: int) -> tuple[int, int] | None:
    """The onset and the offset, if only that stretch of a long folder of frames is hashed."""
    is_event = dataset.other_columns.get(IN_RECORDING)
    if is_event is None or not is_event[row]:
        return None
    keys = dataset.key_frames(row)
    return None if keys.onset is None or keys.offset is None else (keys.onset, keys.offset)


def once_per_source[Result](dataset: Dataset, work: Callable[[int], Result]) -> Iterator[Result]:
    """For each row, `work` of the first row that has the same file. It runs on all cores."""
    firsts = list(range(len(dataset)))
    if dataset.stage == "files" and dataset.columns.keys() & KeyFrames._fields:
        first_of: dict[object, int] = {}
        for row, source in enumerate(dataset.inputs):
            if isinstance(source, Path):
                firsts[row] = first_of.setdefault((source, hashed_stretch(dataset, row)), row)
    distinct = list(dict.fromkeys(firsts))
    chunks = in_chunks(lambda index: work(distinct[index]), len(distinct))
    results: dict[int, Result] = {}
    for first in firsts:
        if first not in results:
            results |= {distinct[index]: result for index, result in next(chunks).items()}
        yield results[first]
    next(chunks, None)  # which ends the threads


def source_digest(dataset: Dataset, row: int) -> str:
    """A hash of a sample's file, folder or array; blank if it cannot be read."""
    try:
        return content_digest(dataset.source(row), hashed_stretch(dataset, row))
    except OSError, UnusableSampleError:  # decoding it gives the reason, and leaves it out
        return ""


def source_digests(dataset: Dataset) -> Iterator[str]:
    """A hash of each sample's file, folder or array."""
    for row, found in enumerate(
        once_per_source(dataset, functools.partial(source_digest, dataset))
    ):
        yield found or f"unreadable {dataset.ids[row]}"


def digest_of_parts(content: str, keys: KeyFrames, hints: Hints) -> str:
    frames, times = (keys.onset, keys.apex, keys.offset), (keys.start, keys.end)
    return digest([content, frames, hints] + ([] if times == (None, None) else [times]))


def digests_with_hints(dataset: Dataset, contents: Iterable[str]) -> dict[str, str]:
    """`sample_digests`, given the `source_digests`."""
    return {
        str(dataset.ids[row]): digest_of_parts(content, dataset.key_frames(row), dataset.hints(row))
        for row, content in enumerate(contents)
    }


def sample_digests(dataset: Dataset) -> dict[str, str]:
    """For each id, a hash of the sample's source, its key frames and what is known of its face."""
    return digests_with_hints(dataset, source_digests(dataset))


def fingerprint(sample_digest: str) -> np.uint64:
    """The first eight bytes of a hash."""
    return np.uint64(int(sample_digest[:16], 16))
