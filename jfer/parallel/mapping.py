"""One way to spread work: `pmap` across devices, a loop over groups on each, `vmap` in a group."""

import dataclasses
import functools
import math
import operator
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jfer.config import Settings
from jfer.parallel.keys import unwrap_keys, wrap_keys
from jfer.runtime import current_jax_settings
from jfer.types import Tree

BATCH_AXIS = "batch"

_MIB = 2**20
_MOST_SLOTS = 1024
_ACCELERATOR_GROUP = 256


def _on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def _compiler_options(fn: Callable[..., Tree], devices: int) -> dict[str, Any]:
    if not _on_cpu():
        return {}
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
    if getattr(fn, "runs_once", False):
        # At higher levels, LLVM takes seconds to unroll each small random kernel's draw.
        options["xla_backend_optimization_level"] = 1
    if devices > 1 and 2 * devices > jax.local_device_count():
        # Each core has its own device, so splitting loops across cores only adds waiting.
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    return options


def _mesh(devices: int, helpers: int) -> jax.sharding.Mesh:
    chosen = np.reshape(jax.local_devices()[: devices * helpers], (devices, helpers))
    return jax.sharding.Mesh(chosen, ("folds", BATCH_AXIS))


def abstract(tree: Tree, *, skip_axes: int = 0) -> Tree:
    def describe(leaf: np.ndarray) -> jax.ShapeDtypeStruct:
        dtype = jax.dtypes.canonicalize_dtype(leaf.dtype)
        return jax.ShapeDtypeStruct(leaf.shape[skip_axes:], dtype)

    return jax.tree.map(describe, tree)


def tree_bytes(tree: Tree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


@functools.lru_cache(maxsize=64)
def _first_equal(settings: Settings, function: Callable[..., Tree]) -> Callable[..., Tree]:
    return types.MethodType(function, settings)


def _by_value(fn: Callable[..., Tree]) -> Callable[..., Tree]:
    """Make one method of equal settings one function, so that it is compiled once."""
    if isinstance(fn, types.MethodType) and isinstance(fn.__self__, Settings):
        return _first_equal(fn.__self__, fn.__func__)
    return fn


@functools.lru_cache(maxsize=64)
def _jitted(fn: Callable[..., Tree]) -> Any:
    """Through this, `fn` is not traced again for shapes that it has seen."""
    return jax.jit(lambda *arguments: unwrap_keys(fn(*wrap_keys(arguments))))


def _over_mesh(
    on_device: Callable[..., Tree], devices: int, helpers: int, options: dict[str, Any]
) -> Callable[..., Tree]:
    """What `pmap` cannot do: leave other processes out, and give an entry several devices."""

    def on_row(consumed: Tree, arguments: Tree) -> Tree:
        consumed, used, kept = jax.tree.map(lambda leaf: leaf[0], (consumed, *arguments[:2]))
        return jax.tree.map(
            lambda leaf: leaf[None], on_device(consumed, (used, kept, arguments[2]))
        )

    mesh, dealt = _mesh(devices, helpers), jax.P("folds")
    mapped = jax.shard_map(
        on_row,
        mesh=mesh,
        in_specs=(dealt, (dealt, dealt, jax.P())),
        out_specs=dealt,
        axis_names={"folds"} if helpers > 1 else set(mesh.axis_names),  # XLA divides the rest
        check_vma=False,
    )
    results = jax.NamedSharding(mesh, dealt)
    call = jax.jit(mapped, donate_argnums=0, out_shardings=results, compiler_options=options)

    @functools.wraps(call)
    def from_anywhere(consumed: Tree, arguments: Tree) -> Tree:
        return call(jax.device_put(consumed, results), arguments)  # only device memory is reused

    return from_anywhere


@functools.lru_cache(maxsize=64)
def _across_devices(
    fn: Callable[..., Tree], group_size: int, devices: int, helpers: int
) -> Callable[..., Tree]:
    """Map `fn` over arguments laid out as (devices, slots, ...), reusing the first ones' memory."""

    def on_device(consumed: Tree, arguments: tuple[jax.Array, Tree, Tree]) -> Tree:
        used, kept, shared = arguments
        slots = (*consumed, *kept)

        def apply(entry: Tree) -> Tree:
            return _jitted(fn)(*entry, *shared)

        def run_group(group: Tree) -> Tree:
            if group_size > 1:
                return jax.vmap(apply)(group)
            # Without vmap, loops that stop early and branches stay as cheap as they were written.
            result = apply(jax.tree.map(lambda leaf: leaf[0], group))
            return jax.tree.map(lambda leaf: leaf[None], result)

        def run_unless_padding(first_slot_and_group: tuple[jax.Array, Tree]) -> Tree:
            first_slot, group = first_slot_and_group
            blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(run_group, group))
            return jax.lax.cond(first_slot < used, run_group, lambda _: blank, group)

        count = len(jax.tree.leaves(slots)[0])
        if consumed and count == group_size:  # a loop would copy a large model's state
            return run_group(slots)
        groups = jax.tree.map(
            lambda leaf: leaf.reshape(count // group_size, group_size, *leaf.shape[1:]), slots
        )
        results = jax.lax.map(run_unless_padding, (jnp.arange(0, count, group_size), groups))
        return jax.tree.map(lambda leaf: leaf.reshape(count, *leaf.shape[2:]), results)

    options = _compiler_options(fn, devices * helpers)
    if helpers > 1 or jax.process_count() > 1:
        return _over_mesh(on_device, devices, helpers, options)
    # Nested: pmap mistakes flat `in_axes` for one axis per leaf when the counts happen to agree.
    mapped = jax.pmap(on_device, in_axes=(0, (0, 0, None)), donate_argnums=0)
    executables = {}  # pmap takes compiler options only when compiled ahead of time

    def call(*arguments: Tree) -> Tree:
        leaves, structure = jax.tree.flatten(abstract(arguments))
        signature = (structure, current_jax_settings(), *leaves)
        if signature not in executables:
            lowered = mapped.lower(*abstract(arguments))
            executables[signature] = lowered.compile(options)
        return executables[signature](*arguments)

    return call


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where `count` entries lie. Dealt arrays are (devices, slots, ...), and may stay there."""

    count: int
    devices: int
    slots: int
    group_size: int
    helpers: int = 1  # devices that stand for each of `devices`, along `BATCH_AXIS`

    @classmethod
    def of_folds(cls, count: int, group_size: int = 0, *, split: bool = False) -> Layout:
        per_device = math.ceil(count / jax.local_device_count())
        groups = math.ceil(per_device / _group_size(group_size, per_device))
        group_size = math.ceil(per_device / groups)  # even groups need the least padding
        helpers = max(1, jax.local_device_count() // count) if split else 1
        return cls(count, math.ceil(count / per_device), groups * group_size, group_size, helpers)

    @functools.cached_property
    def _places(self) -> tuple[np.ndarray, np.ndarray]:
        """Each entry's device and slot."""
        return np.divmod(np.arange(self.count), math.ceil(self.count / self.devices))

    @functools.cached_property
    def _used(self) -> np.ndarray:
        return np.bincount(self._places[0], minlength=self.devices).astype(np.int32)

    @property
    def _is_full(self) -> bool:
        return self.count == self.devices * self.slots

    def deal(self, tree: Tree) -> Tree:
        def deal(leaf: np.ndarray) -> np.ndarray:
            if self._is_full:
                return leaf.reshape(self.devices, self.slots, *leaf.shape[1:])
            dealt = np.zeros((self.devices, self.slots, *leaf.shape[1:]), leaf.dtype)
            dealt[self._places] = leaf
            for device, end in enumerate(self._used):  # the last group runs whole, padding too
                dealt[device, end : end - end % -self.group_size] = leaf[0]
            return dealt

        return jax.tree.map(deal, tree)

    def collect(self, dealt: Tree) -> Tree:
        """Undo `deal`, into new NumPy arrays."""
        return jax.tree.map(lambda leaf: np.asarray(leaf)[self._places], dealt)

    def share(self, tree: Tree) -> Tree:
        """Send to every device, once, what many calls will see whole."""
        return jax.device_put(tree, jax.NamedSharding(_mesh(self.devices, self.helpers), jax.P()))

    def run(
        self, fn: Callable[..., Tree], *dealt: Tree, shared: Tree = (), consume: int = 0
    ) -> Tree:
        """Start `fn` on each entry. The first `consume` arguments give their memory to results."""
        call = _across_devices(_by_value(fn), self.group_size, self.devices, self.helpers)
        return call(dealt[:consume], (self._used, dealt[consume:], _as_arrays(shared)))


def _entries(arrays: tuple[Tree, ...]) -> tuple[Tree, int]:
    arrays = jax.tree.map(np.asarray, unwrap_keys(arrays))
    leaves = jax.tree.leaves(arrays)
    if not leaves or not all(leaf.ndim and len(leaf) for leaf in leaves):
        raise ValueError("mapping needs arrays with at least one entry on their leading axis")
    chex.assert_equal_shape_prefix(leaves, 1)
    return arrays, len(leaves[0])


def _as_arrays(shared: tuple[Tree, ...]) -> Tree:
    return jax.tree.map(
        lambda leaf: leaf if isinstance(leaf, jax.Array) else np.asarray(leaf), unwrap_keys(shared)
    )


def _group_size(requested: int, most: int) -> int:
    """One entry at a time is fastest on CPU, where it stays in cache; accelerators need many."""
    return min(requested or (1 if _on_cpu() else _ACCELERATOR_GROUP), most)


def in_groups(array: np.ndarray, size: int) -> np.ndarray:
    """Rows in groups of one size, which share compiled code. The first rows fill up the last."""
    return np.resize(array, (math.ceil(len(array) / size), size, *array.shape[1:]))


def map_folds(
    fn: Callable[..., Tree], *arrays: Tree, shared: tuple[Tree, ...] = (), group_size: int = 0
) -> Tree:
    """Stack `fn(*fold, *shared)` over the leading axis of `arrays`, on all devices at once.

    Args:
        fn: a pure function of one fold. An equal `fn` on the same shapes is compiled once.
        arrays: arrays, or trees of them, with one entry per fold: masks, random keys, weights.
        shared: arguments that all folds see whole, such as the dataset.
        group_size: folds per `vmap`. 0 chooses by platform.

    >>> masks = np.array([[True, True, False], [False, True, True]])
    >>> map_folds(lambda mask, x: x.mean(where=mask), masks, shared=(np.arange(3.0),)).tolist()
    [0.5, 1.5]
    """
    arrays, count = _entries(arrays)
    layout = Layout.of_folds(count, group_size)
    return wrap_keys(layout.collect(layout.run(fn, *layout.deal(arrays), shared=shared)))


def stream_samples(
    fn: Callable[..., Tree],
    *arrays: Tree,
    shared: tuple[Tree, ...] = (),
    group_size: int = 0,
    most_devices: int = sys.maxsize,
) -> Iterator[Tree]:
    """`map_samples` a chunk at a time, for results that are too large to hold all at once."""
    arrays, count = _entries(arrays)
    shared = _as_arrays(shared)
    sample = abstract(arrays, skip_axes=1)
    sample_bytes = tree_bytes(
        (sample, _jitted(_by_value(fn)).eval_shape(*sample, *abstract(shared)))
    )
    budget = (4 if _on_cpu() else 64) * _MIB
    slots = int(np.clip(budget // max(sample_bytes, 1), 1, _MOST_SLOTS))
    group_size = _group_size(group_size, slots)
    slots -= slots % group_size
    devices = min(jax.local_device_count(), most_devices)
    shared = Layout(count, devices, slots, group_size).share(shared)

    pending = None
    for start in range(0, count, devices * slots):
        chunk = jax.tree.map(operator.itemgetter(slice(start, start + devices * slots)), arrays)
        layout = Layout(min(count - start, devices * slots), devices, slots, group_size)
        results = layout.run(fn, *layout.deal(chunk), shared=shared)
        if pending:  # fetched one chunk late, so that the devices never wait for the host
            yield pending()
        pending = functools.partial(layout.collect, results)
    yield layout.collect(results)


def map_samples(
    fn: Callable[..., Tree], *arrays: Tree, shared: tuple[Tree, ...] = (), group_size: int = 0
) -> Tree:
    """Stack `fn(*sample, *shared)` over the leading axis of `arrays`, on all devices.

    Samples pass through the devices in chunks of one size, so memory there is bounded, any number
    of samples uses the same compiled code, and no result depends on the other samples. The
    arguments are those of `map_folds`; the results are NumPy arrays, or JAX arrays of keys.

    >>> map_samples(jnp.dot, np.eye(3), np.ones((3, 3))).tolist()
    [1.0, 1.0, 1.0]
    """
    chunks = stream_samples(fn, *arrays, shared=shared, group_size=group_size)
    return wrap_keys(jax.tree.map(lambda *parts: np.concatenate(parts), *chunks))
