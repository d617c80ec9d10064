"""A run's folder: claiming it, recognising it again, and keeping each fold's outcome."""

import contextlib
import importlib.metadata
import json
import platform
import re
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import jax
import numpy as np
import tomli_w
from jaxtyping import Float

from jfer import cluster
from jfer.data.dataset import Dataset
from jfer.errors import JferError
from jfer.methods.contract import Columns, Details, Method
from jfer.methods.presets import flatten
from jfer.storage import digest, load_arrays, save_arrays, write_atomically

FORMAT_VERSION = 1
DEFAULT_HOME = Path("checkpoints")

_LIBRARIES = (
    "jfer",
    "jax",
    "jaxlib",
    "flax",
    "optax",
    "orbax-checkpoint",
    "numpy",
    "scikit-learn",
    "opencv-contrib-python-headless",
)
# At their defaults these are left out of a folder's name, so that earlier runs keep theirs.
_LATER_KEYS = {
    "seeds",
    "train.schedule",
    "train.weight_decay",
    "train.precision",
    "train.init_from",
}
_SECONDS_TO_APPEAR = 90
_DETAIL, _COLUMN = "detail/", "column/"


class Outcome(NamedTuple):
    """What is kept of a finished fold."""

    scores: Float[np.ndarray, "test C"]
    details: Details
    annotations: Columns
    seconds: float


def _settings(method: Method) -> dict[str, Any]:
    """What decides the results; `compute` only lays the work out."""
    return flatten(method.model_dump(mode="json", exclude={"compute"}))


def _defaults(method: Method) -> dict[str, Any]:
    return _settings(type(method)(method=method.method))


def folder_name(method: Method, dataset: Dataset, data: Mapping[str, Any]) -> str:
    """The same experiment gets the same name, and any other gets its own."""
    name = re.sub(r"[^\w+.-]+", "_", f"{method.method}-{dataset.name[:60]}")
    defaults = _defaults(method)
    named = {k: v for k, v in _settings(method).items() if k not in _LATER_KEYS or v != defaults[k]}
    return f"{name}-{digest([named, data])[:8]}"


def check_unused(folder: Path, record: str) -> None:
    """Refuse a folder with files in it, unless the file `record` marks it as jfer's."""
    if not (folder / record).exists() and (folder.is_file() or any(folder.glob("[!.]*"))):
        owner = Path(record).stem
        raise JferError(f"{folder} holds files that are not a {owner}'s. Give an empty --out.")


def lock(folder: Path) -> contextlib.AbstractContextManager:
    """Make `folder` and keep other commands out of it."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout as error:
        message = f"Another command is using {folder}. Wait, or give another --out."
        raise JferError(message) from error


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


def check(folder: Path, method: Method, data: Mapping[str, Any]) -> None:
    """Refuse a folder that holds anything but this experiment."""
    check_unused(folder, "run.json")
    if not (folder / "run.json").exists():
        return
    remedy = "Give another --out, or delete that folder."
    try:
        stored = json.loads((folder / "run.json").read_bytes())
        version = stored["format_version"]
    except (ValueError, KeyError, TypeError) as error:
        raise JferError(f"{folder / 'run.json'} is not a run's record. {remedy}") from error
    if version > FORMAT_VERSION:
        raise JferError(f"{folder} was written by a newer jfer. Upgrade, or give another --out.")

    # A key that the run's release did not have counts as its default.
    before = _defaults(method) | stored["config"]
    now = _settings(method)
    for key in now | before:
        if before.get(key, {}) != now.get(key, {}):
            was, wanted = (json.dumps(one[key]) if key in one else "unset" for one in (before, now))
            raise JferError(f"{folder} holds a run with {key}={was}, not {wanted}. {remedy}")
    for key in {**data, **stored["data"]}:
        if stored["data"].get(key) != data.get(key):
            raise JferError(f"{folder} holds a run on other data: the {key} differs. {remedy}")


def _wait_until_visible(record: Path) -> None:
    """A network's file system may take a while to show another host's file."""
    for _ in range(_SECONDS_TO_APPEAR):
        if record.exists():
            return
        time.sleep(1)
    raise JferError(
        f"Process {jax.process_index()} cannot see the run in {record.parent}. All processes need "
        "the same command, and an --out on a file system that they share."
    )


@contextlib.contextmanager
def claim(folder: Path, method: Method, data: Mapping[str, Any]) -> Iterator[None]:
    """Hold `folder` for this experiment, and record what the experiment is."""
    record = folder / "run.json"
    if not cluster.is_leader():
        cluster.wait_for_others()
        _wait_until_visible(record)
        check(folder, method, data)
        yield
        return
    with lock(folder):
        check(folder, method, data)
        if not record.exists():
            identity = {
                "format_version": FORMAT_VERSION,
                "config": _settings(method),
                "data": data,
                "versions": versions(),
                "devices": f"{jax.device_count()} × {jax.devices()[0].device_kind}",
            }
            write_atomically(record, json.dumps(identity, indent=2))
        write_atomically(folder / "config.toml", tomli_w.dumps(method.model_dump(mode="json")))
        cluster.wait_for_others()
        yield


def save_outcome(path: Path, outcome: Outcome) -> None:
    details = {_DETAIL + name: value for name, value in outcome.details.items()}
    columns = {_COLUMN + name: np.array(text, str) for name, text in outcome.annotations.items()}
    save_arrays(path, {"scores": outcome.scores, "seconds": outcome.seconds, **details, **columns})


def load_outcome(path: Path) -> Outcome | None:
    if (stored := load_arrays(path)) is None:
        return None
    details, columns = (
        {name.removeprefix(kind): value for name, value in stored.items() if name.startswith(kind)}
        for kind in (_DETAIL, _COLUMN)
    )
    return Outcome(stored["scores"], details, columns, float(stored["seconds"]))
