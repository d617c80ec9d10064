"""How a task's targets reach a network's loss: unrounded, and beside its fold's constants."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from jfer.tasks.task import Task
from jfer.types import Array


def packed(targets: np.ndarray) -> np.ndarray:
    """Float targets as their bits, since mixed precision rounds every float in a batch."""
    return targets.astype(np.float32).view(np.uint32) if targets.dtype.kind == "f" else targets


def unpacked(targets: Array) -> jax.Array:
    """Undo `packed`."""
    if targets.dtype != jnp.uint32:
        return jnp.asarray(targets)
    return jax.lax.bitcast_convert_type(targets, jnp.float32)


class TaskConstants(nnx.Module):
    """A task's `network_constants` as variables, so that each fold's model holds its own."""

    def __init__(self, task: Task) -> None:
        self.names = task.constant_names
        for name in self.names:
            setattr(self, name, nnx.Variable(jnp.ones(len(task.names))))

    def arrays(self) -> dict[str, jax.Array]:
        """The constants by their names."""
        return {name: getattr(self, name)[...] for name in self.names}
