"""Which rows a model sees at each step."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Bool, Int, UInt32

from jfer.storage import digest


@dataclasses.dataclass(frozen=True)
class Job:
    """One model to train. Its weights and batch order depend on `key` and on nothing else.

    Attributes:
        key: the integers of a random key. Jobs with equal keys are taken to be one job.
        rows: the rows of the shared data that it trains on, in the order of their ids.
        held_out: the rows on which its best epoch is chosen.
    """

    key: UInt32[np.ndarray, "2"]
    rows: Int[np.ndarray, " n"]
    held_out: Int[np.ndarray, " m"] | None = None

    @classmethod
    def of(
        cls,
        seed: int | Sequence[int],
        ids: Sequence[str] | np.ndarray,
        mask: Bool[np.ndarray, " N"],
        part: str = "",
        held_out: Bool[np.ndarray, " N"] | None = None,
    ) -> Job:
        """The job on the rows in `mask`. `part` tells apart several models of one fold.

        The rows in `held_out` are not trained on, and choose the best epoch. Neither the order of
        the dataset nor the rows outside the mask play any part.
        """
        ids = np.asarray(ids)
        rows = np.flatnonzero(mask)[np.argsort(ids[mask])]
        hashed = bytes.fromhex(digest([seed, part, ids[rows].tolist()]))
        key = np.frombuffer(hashed, "<u4", count=2)
        if held_out is None or not held_out[rows].any():
            return cls(key, rows)
        return cls(key, rows[~held_out[rows]], rows[held_out[rows]])

    @property
    def name(self) -> bytes:
        return self.key.tobytes()

    def over(self, pieces: Callable[[np.ndarray], np.ndarray]) -> Job:
        """The same job on the `pieces` of its rows, such as the windows of its clips."""
        held_out = None if self.held_out is None else pieces(self.held_out)
        return Job(self.key, pieces(self.rows), held_out)

    def steps_per_epoch(self, batch_size: int) -> int:
        return math.ceil(len(self.rows) / batch_size)

    def _epoch(self, epoch: int, batch_size: int) -> Int[np.ndarray, "steps batch"]:
        """All rows in that epoch's order. The first ones fill up the last batch."""
        shuffled = np.random.default_rng([*self.key, epoch]).permutation(self.rows)
        return np.resize(shuffled, (self.steps_per_epoch(batch_size), batch_size))

    def batches(self, start: int, stop: int, batch_size: int) -> Int[np.ndarray, "steps batch"]:
        """The rows of the steps from `start` up to `stop`."""
        if stop <= start:
            return np.zeros((0, batch_size), int)
        per_epoch = self.steps_per_epoch(batch_size)
        epochs = range(start // per_epoch, math.ceil(stop / per_epoch))
        batches = np.concatenate([self._epoch(epoch, batch_size) for epoch in epochs])
        offset = epochs.start * per_epoch
        return batches[start - offset : stop - offset]
