"""Which rows a model sees at each step."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Int, UInt32

from jfer.storage import digest


@dataclasses.dataclass(frozen=True)
class Job:
    """One model to train. Its weights and batch order depend on `key` and on nothing else."""

    key: UInt32[np.ndarray, "2"]
    rows: Int[np.ndarray, " n"]  # of the shared data, in the order of their ids

    @classmethod
    def of(
        cls,
        seed: int,
        ids: Sequence[str] | np.ndarray,
        mask: Bool[np.ndarray, " N"],
        part: str = "",
    ) -> "Job":
        """The job on the rows in `mask`. `part` tells apart several models of one fold.

        Neither the order of the dataset nor the rows outside the mask play any part.
        """
        chosen = np.asarray(ids)[mask]
        order = np.argsort(chosen)
        key = bytes.fromhex(digest([seed, part, chosen[order].tolist()]))[:8]
        return cls(np.frombuffer(key, "<u4"), np.flatnonzero(mask)[order])

    def steps_per_epoch(self, batch_size: int) -> int:
        return math.ceil(len(self.rows) / batch_size)

    def batches(self, start: int, stop: int, batch_size: int) -> Int[np.ndarray, "steps batch"]:
        """The rows of steps `start` to `stop`. An epoch's first batch fills up its last."""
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
