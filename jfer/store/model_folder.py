"""A model's folder: a JSON record, arrays and checksums, with no code and no path in it."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pydantic
import safetensors.numpy

from jfer.config import flatten
from jfer.errors import JferError
from jfer.storage import digest
from jfer.store import outlines, outputs
from jfer.types import Tree

FORMAT_VERSION = 2
RECORD = "model.json"

_ARRAYS, _DETECTOR = "arrays.safetensors", "detector.onnx"
_LARGEST_RECORD_BYTES = 2**24

MODEL = outputs.Contents("model", (), RECORD, frozenset({"format_version", "card"}), is_final=True)


class _Limit(pydantic.BaseModel, strict=True, allow_inf_nan=False):
    """The distances beyond which a model declines, and what they were set on."""

    features: pydantic.PositiveFloat
    face: pydantic.PositiveFloat | None
    samples: int
    held_out: Literal["subjects", "samples"]


class _Card(pydantic.BaseModel, strict=True):
    """What opening and using a model read of its card, apart from the task's own facts."""

    method: str
    data: str
    code: str | None
    kind: Literal["stills", "clips", "flow", "features"]
    cropped: bool
    feature_shape: list[int] | None
    training: str
    limit: _Limit | None = None  # version 1 has no such key


def _portable(value: Any) -> Any:
    """Paths less their folders. They only say where things came from."""
    if isinstance(value, list):
        return [_portable(one) for one in value]
    if not isinstance(value, str):
        return value
    is_path = Path(value).is_absolute() or value.startswith("~") or os.path.exists(value)  # noqa: PTH110
    return Path(value).name if is_path else value


def write_folder(
    folder: Path,
    *,
    card: Mapping[str, Any],
    config: Mapping[str, Any],
    tree: Tree,
    detector_file: str,
    readme: str,
) -> None:
    """Write a model's files. The record comes last, so a folder that has one is whole."""
    arrays: dict[str, np.ndarray] = {}
    outline = outlines.outline(tree, arrays)
    files = {_ARRAYS: safetensors.numpy.save(arrays)}
    if detector_file:
        files[_DETECTOR] = Path(detector_file).read_bytes()
    record = {
        "format_version": FORMAT_VERSION,
        "card": card,
        "config": {key: _portable(value) for key, value in flatten(config).items()},
        "files": {name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
        "arrays": outline,
    }
    text = json.dumps(record | {"digest": digest(record)}, indent=1)
    texts = {"README.md": readme.encode(), RECORD: text.encode()}
    outputs.write_files(folder, MODEL, files | texts)


def damaged(folder: Path, name: str) -> JferError:
    """The error for a model whose file `name` is not as it was written."""
    return JferError(
        f"The model in {folder} is damaged: {name} is missing, cut short or changed. "
        "Copy the whole folder again, or train it anew."
    )


def read_record(folder: Path) -> dict[str, Any]:
    """The content of model.json, once its version, its digest and its card are checked."""
    file = folder / RECORD
    if not file.is_file():
        hint = (
            "It is a run, and `jfer train` makes a model"
            if (folder / "run.json").exists()
            else "Give a folder that `jfer train` has finished"
        )
        raise JferError(f"{folder} is not a model: it has no {RECORD}. {hint}.")
    try:
        record = (
            json.loads(file.read_bytes()) if file.stat().st_size < _LARGEST_RECORD_BYTES else {}
        )
        if record["format_version"] > FORMAT_VERSION:
            raise JferError(f"The model in {folder} was written by a newer jfer. Upgrade jfer.")
        if record["digest"] != digest({key: record[key] for key in record.keys() - {"digest"}}):
            raise ValueError
        _Card.model_validate(record["card"])
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise damaged(folder, RECORD) from error
    return record


def _checked(folder: Path, name: str, record: Mapping[str, Any]) -> Path:
    """The path of one of the model's files, whose checksum must be the record's."""
    file = folder / name
    if file.is_file():
        with file.open("rb") as stream:
            if hashlib.file_digest(stream, "sha256").hexdigest() == record["files"][name]:
                return file
    raise damaged(folder, name)


def read_config(folder: Path, record: Mapping[str, Any]) -> dict[str, Any]:
    """The model's config as dotted keys, pointed at the folder's own copy of the detector."""
    config = dict(record["config"])
    if config["method"] == "cnn-lstm":  # before this key, the stride held for short clips too
        config.setdefault("cnn.fewest_frames", 1)
    if _DETECTOR in record["files"]:
        config["face.yunet_file"] = str(_checked(folder, _DETECTOR, record))
    return config


def read_tree(folder: Path, record: Mapping[str, Any], annotated: Callable[..., Any]) -> Tree:
    """The model's arrays, in the NamedTuples that the annotations of `annotated` name."""
    arrays = safetensors.numpy.load_file(_checked(folder, _ARRAYS, record))
    return outlines.rebuild(record["arrays"], arrays, annotated)
