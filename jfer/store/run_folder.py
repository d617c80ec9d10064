"""A run's folder: claiming it, recognising it again, and keeping each fold's outcome."""

import contextlib
import importlib.metadata
import json
import platform
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import joblib
import numpy as np
import tomli_w
from jaxtyping import Float

from jfer.config import ExperimentSettings, flatten
from jfer.datasets.dataset import Dataset
from jfer.errors import JferError
from jfer.parallel import cluster
from jfer.runtime import host_memory
from jfer.storage import digest, load_arrays, save_arrays
from jfer.store import outputs
from jfer.types import Columns, Details

FORMAT_VERSION = 1
DEFAULT_HOME = Path("checkpoints")
REPORT_DATA = "report-data.npz"
RUN = outputs.Contents(
    "run",
    files=("predictions.csv", "metrics.json", "report.html", REPORT_DATA),
    record="run.json",
    keys=frozenset({"format_version", "config", "data", "versions"}),
)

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
    "av",
    "pillow",
)
# At their defaults these are left out of a folder's name, so that earlier runs keep theirs.
_LATER_KEYS = {
    "task",
    "seeds",
    "protocol.adapt",
    "cnn.fewest_frames",
    "train.schedule",
    "train.weight_decay",
    "train.precision",
    "train.init_from",
    "train.threshold_folds",
}
_SECONDS_TO_APPEAR = 90
_DETAIL, _COLUMN, _EMBEDDING = "detail/", "column/", "embedding/"


class Outcome(NamedTuple):
    """What is kept of a finished fold: its outputs, the method's extras, and the time taken."""

    scores: Float[np.ndarray, "test C"]
    details: Details
    annotations: Columns
    seconds: float
    embeddings: Details = frozendict()


def _settings(method: ExperimentSettings) -> dict[str, Any]:
    """What decides the results.

    `compute` only lays the work out, and `data.same_people` shows in the hash of the subjects.
    """
    return flatten(
        method.model_dump(mode="json", exclude={"compute": True, "data": {"same_people"}})
    )


def _defaults(method: ExperimentSettings) -> dict[str, Any]:
    return _settings(type(method)(method=method.method))


def changed_keys(method: ExperimentSettings) -> list[str]:
    """The keys that decide the results and are not at their defaults."""
    defaults = _defaults(method)
    return [key for key, value in _settings(method).items() if value != defaults.get(key)]


def folder_name(method: ExperimentSettings, dataset: Dataset, data: Mapping[str, Any]) -> str:
    """The same experiment gets the same name, and any other gets its own."""
    name = re.sub(r"[^\w+.-]+", "_", f"{method.method}-{dataset.name[:60]}")
    defaults = _defaults(method)
    named = {k: v for k, v in _settings(method).items() if k not in _LATER_KEYS or v != defaults[k]}
    return f"{name}-{digest([named, data])[:8]}"


def find_folder(home: Path, names: Iterable[str]) -> Path:
    """The first of these folders that exists; if none does, the first."""
    folders = (home / name for name in names)
    first = next(folders)
    if first.exists() or not any(home.glob(f"{first.name.rpartition('-')[0]}-*")):
        return first  # the other names take time to find
    return next((folder for folder in folders if folder.exists()), first)


def versions() -> dict[str, str]:
    """The versions of Python and of the libraries on which results depend."""
    found = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


def _hardware() -> str:
    """The processor, the memory and any accelerators, in words."""
    processor = platform.processor() or platform.machine()
    with contextlib.suppress(OSError):  # only Linux has the file
        names = re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text("utf-8"))
        processor = names[0] if names else processor
    text = (
        f"{joblib.cpu_count()} CPU cores ({processor}) and {host_memory() / 1e9:.0f} GB of memory"
    )
    if jax.process_count() > 1:
        text += f" in the first of {jax.process_count()} processes"
    if jax.default_backend() == "cpu":
        return text
    return f"{jax.device_count()} × {jax.devices()[0].device_kind}, {text}"


def _check_record(
    folder: Path, method: ExperimentSettings, data: Iterable[Mapping[str, Any]]
) -> None:
    remedy = "Give another --out, or delete that folder."
    try:
        stored = json.loads((folder / "run.json").read_bytes())
        version = int(stored["format_version"])
        stored_config, stored_data = dict(stored["config"]), dict(stored["data"])
    except (ValueError, KeyError, TypeError) as error:
        raise JferError(f"{folder / 'run.json'} is not a run's record. {remedy}") from error
    if version > FORMAT_VERSION:
        raise JferError(f"{folder} was written by a newer jfer. Upgrade, or give another --out.")

    # A key that the run's release did not have counts as its default.
    before = _defaults(method) | stored_config
    now = _settings(method)
    for key in now | before:
        if before.get(key, {}) != now.get(key, {}):
            was, wanted = (json.dumps(one[key]) if key in one else "unset" for one in (before, now))
            raise JferError(f"{folder} holds a run with {key}={was}, not {wanted}. {remedy}")
    differences = []
    for hashes in data:
        keys = {**hashes, **stored_data}
        differing = [key for key in keys if stored_data.get(key) != hashes.get(key)]
        if not differing:
            return
        differences.append(differing)
    key = min(differences, key=len)[0]  # of the hashes that come closest
    raise JferError(f"{folder} holds a run on other data: the {key} differs. {remedy}")


def check(folder: Path, method: ExperimentSettings, data: Iterable[Mapping[str, Any]]) -> None:
    """Refuse a folder that holds anything but this experiment, known by any of `data`'s hashes."""
    if (folder / RUN.record).exists():
        _check_record(folder, method, data)
    outputs.check_folder(folder, RUN)


def config_text(method: ExperimentSettings) -> str:
    """The config as TOML."""
    return tomli_w.dumps(method.model_dump(mode="json"))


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
def claim(
    folder: Path, method: ExperimentSettings, data: Iterable[Mapping[str, Any]]
) -> Iterator[None]:
    """Hold `folder` for this experiment, and record what it is, by the first of `data`'s hashes."""
    record = folder / RUN.record
    if not cluster.is_leader():
        cluster.wait_for_others()
        _wait_until_visible(record)
        _check_record(folder, method, data)
        yield
        return
    with outputs.hold_folder(folder, RUN):
        if record.exists():
            _check_record(folder, method, data)
        else:
            identity = {
                "format_version": FORMAT_VERSION,
                "config": _settings(method),
                "data": next(iter(data)),
                "versions": versions(),
                "devices": f"{jax.device_count()} × {jax.devices()[0].device_kind}",
                "hardware": _hardware(),
            }
            outputs.write_files(folder, RUN, {RUN.record: json.dumps(identity, indent=2)})
        if not (folder / "config.toml").exists():
            outputs.write_files(folder, RUN, {"config.toml": config_text(method)})
        cluster.wait_for_others()
        yield


def save_outcome(path: Path, outcome: Outcome) -> None:
    """Write an outcome as one `.npz` file."""
    details = {_DETAIL + name: value for name, value in outcome.details.items()}
    columns = {_COLUMN + name: np.array(text, str) for name, text in outcome.annotations.items()}
    embeddings = {_EMBEDDING + name: value for name, value in outcome.embeddings.items()}
    arrays = {"scores": outcome.scores, "seconds": outcome.seconds}
    save_arrays(path, {**arrays, **details, **columns, **embeddings})


def load_outcome(path: Path) -> Outcome | None:
    """A saved outcome; None if the file is absent or damaged."""
    stored = load_arrays(path)
    if stored is None:
        return None
    details, columns, embeddings = (
        {name.removeprefix(kind): value for name, value in stored.items() if name.startswith(kind)}
        for kind in (_DETAIL, _COLUMN, _EMBEDDING)
    )
    return Outcome(stored["scores"], details, columns, float(stored["seconds"]), embeddings)
