"""Orbax checkpoints of many models at once, looked up by job and never by device or process.

Each is written once, under a new name. A small index beside it, written last, lists its jobs.

A checkpoint holds a row for each model, found by a key made from the seed and its training ids.
Format version 3 is a folder that Orbax commits, with an `.npz` file for each array, and an `.npz`
index with the version, the keys and each model's progress. Version 2 is still read. A finished
group of over 1 GiB is removed once the next is under way.
"""

import contextlib
import dataclasses
import itertools
import re
import shutil
import uuid
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import UInt32

from jfer.errors import JferError
from jfer.parallel.memory import tree_bytes
from jfer.storage import digest, load_arrays, save_arrays
from jfer.training.logs import TrainLog
from jfer.training.steps import TrainState
lazy from jfer.training.orbax_io import checkpointer

FORMAT_VERSION = 3

_LARGEST_KEPT_BYTES = 2**30  # of finished jobs, once the next are under way

# Format 2 knew no optimiser but Adam, whose one count also serves as that of the schedule.
_RENAMED_SINCE_FORMAT_2 = (
    (r"^state-optimizer(-\d+)*-", "adam-0-"),
    (r"^state-(variables-)?", ""),
    (r"^log-validated$", "judged"),
    (r"^log-", ""),
)


class Snapshot(NamedTuple):
    """All that a checkpoint holds. Every array has a row per job."""

    state: TrainState
    log: TrainLog


class _Checkpoint(NamedTuple):
    """What the index says of one checkpoint."""

    path: Path
    format_version: int
    progress: dict[bytes, int]  # of each job, in the order of the rows
    is_disposable: bool  # finished, and too large to keep once the next is written


def _plain_name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="-")


def _leaf_name(path: Any) -> str:
    """A file name that is safe and unique, whatever keys a user's tree has."""
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", _plain_name(path))[-80:]
    return f"{readable}-{digest(jax.tree_util.keystr(path))[:8]}"


def _leaf_name_in_format_2(path: Any, names: Collection[str]) -> str:
    name = _plain_name(path)
    for pattern, replacement in _RENAMED_SINCE_FORMAT_2:
        name = re.sub(pattern, replacement, name)
    return name if name in names else f"{name}-data"  # a random key's integers


def _storable(leaf: np.ndarray) -> np.ndarray:
    """NumPy's files cannot name bfloat16 and its like, so those are stored as their bits."""
    return leaf.view(f"u{leaf.itemsize}") if leaf.dtype.kind == "V" else leaf


def _read(checkpoint: _Checkpoint, jobs: list[bytes], like: Snapshot) -> Snapshot:
    """Those jobs' rows of a checkpoint."""
    rows = [list(checkpoint.progress).index(job) for job in jobs]
    try:
        with checkpointer() as orbax:
            stored = orbax.restore(checkpoint.path.absolute() / "state")["state"]
        # Leaf by leaf, so that a large state is not held twice.
        for name in stored:
            stored[name] = stored[name][rows]

        def leaf_at(path: Any, wanted: jax.ShapeDtypeStruct) -> np.ndarray:
            if checkpoint.format_version == 2:
                return stored[_leaf_name_in_format_2(path, stored)]
            leaf = stored[_leaf_name(path)]
            return leaf.view(wanted.dtype) if wanted.dtype.kind == "V" else leaf

        return jax.tree.map_with_path(leaf_at, like)
    except Exception as error:  # Orbax and TensorStore raise many kinds
        raise JferError(
            f"The checkpoint in {checkpoint.path.parent} cannot be read. Delete that folder to "
            "train again."
        ) from error


def _remove(path: Path) -> None:
    path.with_suffix(".npz").unlink(missing_ok=True)
    with contextlib.suppress(FileNotFoundError):  # first out of sight, since deleting takes time
        shutil.rmtree(path.rename(path.with_name(f".{path.name}")), ignore_errors=True)


@dataclasses.dataclass(frozen=True)
class CheckpointFolder:
    """The checkpoints of one training. Unless it `keeps_all`, large finished ones are dropped."""

    path: Path
    keeps_all: bool = False

    def _checkpoints(self) -> list[_Checkpoint]:
        found = []
        for file in sorted(self.path.glob("process*.npz")):
            index = load_arrays(file)
            if not index:
                continue
            version = int(index["format_version"])
            if version > FORMAT_VERSION:
                raise JferError(f"{self.path} was written by a newer jfer. Upgrade jfer.")
            jobs = [key.tobytes() for key in index["jobs"]]
            progress = dict(zip(jobs, index["progress"], strict=True))
            found.append(
                _Checkpoint(file.with_suffix(""), version, progress, index["is_spent"].item())
            )
        return found

    def save(
        self, keys: UInt32[np.ndarray, "jobs 2"], snapshot: Snapshot, is_finished: bool
    ) -> None:
        """Store the jobs with those keys, in place of their earlier checkpoints."""
        own_prefix, earlier = f"process{jax.process_index()}-", self._checkpoints()
        for path in {*self.path.glob(f"*{own_prefix}*/")} - {one.path for one in earlier}:
            shutil.rmtree(path, ignore_errors=True)  # what a kill left unfinished

        path = self.path.absolute() / f"{own_prefix}{uuid.uuid4().hex[:12]}"
        size = tree_bytes(snapshot)
        leaves = {
            _leaf_name(at): _storable(leaf) for at, leaf in jax.tree.leaves_with_path(snapshot)
        }
        try:
            path.mkdir(parents=True)
            with checkpointer() as orbax:
                orbax.save(path / "state", {"jobs": keys, "state": leaves})
        except OSError as error:
            raise JferError(
                f"A checkpoint of {size / 1e6:,.1f} MB cannot be written in {self.path} "
                f"({error.strerror}). The same command goes on from the last one."
            ) from error
        index = {
            "format_version": FORMAT_VERSION,
            "jobs": keys,
            "progress": snapshot.log.progress,
            "is_spent": is_finished and size > _LARGEST_KEPT_BYTES and not self.keeps_all,
        }
        save_arrays(path.with_suffix(".npz"), index)

        saved_jobs = {key.tobytes() for key in keys}
        for one in earlier:
            is_replaced = one.progress.keys() <= saved_jobs
            if is_replaced or (one.is_disposable and one.path.name.startswith(own_prefix)):
                _remove(one.path)

    def restore(
        self, keys: UInt32[np.ndarray, "jobs 2"], like: Snapshot
    ) -> tuple[int, Snapshot | None]:
        """Look up jobs. They may lie in several checkpoints, and each comes from its latest.

        Args:
            keys: the jobs' keys.
            like: a snapshot with the structure and the types to read.

        Returns:
            The number of jobs at the front that all have a checkpoint, or all lack one; and
            their snapshot if they have.
        """
        checkpoints, jobs = self._checkpoints(), [key.tobytes() for key in keys]

        def latest(job: bytes) -> _Checkpoint | None:
            holders = (one for one in checkpoints if job in one.progress)
            return max(holders, key=lambda one: one.progress[job], default=None)

        if latest(jobs[0]) is None:
            unsaved = itertools.takewhile(lambda job: latest(job) is None, jobs)
            return len(list(unsaved)), None
        saved = list(itertools.takewhile(latest, jobs))
        parts = [
            _read(checkpoint, list(neighbours), like)
            for checkpoint, neighbours in itertools.groupby(saved, latest)
            if checkpoint
        ]
        if len(parts) == 1:
            return len(saved), parts[0]
        return len(saved), jax.tree.map(lambda *rows: np.concatenate(rows), *parts)


class BackgroundWriter(ThreadPoolExecutor):
    """One thread that writes a checkpoint while training goes on. Leaving it waits for that."""

    def __init__(self) -> None:
        super().__init__(max_workers=1)
        self._writing: Future | None = None

    def start(self, save: Callable[..., None], *arguments: Any) -> None:
        self._writing = self.submit(save, *arguments)

    def wait(self) -> None:
        """Wait for the last save, and raise its error if it had one."""
        if self._writing:
            self._writing.result()
