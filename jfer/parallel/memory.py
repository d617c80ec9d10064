"""How large arrays are, and how much the devices can hold."""

import jax
import numpy as np
lazy from jax.extend.core import Jaxpr, JaxprEqn, Var, jaxprs_in_params

from jfer.errors import JferError
from jfer.runtime import host_memory
from jfer.types import Tree

_DATA_SHARE, _MODEL_SHARE = 0.2, 0.6  # of a device's memory
_ARRAYS_ALIVE = 4  # in a forward pass: a layer's input and output, a shortcut, and scratch space

OUT_OF_MEMORY = (MemoryError, ValueError, jax.errors.JaxRuntimeError)
"""The errors by which running out of memory may show. `fewer_after` tells whether it did."""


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


def model_bytes(state_bytes: int, step_bytes: int) -> int:
    """What one model takes on a device while it trains: its state before and after, and a step."""
    return 2 * state_bytes + step_bytes


def models_at_once(state_bytes: int, step_bytes: int) -> int:
    """How many models can be trained together. One that cannot fit alone is refused."""
    memories, capacity = _memories()
    alone = model_bytes(state_bytes, step_bytes)
    in_group = alone + state_bytes  # a state is held again while a group is replaced
    if alone > capacity:
        raise JferError(
            f"Training one fold needs about {alone / 1e9:.1f} GB, and the device has "
            f"{capacity / 1e9:.1f} GB. Use a smaller network or batch, or a preset that ends in "
            "-small."
        )
    return memories * max(1, int(_MODEL_SHARE * capacity / in_group))


def samples_at_once(jaxpr: Jaxpr, sample_arrays: int) -> int:
    """How many samples a device can compute together, by the largest array made from one.

    Args:
        jaxpr: the function of one sample.
        sample_arrays: how many of its arguments, from the first, are the sample's.
    """
    of_sample, largest = set(jaxpr.invars[:sample_arrays]), 1
    for equation in jaxpr.eqns:
        if any(isinstance(operand, Var) and operand in of_sample for operand in equation.invars):
            of_sample.update(equation.outvars)
            largest = max(largest, _largest_result(equation))
    return int(_MODEL_SHARE * _memories()[1] / (_ARRAYS_ALIVE * largest))


def _largest_result(equation: JaxprEqn) -> int:
    inner = [one for jaxpr in jaxprs_in_params(equation.params) for one in jaxpr.eqns]
    return max(
        [tree_bytes([result.aval for result in equation.outvars]), *map(_largest_result, inner)]
    )


def fewer_after(error: Exception, count: int, smallest_and_remedy: str) -> int:
    """How many to try at once, after so many ran out of memory. Other errors are raised."""
    if not (isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)):
        raise error
    if count == 1:
        raise JferError(
            f"The device ran out of memory on {smallest_and_remedy}, or stop other programs that "
            "use it."
        ) from error
    return count // 2
