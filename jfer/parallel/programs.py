"""Compiling a function of one entry into a program over all entries.

The program is `pmap` across devices, a loop over groups on each device, and `vmap` in a group.
"""

import functools
import os
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jfer.config import Settings
from jfer.parallel.keys import unwrap_keys, wrap_keys
from jfer.parallel.memory import shapes_of
from jfer.platforms import on_cpu
from jfer.runtime import current_jax_settings
from jfer.runtime.accelerators import accelerator_options, full_precision
from jfer.types import Tree

BATCH_AXIS = "batch"
ENTRY_AXIS = "folds"
_LEVEL = "xla_backend_optimization_level"

type EntryFunction = Callable[..., Tree]


class Operands(NamedTuple):
    """What a program reads without using it up."""

    used_slots: Tree  # per device; later slots are padding
    per_entry: Tree  # arrays of shape (devices, slots, ...)
    shared: Tree  # what every entry sees whole


def device_mesh(devices: int, devices_per_entry: int) -> jax.sharding.Mesh:
    """This process's devices, with a row for each place where entries lie."""
    chosen = jax.local_devices()[: devices * devices_per_entry]
    grid = np.reshape(chosen, (devices, devices_per_entry))
    return jax.sharding.Mesh(grid, (ENTRY_AXIS, BATCH_AXIS))


@functools.lru_cache(maxsize=64)
def _shared_method(settings: Settings, function: EntryFunction) -> EntryFunction:
    return types.MethodType(function, settings)


def by_value(fn: EntryFunction) -> EntryFunction:
    """Make one method of equal settings one function, so that it is compiled once."""
    if isinstance(fn, types.MethodType) and isinstance(fn.__self__, Settings):
        return _shared_method(fn.__self__, fn.__func__)
    return fn


@functools.lru_cache(maxsize=64)
def traced_once(fn: EntryFunction) -> Any:
    """`fn` under `jit`, so that it is not traced again for shapes that it has seen.

    Random keys go in and come out as `unwrap_keys` gives them.
    """

    def traced(*arguments: Tree) -> Tree:
        with full_precision():
            return unwrap_keys(fn(*wrap_keys(arguments)))

    return jax.jit(traced)


def _compiler_options(fn: EntryFunction, devices: int) -> dict[str, Any]:
    if jax.default_backend() != "cpu":
        return accelerator_options()
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
    if getattr(fn, "runs_once", False) and _LEVEL not in os.environ.get("XLA_FLAGS", ""):
        # At higher levels, LLVM takes seconds to unroll each small random kernel's draw.
        options[_LEVEL] = 1
    if getattr(fn, "reuses_memory", False):
        options["xla_cpu_scheduler_type"] = "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"
    if devices > 1 and 2 * devices > jax.local_device_count():
        # Each core has its own device, so splitting loops across cores only adds waiting.
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    return options


def _on_one_entry(fn: EntryFunction, arguments: Tree) -> Tree:
    """`vmap(fn)` for a leading axis of one, where branches and loops stay as cheap as written."""
    result = fn(jax.tree.map(lambda leaf: leaf[0], arguments))
    return jax.tree.map(lambda leaf: leaf[None], result)


def _on_device(fn: EntryFunction, group_size: int, consumed: Tree, operands: Operands) -> Tree:
    """`fn` of each of one device's slots, a group at a time."""
    slots = (*consumed, *operands.per_entry)

    def run_entry(entry: Tree) -> Tree:
        return traced_once(fn)(*entry, *operands.shared)

    def run_group(group: Tree) -> Tree:
        return jax.vmap(run_entry)(group) if group_size > 1 else _on_one_entry(run_entry, group)

    def run_unless_padding(first_slot_and_group: tuple[jax.Array, Tree]) -> Tree:
        first_slot, group = first_slot_and_group
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(run_group, group))
        return jax.lax.cond(first_slot < operands.used_slots, run_group, lambda _: blank, group)

    count = len(jax.tree.leaves(slots)[0])
    if consumed and count == group_size:  # a loop would copy a large model's state
        return run_group(slots)
    groups = jax.tree.map(
        lambda leaf: leaf.reshape(count // group_size, group_size, *leaf.shape[1:]), slots
    )
    results = jax.lax.map(run_unless_padding, (jnp.arange(0, count, group_size), groups))
    return jax.tree.map(lambda leaf: leaf.reshape(count, *leaf.shape[2:]), results)


def _with_pmap(on_device: EntryFunction, options: dict[str, Any]) -> EntryFunction:
    mapped = jax.pmap(on_device, in_axes=(0, Operands(0, 0, None)), donate_argnums=0)
    executables = {}  # pmap takes compiler options only when compiled ahead of time

    def call(*arguments: Tree) -> Tree:
        shapes = shapes_of(arguments)
        leaves, structure = jax.tree.flatten(shapes)
        signature = (structure, on_cpu(), current_jax_settings(), *leaves)
        if signature not in executables:
            executables[signature] = mapped.lower(*shapes).compile(options)
        return executables[signature](*arguments)

    return call


def _with_shard_map(
    on_device: EntryFunction, mesh: jax.sharding.Mesh, options: dict[str, Any]
) -> EntryFunction:
    """Like `pmap`, but on this process's devices alone, and an entry may have several of them."""

    def on_mesh_row(consumed: Tree, operands: Operands) -> Tree:
        def run(local: Tree) -> Tree:
            consumed, used_slots, per_entry = local
            return on_device(consumed, Operands(used_slots, per_entry, operands.shared))

        return _on_one_entry(run, (consumed, operands.used_slots, operands.per_entry))

    by_entry = jax.P(ENTRY_AXIS)
    splits_batches = mesh.shape[BATCH_AXIS] > 1
    mapped = jax.shard_map(
        on_mesh_row,
        mesh=mesh,
        in_specs=(by_entry, Operands(by_entry, by_entry, jax.P())),
        out_specs=by_entry,
        axis_names={ENTRY_AXIS} if splits_batches else set(mesh.axis_names),  # XLA does the rest
        check_vma=False,
    )
    sharding = jax.NamedSharding(mesh, by_entry)
    call = jax.jit(mapped, donate_argnums=0, out_shardings=sharding, compiler_options=options)

    @functools.wraps(call)
    def from_anywhere(consumed: Tree, operands: Operands) -> Tree:
        return call(jax.device_put(consumed, sharding), operands)  # only device memory is reused

    return from_anywhere


@functools.lru_cache(maxsize=64)
def program_for(
    fn: EntryFunction, group_size: int, devices: int, devices_per_entry: int
) -> Callable[[Tree, Operands], Tree]:
    """`fn` mapped over arrays of shape (devices, slots, ...).

    The program's first argument holds the arrays that give their memory to the results.
    """
    on_device = functools.partial(_on_device, fn, group_size)
    options = _compiler_options(fn, devices * devices_per_entry)
    if devices_per_entry > 1 or jax.process_count() > 1:
        return _with_shard_map(on_device, device_mesh(devices, devices_per_entry), options)
    return _with_pmap(on_device, options)
