"""Carrying `jax.random.key` arrays through NumPy, which cannot hold them."""

import dataclasses
from typing import Any

import jax

from jfer.types import Tree


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _KeyData:
    """The integers of some keys, with the generator that they belong to."""

    data: jax.Array
    generator: Any = dataclasses.field(metadata={"static": True})


def is_key(leaf: Any) -> bool:
    """Whether this is an array of `jax.random.key`s."""
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def unwrap_keys(tree: Tree) -> Tree:
    """Replace each array of keys by a node that holds plain integers."""

    def unwrap(leaf: Any) -> Any:
        if is_key(leaf):
            return _KeyData(jax.random.key_data(leaf), jax.random.key_impl(leaf))
        return leaf

    return jax.tree.map(unwrap, tree)


def wrap_keys(tree: Tree) -> Tree:
    """Undo `unwrap_keys`."""

    def wrap(node: Any) -> Any:
        if isinstance(node, _KeyData):
            return jax.random.wrap_key_data(node.data, impl=node.generator)
        return node

    return jax.tree.map(wrap, tree, is_leaf=lambda node: isinstance(node, _KeyData))
