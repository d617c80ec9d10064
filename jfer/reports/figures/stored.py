"""Panels as one `.npz` file, so that a run's figures can be drawn without its data."""

import dataclasses
import json
import typing
from collections.abc import Mapping
from typing import Any

import numpy as np

from jfer.reports.panels import Panel
from jfer.storage import npz_bytes
from jfer.tasks.plots import Scores

_KINDS = {kind.__name__: kind for kind in (*typing.get_args(Panel.__value__), Scores)}


def _packed(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """A value as JSON, in which each array is the name under which it is added to `arrays`."""
    if dataclasses.is_dataclass(value):
        kind = next(name for name, known in _KINDS.items() if isinstance(value, known))
        names = [field.name for field in dataclasses.fields(_KINDS[kind])]
        return {kind: {name: _packed(getattr(value, name), arrays) for name in names}}
    if isinstance(value, Mapping):
        return {"dict": {str(key): _packed(part, arrays) for key, part in value.items()}}
    if value is None or isinstance(value, str | int | float):
        return value
    if not hasattr(value, "dtype") or value.dtype == object:
        return [_packed(part, arrays) for part in value]
    if not value.ndim:
        return value.item()
    arrays[str(len(arrays))] = np.asarray(value)
    return {"array": str(len(arrays) - 1)}


def _unpacked(node: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if isinstance(node, list):
        return [_unpacked(part, arrays) for part in node]
    if not isinstance(node, dict):
        return node
    ((kind, parts),) = node.items()
    if kind == "array":
        return arrays[parts]
    values = {key: _unpacked(part, arrays) for key, part in parts.items()}
    return values if kind == "dict" else _KINDS[kind](**values)


def pack(content: Mapping[str, Any]) -> bytes:
    """The file for a table of panels, arrays and plain values."""
    arrays: dict[str, np.ndarray] = {}
    outline = json.dumps(_packed(content, arrays))
    return npz_bytes({"outline": np.frombuffer(outline.encode(), np.uint8), **arrays})


def unpack(arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Undo `pack`, given the file's arrays."""
    return _unpacked(json.loads(arrays["outline"].tobytes()), arrays)
