"""Getting batches to the devices: as row numbers of data that lies there, or from the host.

Data is a tree of arrays with one entry per row, or a NamedTuple with a method `batch(rows)` that
works on NumPy and JAX arrays alike.
"""

import dataclasses
from collections.abc import Sequence
from typing import Self

import jax
import numpy as np
from jaxtyping import Int

from jfer.parallel.memory import fits_on_devices, tree_bytes
from jfer.parallel.placement import Placement
from jfer.parallel.programs import BATCH_AXIS
from jfer.types import Array, Tree

_MOST_SLOTS = 256
_STREAMED_BYTES = 2**27  # in one call


def take(data: Tree, rows: Int[Array, "..."] | int) -> Tree:
    """Those rows of the data."""
    if callable(getattr(data, "batch", None)):
        return data.batch(rows)
    return jax.tree.map(lambda leaf: leaf[rows], data)


def batch_at(feed: Tree, slot: jax.Array | int, data: Tree | None) -> Tree:
    """On a device, one of the batches that a `Feeder` sent. `data` is its `on_devices`."""
    batch = take(feed, slot) if data is None else take(data, feed[slot])
    if jax.sharding.get_abstract_mesh().shape.get(BATCH_AXIS, 1) > 1:
        return jax.lax.with_sharding_constraint(batch, jax.P(BATCH_AXIS))
    return batch


@dataclasses.dataclass(frozen=True, eq=False)
class Feeder:
    """Makes the *feed* of one call to the devices: a fixed number of slots, each for a batch.

    Attributes:
        placement: where the jobs lie.
        data: all rows, on the host.
        on_devices: the same on the devices, or None if they are too large and must be streamed.
        slots: the batches in one job's feed.
        batch_size: the rows in one batch.
    """

    placement: Placement
    data: Tree
    on_devices: Tree | None
    slots: int
    batch_size: int

    @classmethod
    def of(cls, placement: Placement, data: Tree, batch_size: int) -> Self:
        on_disk = any(isinstance(leaf, np.memmap) for leaf in jax.tree.leaves(data))
        devices = placement.devices * placement.devices_per_entry
        if not on_disk and fits_on_devices(tree_bytes(data), devices):
            return cls(placement, data, placement.share(data), _MOST_SLOTS, batch_size)
        step_bytes = placement.count * batch_size * tree_bytes(take(data, np.zeros(1, int)))
        slots = int(np.clip(_STREAMED_BYTES // step_bytes, 1, _MOST_SLOTS))
        return cls(placement, data, None, slots, batch_size)

    def suits(self, placement: Placement) -> bool:
        """Whether it can feed jobs that lie so, since its data is on their devices already."""
        ours, theirs = ((one.devices, one.devices_per_entry) for one in (self.placement, placement))
        return self.on_devices is not None and ours == theirs

    def feed(
        self, batches: Sequence[Int[np.ndarray, "_ batch"]]
    ) -> tuple[Tree, Int[np.ndarray, " jobs"]]:
        """The dealt feed of each job's batches of row numbers, and how many slots each fills."""
        rows = np.zeros((len(batches), self.slots, self.batch_size), np.int32)
        for job, own in enumerate(batches):
            rows[job, : len(own)] = own
        counts = np.array([len(own) for own in batches], np.int32)
        feed = take(self.data, rows) if self.on_devices is None else rows
        return self.placement.deal(feed), counts
