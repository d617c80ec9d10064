"""All samples' features: one array, or stretches of one for clips of any lengths."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from jaxtyping import Int, Shaped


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
