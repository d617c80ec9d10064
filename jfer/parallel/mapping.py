"""The one mapper: a pure function over folds or samples, on all devices."""

import copy
import functools
import math
import operator
import sys
from collections.abc import Callable, Iterator

import jax
import numpy as np
lazy import chex

from jfer.parallel import programs
from jfer.parallel.keys import unwrap_keys, wrap_keys
from jfer.parallel.memory import OUT_OF_MEMORY, fewer_after, samples_at_once, shapes_of, tree_bytes
from jfer.parallel.placement import Placement, as_arrays, choose_group_size
from jfer.platforms import on_cpu
from jfer.types import Tree

_CPU_CHUNK_BYTES, _ACCELERATOR_CHUNK_BYTES = 4 * 2**20, 64 * 2**20  # per device
_MOST_SLOTS = 1024


def _entries(arrays: tuple[Tree, ...]) -> tuple[Tree, int]:
    """The arrays on the host, and their common length."""
    arrays = jax.tree.map(np.asarray, unwrap_keys(arrays))
    leaves = jax.tree.leaves(arrays)
    if not leaves or not all(leaf.ndim and len(leaf) for leaf in leaves):
        raise ValueError("mapping needs arrays with at least one entry on their leading axis")
    if len({len(leaf) for leaf in leaves}) > 1:  # only then is chex worth importing
        chex.assert_equal_shape_prefix(leaves, 1)
    return arrays, len(leaves[0])


def in_groups(array: np.ndarray, size: int) -> np.ndarray:
    """Rows in groups of one size, which share compiled code. The first rows fill up the last."""
    return np.resize(array, (math.ceil(len(array) / size), size, *array.shape[1:]))


def map_folds(
    fn: Callable[..., Tree], *arrays: Tree, shared: tuple[Tree, ...] = (), group_size: int = 0
) -> Tree:
    """Stack `fn(*fold, *shared)` over the leading axis of `arrays`, on all devices at once.

    Args:
        fn: a pure function of one fold. An equal `fn` on the same shapes is compiled once.
        *arrays: arrays, or trees of them, with one entry per fold: masks, random keys, weights.
        shared: arguments that all folds see whole, such as the dataset.
        group_size: folds per `vmap`. 0 chooses by platform.

    Returns:
        What `fn` returns, with a leading axis of folds, as NumPy arrays or JAX arrays of keys.

    Example:
        >>> masks = np.array([[True, True, False], [False, True, True]])
        >>> map_folds(lambda mask, x: x.mean(where=mask), masks, shared=(np.arange(3.0),)).tolist()
        [0.5, 1.5]
    """
    arrays, count = _entries(arrays)
    placement = Placement.of_folds(count, group_size)
    results = placement.run(fn, *placement.deal(arrays), shared=shared)
    return wrap_keys(placement.collect(results))


def _samples_per_device(fn: Callable[..., Tree], arrays: Tree, shared: Tree) -> int:
    """How many samples, with their results, make one device's part of a chunk."""
    sample = shapes_of(arrays, skip_axes=1)
    traced = programs.traced_once(programs.by_value(fn)).trace(*sample, *shapes_of(shared))
    budget = _CPU_CHUNK_BYTES if on_cpu() else _ACCELERATOR_CHUNK_BYTES
    most = budget // max(tree_bytes((sample, traced.out_info)), 1)
    if not on_cpu():  # where all of them are computed at once
        most = min(most, samples_at_once(traced.jaxpr, len(jax.tree.leaves(sample))))
    return int(np.clip(most, 1, _MOST_SLOTS))


def _room_for_few(count: int) -> int:
    """A power of four for each device, since an accelerator computes a group's padding too."""
    room = 1
    while room * jax.local_device_count() < count:
        room *= 4
    return room


def on_devices(shared: Tree) -> Tree:
    """Send what many calls of `map_samples` will share, such as weights, to the devices once."""
    return Placement.of_folds(jax.local_device_count()).share(as_arrays(shared))


def _chunks(
    fn: Callable[..., Tree], arrays: Tree, shared: Tree, first: int, layout: Placement
) -> Iterator[Tree]:
    """The results for the rows from `first` on, in chunks that fill the layout's slots."""
    chunk_size = layout.devices * layout.slots
    fetch_previous = None
    for start in range(first, layout.count, chunk_size):
        chunk = jax.tree.map(operator.itemgetter(slice(start, start + chunk_size)), arrays)
        placement = copy.replace(layout, count=min(layout.count - start, chunk_size))
        results = placement.run(fn, *placement.deal(chunk), shared=shared)
        if fetch_previous:  # one chunk late, so that the devices never wait for the host
            yield fetch_previous()
        fetch_previous = functools.partial(placement.collect, results)
    yield placement.collect(results)


def stream_samples(
    fn: Callable[..., Tree],
    *arrays: Tree,
    shared: tuple[Tree, ...] = (),
    group_size: int = 0,
    most_devices: int = sys.maxsize,
) -> Iterator[Tree]:
    """`map_samples` a chunk at a time, for results that are too large to hold all at once."""
    arrays, count = _entries(arrays)
    shared = as_arrays(shared)
    room = _samples_per_device(fn, arrays, shared)
    if not group_size and not on_cpu():
        room = min(room, _room_for_few(count))
    group_size = choose_group_size(group_size, room)
    devices = min(jax.local_device_count(), most_devices)
    layout = Placement(count, devices, room // group_size * group_size, group_size)
    shared = layout.share(shared)

    done = 0
    while done < count:
        try:
            for results in _chunks(fn, arrays, shared, done, layout):
                done += layout.devices * layout.slots
                yield results
        except OUT_OF_MEMORY as error:
            fewer = fewer_after(error, layout.group_size, "a single sample. Use a smaller size")
            layout = Placement(count, devices, fewer, fewer)


def map_samples(
    fn: Callable[..., Tree], *arrays: Tree, shared: tuple[Tree, ...] = (), group_size: int = 0
) -> Tree:
    """Stack `fn(*sample, *shared)` over the leading axis of `arrays`, on all devices.

    Samples pass through the devices in chunks of one size, so memory there is bounded, any number
    of samples uses the same compiled code, and no result depends on the other samples. An
    accelerator takes a few samples in a smaller chunk, with its own rounding, unless `group_size`
    is given.

    Args:
        fn: a pure function of one sample. An equal `fn` on the same shapes is compiled once.
        *arrays: arrays, or trees of them, with one entry per sample.
        shared: arguments that all samples see whole, such as a network's weights.
        group_size: samples per `vmap`. 0 chooses by platform.

    Returns:
        What `fn` returns, with a leading axis of samples, as NumPy arrays or JAX arrays of keys.

    Example:
        >>> map_samples(jax.numpy.dot, np.eye(3), np.ones((3, 3))).tolist()
        [1.0, 1.0, 1.0]
    """
    chunks = stream_samples(fn, *arrays, shared=shared, group_size=group_size)
    return wrap_keys(jax.tree.map(lambda *parts: np.concatenate(parts), *chunks))
