"""Taking a model apart into plain arrays, and putting it together again.

A model is an NNX module, or any tree of arrays and modules. Taken apart, each module is nested
dicts of arrays, in which random keys are plain integers, so that NumPy and files can hold them.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from flax.traverse_util import flatten_dict, unflatten_dict

from jfer.errors import JferError
from jfer.parallel.keys import is_key
from jfer.types import Tree

type _Path = tuple[str | int, ...]


class Variables(NamedTuple):
    """A model's arrays by what changes them. Each field has the model's form, less the others.

    Attributes:
        params: what the optimiser trains.
        frozen: what stays as it is.
        stats: what a module may update when it is called, such as batch statistics.
    """

    params: Tree
    frozen: Tree
    stats: Tree


def _is_module(node: Any) -> bool:
    return isinstance(node, nnx.Module)


def _flat_arrays(module: nnx.Module, only: nnx.filterlib.Filter = ...) -> dict[_Path, Any]:
    return flatten_dict(nnx.to_pure_dict(nnx.state(module, only)))


@dataclasses.dataclass(frozen=True, eq=False)
class _ModulePart:
    """One module: its graph, the `Variables` field of each array, and the generator of each key."""

    graph: nnx.GraphDef
    field_of: Mapping[_Path, str]
    generators: Mapping[_Path, Any]

    @classmethod
    def of(cls, module: nnx.Module, trainable: nnx.filterlib.Filter) -> _ModulePart:
        arrays = _flat_arrays(module)
        field_of = dict.fromkeys(arrays, "stats")
        field_of |= dict.fromkeys(_flat_arrays(module, nnx.Param), "frozen")
        for path in _flat_arrays(module, nnx.All(nnx.Param, trainable)):
            if _is_differentiable(arrays[path]):
                field_of[path] = "params"
        generators = {path: jax.random.key_impl(one) for path, one in arrays.items() if is_key(one)}
        return cls(nnx.graphdef(module), field_of, generators)

    def arrays_of(self, module: nnx.Module) -> Tree:
        found = _flat_arrays(module)
        found |= {path: jax.random.key_data(found[path]) for path in self.generators}
        # A call may add variables, such as sown values. They are not kept.
        return unflatten_dict({path: found[path] for path in self.field_of})

    def build(self, arrays: Tree) -> nnx.Module:
        flat = flatten_dict(arrays)
        for path, generator in self.generators.items():
            flat[path] = jax.random.wrap_key_data(flat[path], impl=generator)
        return nnx.merge(self.graph, unflatten_dict(flat))

    def select(self, arrays: Tree, field: str) -> Tree:
        flat = flatten_dict(arrays)
        return unflatten_dict({path: flat[path] for path in flat if self.field_of[path] == field})

    def join(self, *fields: Tree) -> Tree:
        return unflatten_dict(dict(pair for one in fields for pair in flatten_dict(one).items()))


@dataclasses.dataclass(frozen=True, eq=False)
class _ArrayPart:
    """One array outside any module. It is trained if it holds floating-point numbers."""

    field: str
    generator: Any  # None unless it holds random keys

    @classmethod
    def of(cls, leaf: Any) -> _ArrayPart:
        if not isinstance(leaf, jax.Array | np.ndarray | np.number | float | int):
            raise JferError(
                "A model must be an NNX module or a tree of arrays, and this one holds a "
                f"{type(leaf).__name__}. Keep such things outside it, in the loss."
            )
        generator = jax.random.key_impl(leaf) if is_key(leaf) else None
        return cls("params" if _is_differentiable(leaf) else "frozen", generator)

    def arrays_of(self, leaf: Any) -> jax.Array:
        return jax.random.key_data(leaf) if self.generator else jnp.asarray(leaf)

    def build(self, array: Any) -> Any:
        return jax.random.wrap_key_data(array, impl=self.generator) if self.generator else array

    def select(self, array: Any, field: str) -> Any:
        return array if field == self.field else None

    def join(self, *fields: Any) -> Any:
        return getattr(Variables(*fields), self.field)


def _is_differentiable(value: Any) -> bool:
    """Whether a variable's value, which may be None, holds floating-point numbers alone."""
    return all(
        not is_key(leaf) and jnp.issubdtype(jnp.result_type(leaf), jnp.inexact)
        for leaf in jax.tree.leaves(value)
    )


@dataclasses.dataclass(frozen=True, eq=False)
class Blueprint:
    """All of a model but its arrays."""

    parts: Tree  # the model's own tree, with a part in place of each module and array

    def arrays_of(self, model: Any) -> Tree:
        """The model's arrays, in one tree."""
        return jax.tree.map(lambda part, one: part.arrays_of(one), self.parts, model)

    def build(self, arrays: Tree) -> Any:
        """Undo `arrays_of`."""
        return jax.tree.map(lambda part, some: part.build(some), self.parts, arrays)

    def split(self, arrays: Tree) -> Variables:
        """Sort the arrays by what changes them."""

        def select(field: str) -> Tree:
            return jax.tree.map(lambda part, some: part.select(some, field), self.parts, arrays)

        return Variables(*map(select, Variables._fields))

    def join(self, variables: Variables) -> Tree:
        """Undo `split`."""
        return jax.tree.map(lambda part, *fields: part.join(*fields), self.parts, *variables)


@functools.lru_cache(maxsize=64)
def blueprint_of(network: Any) -> Blueprint:
    """The blueprint of what a hashable `network` builds. No weights are drawn for it."""
    trainable = getattr(network, "trainable", True)
    found = []

    def describe(node: Any) -> _ModulePart | _ArrayPart:
        return _ModulePart.of(node, trainable) if _is_module(node) else _ArrayPart.of(node)

    def trace() -> None:
        found.append(jax.tree.map(describe, network.build(nnx.Rngs(0)), is_leaf=_is_module))

    jax.eval_shape(trace)
    return Blueprint(found[0])


def bind(network: Any, params: Tree) -> Any:
    """The model that a hashable `network` builds, holding the arrays in `params`."""
    return blueprint_of(network).build(params)


def in_evaluation_mode(model: Any) -> Any:
    """Turn the model's dropout off and make its batch norm use running statistics, in place."""
    for module in filter(_is_module, jax.tree.leaves(model, is_leaf=_is_module)):
        module.eval()
    return model
