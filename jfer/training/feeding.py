"""Getting batches to the devices: as rows of data that lies there, or streamed from the host.

Data is a tree of arrays with one entry per row, or a NamedTuple with a method `batch(rows)` that
works on NumPy and JAX arrays alike.
"""

import dataclasses

import jax
import numpy as np
from jaxtyping import Int

from jfer.parallel.mapping import BATCH_AXIS, Layout, tree_bytes
from jfer.parallel.memory import fits_on_devices
from jfer.types import Array, Tree

_MOST_SLOTS = 256
_STREAMED_BYTES = 2**27  # in one call


def take(data: Tree, rows: Int[Array, "..."] | int) -> Tree:
    if hasattr(data, "batch"):
        return data.batch(rows)
    return jax.tree.map(lambda leaf: leaf[rows], data)


def batch_at(feed: Tree, slot: jax.Array | int, data: Tree | None) -> Tree:
    """On a device, one of the batches that a `Feeder` sent."""
    batch = take(feed, slot) if data is None else take(data, feed[slot])
    if jax.sharding.get_abstract_mesh().shape.get(BATCH_AXIS, 1) > 1:
        return jax.lax.with_sharding_constraint(batch, jax.P(BATCH_AXIS))
    return batch


@dataclasses.dataclass(frozen=True, eq=False)
class Feeder:
    """Calling it gives the `feed` of some rows, and `resident` is the `data`, for `batch_at`."""

    layout: Layout
    data: Tree
    resident: Tree | None
    slots: int  # batches in one feed

    @classmethod
    def of(cls, layout: Layout, data: Tree, batch_size: int) -> Feeder:
        on_disk = any(isinstance(leaf, np.memmap) for leaf in jax.tree.leaves(data))
        if not on_disk and fits_on_devices(tree_bytes(data), layout.devices * layout.helpers):
            return cls(layout, data, layout.share(data), _MOST_SLOTS)
        step_bytes = layout.count * batch_size * tree_bytes(take(data, np.zeros(1, int)))
        return cls(layout, data, None, int(np.clip(_STREAMED_BYTES // step_bytes, 1, _MOST_SLOTS)))

    def __call__(self, rows: Int[np.ndarray, "jobs slots batch"]) -> Tree:
        return self.layout.deal(take(self.data, rows) if self.resident is None else rows)
