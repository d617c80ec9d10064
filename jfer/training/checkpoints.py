"""Orbax checkpoints of many models at once, looked up by job and never by device or process.

Each is written once, under a new name. A small index beside it, written last, lists its jobs.
"""

import contextlib
import itertools
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jfer.errors import JferError
from jfer.parallel.mapping import tree_bytes
from jfer.storage import load_arrays, save_arrays
from jfer.types import Tree
lazy from jfer.training.orbax_io import checkpointer

FORMAT_VERSION = 2

_LARGEST_KEPT_BYTES = 2**30  # of a finished group, once the next is under way


class _Entry(NamedTuple):
    path: Path
    progress: dict[bytes, int]  # of each job, in the order of the rows
    is_spent: bool


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="-")


def _load(path: Path) -> dict[str, Any]:
    try:
        with checkpointer() as orbax:
            return orbax.restore(path.absolute() / "state")
    except Exception as error:  # Orbax and TensorStore raise many kinds
        raise JferError(
            f"The checkpoint in {path.parent} cannot be read. Delete that folder to train again."
        ) from error


def _entries(folder: Path) -> Iterator[_Entry]:
    for path in sorted(folder.glob("[!.]*.npz")):
        if index := load_arrays(path):
            if index["format_version"] > FORMAT_VERSION:
                raise JferError(f"{folder} was written by a newer jfer. Upgrade jfer.")
            progress = dict(
                zip(map(np.ndarray.tobytes, index["jobs"]), index["progress"], strict=True)
            )
            yield _Entry(path.with_suffix(""), progress, bool(index["is_spent"]))


def _remove(path: Path) -> None:
    path.with_suffix(".npz").unlink(missing_ok=True)
    with contextlib.suppress(FileNotFoundError):  # first out of sight, since deleting takes time
        shutil.rmtree(path.rename(path.with_name(f".{path.name}")), ignore_errors=True)


def save(folder: Path, jobs: np.ndarray, state: Tree, *, is_finished: bool) -> None:
    """Store `state`, whose leaves have one row per row of `jobs`, in place of earlier ones."""
    mine, earlier = f"process{jax.process_index()}-", list(_entries(folder))
    for path in {*folder.glob(f"*{mine}*/")} - {entry.path for entry in earlier}:
        shutil.rmtree(path, ignore_errors=True)  # what a kill left unfinished

    path = folder.absolute() / f"{mine}{uuid.uuid4().hex[:12]}"
    leaves = {_name(place): leaf for place, leaf in jax.tree.leaves_with_path(state)}
    try:
        path.mkdir(parents=True)
        with checkpointer() as orbax:
            orbax.save(path / "state", {"jobs": jobs, "state": leaves})
    except OSError as error:
        raise JferError(
            f"A checkpoint of {tree_bytes(state) / 1e6:,.1f} MB cannot be written in {folder} "
            f"({error.strerror}). The same command goes on from the last one."
        ) from error
    index = {
        "format_version": FORMAT_VERSION,
        "jobs": jobs,
        "progress": state["steps"] + state.get("judged", 0),
        "is_spent": is_finished and tree_bytes(state) > _LARGEST_KEPT_BYTES,
    }
    save_arrays(path.with_suffix(".npz"), index)

    names = {job.tobytes() for job in jobs}
    for entry in earlier:
        if entry.progress.keys() <= names or (entry.is_spent and entry.path.name.startswith(mine)):
            _remove(entry.path)


def restore(folder: Path, jobs: np.ndarray, like: Tree) -> tuple[int, Tree | None]:
    """How many leading `jobs` are alike in being saved or not, and their state, shaped `like` that.

    They may lie in several checkpoints, and each comes from the one in which it is furthest.
    """
    entries, names = list(_entries(folder)), [job.tobytes() for job in jobs]
    holders = [
        max(
            (e for e in entries if name in e.progress), key=lambda e: e.progress[name], default=None
        )
        for name in names
    ]
    alike = list(itertools.takewhile(lambda one: (one is None) == (holders[0] is None), holders))
    if holders[0] is None:
        return len(alike), None

    parts = []
    for entry, run in itertools.groupby(zip(alike, names, strict=False), lambda pair: pair[0]):
        assert entry is not None
        rows = [list(entry.progress).index(name) for _, name in run]
        leaves = _load(entry.path)["state"]
        # Leaf by leaf, so that a large state is not held twice.
        parts.append(jax.tree.map_with_path(lambda at, _: leaves.pop(_name(at))[rows], like))  # noqa: B023
    if len(parts) == 1:
        return len(alike), parts[0]
    return len(alike), jax.tree.map(lambda *some: np.concatenate(some), *parts)
