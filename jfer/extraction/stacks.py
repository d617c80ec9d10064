"""All samples' features as one array, which lies on disk if it outgrows memory."""

import dataclasses
import itertools
import tempfile
from collections.abc import Iterator

import numpy as np
from jaxtyping import Int, Shaped

from jfer.runtime import cache_folder, host_memory

_SHARE_OF_MEMORY = 1 / 8


@dataclasses.dataclass(frozen=True, eq=False)
class Sequences:
    """Clips of any lengths, as stretches of one array of frames. Indexing copies no frame."""

    frames: Shaped[np.ndarray, "frames ..."]
    starts: Int[np.ndarray, " N"]
    lengths: Int[np.ndarray, " N"]

    @classmethod
    def of(cls, frames: np.ndarray, lengths: Int[np.ndarray, " N"]) -> Sequences:
        """Clips that follow one another in `frames`."""
        return cls(frames, np.cumsum(lengths) - lengths, lengths)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: np.ndarray | slice) -> Sequences:
        return Sequences(self.frames, self.starts[rows], self.lengths[rows])

    def __iter__(self) -> Iterator[np.ndarray]:
        for start, length in zip(self.starts, self.lengths, strict=True):
            yield self.frames[start : start + length]


type Features = np.ndarray | Sequences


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
