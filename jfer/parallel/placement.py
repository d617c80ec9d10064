"""Which device and slot each entry, such as a fold or a sample, lies in."""

import dataclasses
import functools
import math
from typing import Self

import jax
import numpy as np

from jfer.parallel import programs
from jfer.parallel.keys import unwrap_keys
from jfer.platforms import on_cpu
from jfer.types import Tree

_ACCELERATOR_GROUP = 256


def choose_group_size(requested: int, most: int) -> int:
    """One entry at a time is fastest on CPU, where it stays in cache; accelerators need many."""
    default = 1 if on_cpu() else _ACCELERATOR_GROUP
    return min(requested or default, most)


def as_arrays(tree: Tree) -> Tree:
    """The tree with an array for each leaf. Those on a device stay there."""
    return jax.tree.map(
        lambda leaf: leaf if isinstance(leaf, jax.Array) else np.asarray(leaf), unwrap_keys(tree)
    )


@dataclasses.dataclass(frozen=True)
class Placement:
    """Entries spread over devices. Dealt arrays have the shape (devices, slots, ...).

    Attributes:
        count: the number of entries.
        devices: the number of devices, or of sets of `devices_per_entry`, that hold them.
        slots: the room on each device. Slots without an entry are padding.
        group_size: the slots in one `vmap`.
        devices_per_entry: the devices that share each entry's batches.
    """

    count: int
    devices: int
    slots: int
    group_size: int
    devices_per_entry: int = 1

    @classmethod
    def of_folds(cls, count: int, group_size: int = 0, *, split_batches: bool = False) -> Self:
        """All entries at once, evenly. Devices to spare can be given a part of each batch."""
        available = jax.local_device_count()
        per_device = math.ceil(count / available)
        groups = math.ceil(per_device / choose_group_size(group_size, per_device))
        group_size = math.ceil(per_device / groups)  # even groups need the least padding
        devices = math.ceil(count / per_device)
        devices_per_entry = max(1, available // count) if split_batches else 1
        return cls(count, devices, groups * group_size, group_size, devices_per_entry)

    @functools.cached_property
    def _places(self) -> tuple[np.ndarray, np.ndarray]:
        """Each entry's device and slot."""
        return np.divmod(np.arange(self.count), math.ceil(self.count / self.devices))

    @functools.cached_property
    def _used_slots(self) -> np.ndarray:
        return np.bincount(self._places[0], minlength=self.devices).astype(np.int32)

    def deal(self, tree: Tree) -> Tree:
        """Arrays with a row per entry, laid out by device and slot."""

        def deal(leaf: np.ndarray) -> np.ndarray:
            shape = (self.devices, self.slots, *leaf.shape[1:])
            if self.count == self.devices * self.slots:
                return leaf.reshape(shape)
            dealt = np.zeros(shape, leaf.dtype)
            dealt[self._places] = leaf
            # The last group runs whole, so its padding must be valid input.
            for device, used in enumerate(self._used_slots):
                end_of_group = math.ceil(used / self.group_size) * self.group_size
                dealt[device, used:end_of_group] = leaf[0]
            return dealt

        return jax.tree.map(deal, tree)

    def collect(self, dealt: Tree) -> Tree:
        """Undo `deal`, into new NumPy arrays."""
        return jax.tree.map(lambda leaf: np.asarray(leaf)[self._places], dealt)

    def _sharding(self, *axes: str) -> jax.NamedSharding:
        mesh = programs.device_mesh(self.devices, self.devices_per_entry)
        return jax.NamedSharding(mesh, jax.P(*axes))

    def send(self, dealt: Tree) -> Tree:
        """Start to send dealt arrays to their devices, ahead of the call that needs them."""
        return jax.device_put(dealt, self._sharding(programs.ENTRY_AXIS))

    def share(self, tree: Tree) -> Tree:
        """Send to every device, once, what many calls will see whole."""
        return jax.device_put(tree, self._sharding())

    def run(
        self, fn: programs.EntryFunction, *dealt: Tree, shared: Tree = (), consume: int = 0
    ) -> Tree:
        """Start `fn` on each entry. The first `consume` arguments give their memory to results."""
        program = programs.program_for(
            programs.by_value(fn), self.group_size, self.devices, self.devices_per_entry
        )
        operands = programs.Operands(self._used_slots, dealt[consume:], as_arrays(shared))
        return program(dealt[:consume], operands)
