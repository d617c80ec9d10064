"""A model's folder: everything that predicting needs, with no code and no path in it."""

import contextlib
import dataclasses
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pydantic
import safetensors.numpy

from jfer.config import flatten
from jfer.errors import JferError
from jfer.extraction.pipeline import Pipeline
from jfer.methods.contract import Method
from jfer.methods.presets import is_built_in, load_config
from jfer.storage import digest
from jfer.store import outlines, outputs
from jfer.types import Tree

FORMAT_VERSION = 1
RECORD = "model.json"

_ARRAYS, _DETECTOR = "arrays.safetensors", "detector.onnx"
_LARGEST_RECORD_BYTES = 2**24

MODEL = outputs.Contents("model", (), RECORD, frozenset({"format_version", "card"}), is_final=True)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SavedModel:
    """A fitted method.

    Attributes:
        card: what it was trained on, its `classes` and its `calibration`.
        seen: hashes of each frame and each file that it, or a model that it started from, was
            trained on. Unless the card says `knows_frames`, some are known by their files alone.
    """

    method: Method
    pipeline: Pipeline
    state: Tree
    card: Mapping[str, Any]
    seen: np.ndarray

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Digests do not stop a deliberate edit, and that shows only once the arrays are used."""
        try:
            yield
        except (
            ArithmeticError,
            AssertionError,
            AttributeError,
            LookupError,
            TypeError,
            ValueError,
        ) as error:
            if not is_built_in(self.method.method):  # whose author needs the traceback
                raise
            cause = str(error).partition("\n")[0][:200]
            raise JferError(
                f"The model's arrays do not fit its config ({type(error).__name__}: {cause}). "
                "If it was edited, copy it again or train it anew."
            ) from error


class _Calibration(pydantic.BaseModel, strict=True, allow_inf_nan=False):
    logarithm: bool
    factor: pydantic.PositiveFloat
    samples: int


class _Card(pydantic.BaseModel, strict=True):
    """What opening and using a model read of its card."""

    method: str
    data: str
    code: str | None
    kind: Literal["stills", "clips", "flow", "features"]
    cropped: bool
    feature_shape: list[int] | None
    classes: list[str] = pydantic.Field(min_length=2)
    calibration: _Calibration
    training: str


def _portable(value: Any) -> Any:
    """Paths less their folders. They only say where things came from."""
    if isinstance(value, list):
        return [_portable(one) for one in value]
    if not isinstance(value, str):
        return value
    is_path = Path(value).is_absolute() or value.startswith("~") or os.path.exists(value)  # noqa: PTH110
    return Path(value).name if is_path else value


def write_model(folder: Path, model: SavedModel, readme: str) -> None:
    """The record comes last, so a folder that has one is whole."""
    arrays: dict[str, np.ndarray] = {}
    shape = outlines.outline([model.state, model.pipeline.constants, model.seen], arrays)
    files = {_ARRAYS: safetensors.numpy.save(arrays)}
    if detector := model.pipeline.face.yunet_file:
        files[_DETECTOR] = Path(detector).read_bytes()
    config = flatten(model.method.model_dump(mode="json", exclude={"compute"}))
    record = {
        "format_version": FORMAT_VERSION,
        "card": model.card,
        "config": {key: _portable(value) for key, value in config.items()},
        "files": {name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
        "arrays": shape,
    }
    text = json.dumps(record | {"digest": digest(record)}, indent=1)
    texts = {"README.md": readme.encode(), RECORD: text.encode()}
    outputs.write_files(folder, MODEL, files | texts)


def _damaged(folder: Path, name: str) -> JferError:
    return JferError(
        f"The model in {folder} is damaged: {name} is missing, cut short or changed. "
        "Copy the whole folder again, or train it anew."
    )


def read_record(folder: Path) -> dict[str, Any]:
    if not (file := folder / RECORD).is_file():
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
        raise _damaged(folder, RECORD) from error
    return record


def _checked(folder: Path, name: str, record: Mapping[str, Any]) -> Path:
    if (file := folder / name).is_file():
        with file.open("rb") as stream:
            if hashlib.file_digest(stream, "sha256").hexdigest() == record["files"][name]:
                return file
    raise _damaged(folder, name)


def read_model(
    folder: Path, own: type[Method] | None = None, overrides: Mapping[str, Any] | None = None
) -> SavedModel:
    """Open a model. A user's method is given as `own`, since no stored name is ever imported."""
    record = read_record(folder)
    try:
        config = dict(record["config"])
        if own is None and not is_built_in(config["method"]):
            raise JferError(
                f"The model in {folder} is of a user's own method, {config['method']}. "
                "If you trust that file, give it with --method."
            )
        if _DETECTOR in record["files"]:
            config["face.yunet_file"] = str(_checked(folder, _DETECTOR, record))
        method = load_config(config, overrides, own=own)
        arrays = safetensors.numpy.load_file(_checked(folder, _ARRAYS, record))
        state, constants, seen = outlines.rebuild(record["arrays"], arrays, type(method).predict)
        return SavedModel(method, Pipeline.holding(method, constants), state, record["card"], seen)
    except (AttributeError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise _damaged(folder, RECORD) from error
