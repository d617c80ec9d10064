"""Which rows a model sees at each step."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Bool, Int, UInt32

from jfer.storage import digest


@dataclasses.dataclass(frozen=True)
class Job:
    """One model to train. Its weights and batch order depend on `key` and on nothing else."""

    key: UInt32[np.ndarray, "2"]
    rows: Int[np.ndarray, " n"]  # of the shared data, in the order of their ids
    held_out: Int[np.ndarray, " m"] | None = None  # rows on which the best epoch is chosen

    @classmethod
    def of(
        cls,
        seed: int,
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
        key = np.frombuffer(bytes.fromhex(digest([seed, part, ids[rows].tolist()]))[:8], "<u4")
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

    def batches(self, start: int, stop: int, batch_size: int) -> Int[np.ndarray, "steps batch"]:
        """The rows of steps `start` to `stop`. An epoch's first batch fills up its last."""
        if stop <= start:
            return np.zeros((0, batch_size), int)
        per_epoch = self.steps_per_epoch(batch_size)
        first, skipped = divmod(start, per_epoch)
        epochs = [
            np.resize(
                np.random.default_rng([*self.key, epoch]).permutation(self.rows),
                (per_epoch, batch_size),
            )
            for epoch in range(first, math.ceil(stop / per_epoch))
        ]
        return np.concatenate(epochs)[skipped : skipped + stop - start]
