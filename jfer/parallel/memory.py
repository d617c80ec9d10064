"""How large arrays are, and how much the devices can hold."""

import jax
import numpy as np

from jfer.errors import JferError
from jfer.runtime import host_memory
from jfer.types import Tree

_DATA_SHARE, _MODEL_SHARE = 0.2, 0.6  # of a device's memory


def shapes_of(tree: Tree, *, skip_axes: int = 0) -> Tree:
    """Each array's shape and type as JAX will see them, without its first `skip_axes` axes."""

    def describe(leaf: np.ndarray) -> jax.ShapeDtypeStruct:
        dtype = jax.dtypes.canonicalize_dtype(leaf.dtype)
        return jax.ShapeDtypeStruct(leaf.shape[skip_axes:], dtype)

    return jax.tree.map(describe, tree)


def tree_bytes(tree: Tree) -> int:
    """The bytes that all arrays in a tree take together."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _memories() -> tuple[int, int]:
    """How many separate memories there are, and the bytes of each. CPU devices share one."""
    stats = jax.local_devices()[0].memory_stats()
    return (jax.local_device_count(), stats["bytes_limit"]) if stats else (1, host_memory())


def fits_on_devices(size: int, devices: int) -> bool:
    """Whether a copy of the data can lie on each of so many devices, beside the models."""
    memories, capacity = _memories()
    copies_per_memory = max(1, devices // memories)
    return size * copies_per_memory <= _DATA_SHARE * capacity


def models_at_once(state_bytes: int, step_bytes: int) -> int:
    """How many models can be trained together. One that cannot fit alone is refused."""
    memories, capacity = _memories()
    # A state is held again on its way to a checkpoint, and again while a group is replaced.
    alone, in_group = 2 * state_bytes + step_bytes, 3 * state_bytes + step_bytes
    if alone > capacity:
        raise JferError(
            f"Training one fold needs about {alone / 1e9:.1f} GB, and the device has "
            f"{capacity / 1e9:.1f} GB. Use a smaller network or batch, or a preset that ends in "
            "-small."
        )
    return memories * max(1, int(_MODEL_SHARE * capacity / in_group))


def fewer_after(error: Exception, models: int) -> int:
    """How many models to try at once, after so many ran out of memory. Other errors are raised."""
    if not (isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)):
        raise error
    if models == 1:
        raise JferError(
            "The device ran out of memory on a single fold. Lower train.batch_size, or stop other "
            "programs that use it."
        ) from error
    return models // 2
