"""A tree of arrays as JSON and a flat table of arrays, and back, without naming any code."""

import collections
import functools
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from jfer.errors import JferError
from jfer.types import Tree


def outline(tree: Tree, arrays: dict[str, np.ndarray]) -> Any:
    """The tree's shape, in which each leaf is the name under which it is added to `arrays`."""
    if tree is None:
        return None
    if isinstance(tree, Mapping):
        return {"dict": [[key, outline(part, arrays)] for key, part in tree.items()]}
    if isinstance(tree, tuple | list):
        parts = [outline(part, arrays) for part in tree]
        if fields := getattr(tree, "_fields", None):
            return {"record": dict(zip(fields, parts, strict=True))}
        return {"list" if isinstance(tree, list) else "tuple": parts}
    if (leaf := np.asarray(tree, order="C")).dtype.kind not in "fiub":
        raise JferError(
            f"The method's state holds a {type(tree).__name__}. To be saved, it must be numeric "
            "arrays in dicts, lists, tuples and NamedTuples."
        )
    arrays[name := str(len(arrays))] = leaf
    return name


def _records_in(hint: Any) -> Iterator[Any]:
    if isinstance(hint, typing.TypeAliasType):
        hint = hint.__value__
    is_record = isinstance(hint, type) and hasattr(hint, "_fields")
    yield from [hint] * is_record
    for part in typing.get_type_hints(hint).values() if is_record else typing.get_args(hint):
        yield from _records_in(part)


@functools.cache
def _plain_record(fields: tuple[str, ...]) -> Any:
    return collections.namedtuple("Record", fields)


def rebuild(shape: Any, arrays: Mapping[str, np.ndarray], user: Callable[..., Any]) -> Tree:
    """Undo `outline`. NamedTuples are found by their fields in the annotations of `user`."""
    hints = typing.get_type_hints(user).values()
    records = {one._fields: one for hint in hints for one in _records_in(hint)}

    def build(node: Any) -> Tree:
        if not isinstance(node, dict):
            return None if node is None else arrays[node]
        ((kind, parts),) = node.items()
        if kind == "dict":
            return {key: build(part) for key, part in parts}
        if kind == "record":
            record = records.get(tuple(parts)) or _plain_record(tuple(parts))
            return record(*map(build, parts.values()))
        return {"list": list, "tuple": tuple}[kind](map(build, parts))

    return build(shape)
