"""A tree of arrays as JSON and a flat table of arrays, and back, without naming any code."""

import collections
import functools
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from jfer.errors import JferError
from jfer.types import Tree

# Models of jfer 0.2.1 name the fields on the left.
_RENAMED_FIELDS = frozendict(
    inner_uf1="inner_score", inner_f1="inner_score", inner_accuracy="inner_plain_score"
)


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
    leaf = np.asarray(tree, order="C")
    if leaf.dtype.kind not in "fiub":
        raise JferError(
            f"The method's state holds a {type(tree).__name__}. To be saved, it must be numeric "
            "arrays in dicts, lists, tuples and NamedTuples."
        )
    name = str(len(arrays))
    arrays[name] = leaf
    return name


def _records_in(hint: Any) -> Iterator[Any]:
    """The NamedTuple classes that a type hint mentions, at any depth."""
    if isinstance(hint, typing.TypeAliasType):
        hint = hint.__value__
    parts: Iterable[Any] = typing.get_args(hint)
    if isinstance(hint, type) and hasattr(hint, "_fields"):
        yield hint
        parts = typing.get_type_hints(hint).values()
    for part in parts:
        yield from _records_in(part)


@functools.cache
def _plain_record(fields: tuple[str, ...]) -> Any:
    return collections.namedtuple("Record", fields)


def _record_with(fields: tuple[str, ...], records: Mapping[tuple[str, ...], Any]) -> Any:
    """The class with those fields, which may since have been renamed or gained some defaults."""
    if fields in records:
        return records[fields]
    renamed = tuple(_RENAMED_FIELDS.get(name, name) for name in fields)
    for names, record in records.items():
        added = set(names[len(renamed) :])
        if names[: len(renamed)] == renamed and added.issubset(record._field_defaults):
            return record
    return _plain_record(fields)


def rebuild(shape: Any, arrays: Mapping[str, np.ndarray], annotated: Callable[..., Any]) -> Tree:
    """Undo `outline`. NamedTuples are found by their fields among the type hints of `annotated`."""
    hints = typing.get_type_hints(annotated).values()
    records = {record._fields: record for hint in hints for record in _records_in(hint)}

    def build(node: Any) -> Tree:
        if not isinstance(node, dict):
            return None if node is None else arrays[node]
        ((kind, parts),) = node.items()
        if kind == "dict":
            return {key: build(part) for key, part in parts}
        if kind == "record":
            return _record_with(tuple(parts), records)(*map(build, parts.values()))
        return {"list": list, "tuple": tuple}[kind](map(build, parts))

    return build(shape)
