"""Traced functions on disk, so that a new process does not trace them again.

JAX finds compiled code by the traced program, and tracing optical flow takes longer than importing
JAX. So jfer's own functions are kept as `jax.export` writes them, under a hash of jfer's files, the
libraries' versions, the settings and the shapes. Within one process a function can be redefined
with no change to any file, so only the command line turns this on.
"""

import contextlib
import contextvars
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
lazy from importlib import metadata

import jax
import numpy as np

from jfer.config import Settings
from jfer.platforms import on_cpu
from jfer.runtime import cache_folder, current_jax_settings
from jfer.runtime.user_code import code_digest
from jfer.storage import digest, file_version, load_arrays, save_arrays
from jfer.types import Tree

_LIBRARIES = ("jax", "jaxlib", "flax", "dm-pix", "numpy")

_is_on = contextvars.ContextVar("keeping traces", default=False)


@contextlib.contextmanager
def keeping_traces() -> Iterator[None]:
    """Let `stored` use the cache."""
    with _is_on.set(True):
        yield


@functools.cache
def _code_version() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    versions = [metadata.version(name) for name in _LIBRARIES]
    return digest([versions, [file_version(file.stat()) for file in files]])


@dataclasses.dataclass(frozen=True)
class _Stored:
    """One method of some settings. As a value, it shares compiled code."""

    owner: Settings
    name: str

    def __call__(self, *arguments: Tree) -> jax.Array:
        leaves, structure = jax.tree.flatten(arguments)
        shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
        return _exported(self, structure, shapes, current_jax_settings()).call(*leaves)


@functools.lru_cache(maxsize=64)
def _exported(function: _Stored, structure: Any, shapes: tuple, settings: tuple) -> Any:
    owner = function.owner
    parts = (type(owner), owner.model_dump_json(), function.name, structure, shapes, settings)
    key = digest([_code_version(), *map(str, parts)])
    file = cache_folder() / "compiled" / f"{key}-cache.npz"
    with contextlib.suppress(OSError):
        if found := load_arrays(file):
            return jax.export.deserialize(bytearray(found["trace"]))

    def of_leaves(*leaves: jax.Array) -> jax.Array:
        return getattr(owner, function.name)(*jax.tree.unflatten(structure, leaves))

    exported = jax.export.export(jax.jit(of_leaves))(*shapes)
    with contextlib.suppress(OSError):  # a full or read-only cache only costs time
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        save_arrays(file, {"trace": np.frombuffer(exported.serialize(), np.uint8)})
    return exported


def stored(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """The function for `map_samples`, with its trace kept if it is jfer's own and runs on a CPU.

    It must be settings that are called, or a method of such. On an accelerator samples go through
    `vmap`, which a stored trace does not allow.
    """
    is_method = inspect.ismethod(function)
    owner: Any = function.__self__ if is_method else function  # type: ignore[attr-defined]
    if not (_is_on.get() and on_cpu()) or code_digest(owner):
        return function
    return _Stored(owner, function.__name__ if is_method else "__call__")
