"""Arrays that lie in a nameless file, and are read from it as needed, if they outgrow memory."""

import itertools
import tempfile
from collections.abc import Iterator

import numpy as np

from jfer.runtime import cache_folder, host_memory

_SHARE_OF_MEMORY = 1 / 8
_BLOCK_BYTES = 2**24


def is_large(size: int) -> bool:
    """Whether an array of so many bytes belongs on disk."""
    return size > _SHARE_OF_MEMORY * host_memory()


def concatenate(parts: Iterator[np.ndarray]) -> np.ndarray:
    """Join arrays in memory, or in a nameless file that lives as long as the result."""
    held, room = [], _SHARE_OF_MEMORY * host_memory()
    for part in parts:
        held.append(part)
        room -= part.nbytes
        if room < 0:
            break
    else:
        return np.concatenate(held)
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache_folder()) as file:  # the system's own may be in memory
        parts, held = itertools.chain(iter(held), parts), []
        file.writelines(np.ascontiguousarray(one).data for one in parts)
        file.flush()
        return np.memmap(file, part.dtype, "r").reshape(-1, *part.shape[1:])


def blocks(array: np.ndarray) -> Iterator[slice]:
    """Stretches of rows that cover an array, each small enough to copy."""
    step = max(1, _BLOCK_BYTES // array[0].nbytes)
    return (slice(start, start + step) for start in range(0, len(array), step))


def kept_rows(array: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """`array[keep]` for a mask, on disk if the array is large."""
    if array.dtype.hasobject or not is_large(array.nbytes):
        return array[keep]
    return concatenate(array[rows][keep[rows]] for rows in blocks(array))


def as_float32(array: np.ndarray) -> np.ndarray:
    """The array in that type, on disk if it is large."""
    if array.dtype == np.float32 or not is_large(4 * array.size):
        return array.astype(np.float32, copy=False)
    return concatenate(array[rows].astype(np.float32) for rows in blocks(array))
