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


def unwrap_keys(tree: Tree) -> Tree:
    """Replace each array of keys by a node that holds plain integers."""

    def unwrap(leaf: Any) -> Any:
        if isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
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
