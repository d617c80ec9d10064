"""Orbax checkpoints of many models at once, looked up by job and never by device."""

import itertools
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jfer.errors import JferError
from jfer.types import Tree


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="-")


def _checkpointer(folder: Path) -> Any:
    from orbax.checkpoint import v1 as ocp  # most of a second to import

    return ocp.training.Checkpointer(
        folder.absolute(),
        preservation_policy=ocp.training.preservation_policies.LatestN(1),
        cleanup_tmp_directories=True,
    )


def save(folder: Path, jobs: np.ndarray, state: Tree) -> None:
    """Store `state`, whose leaves have one row per row of `jobs`, in place of the last one."""
    leaves = {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(state)}
    with _checkpointer(folder) as checkpointer:
        number = checkpointer.latest.step + 1 if checkpointer.latest else 0
        checkpointer.save(number, {"jobs": jobs, "state": leaves}, force=True)


def restore(folder: Path, jobs: np.ndarray, like: Tree) -> Tree | None:
    """The state, shaped `like` that, of as many leading `jobs` as were saved; None for none."""
    if not folder.exists():
        return None
    try:
        with _checkpointer(folder) as checkpointer:
            if checkpointer.latest is None:
                return None
            number, stored = checkpointer.latest.step, checkpointer.load()
        # The first checkpoints were numbered by the steps that all their jobs had taken.
        leaves = {"steps": np.full(len(stored["jobs"]), number)} | stored["state"]
        row_of = {job.tobytes(): row for row, job in enumerate(stored["jobs"])}
        names = itertools.takewhile(row_of.__contains__, (job.tobytes() for job in jobs))
        if not (rows := [row_of[name] for name in names]):
            return None
        del stored  # so that a large state is let go of leaf by leaf
        return jax.tree.map_with_path(lambda path, _: leaves.pop(_name(path))[rows], like)
    except Exception as error:  # Orbax and TensorStore raise many kinds
        raise JferError(
            f"The checkpoint in {folder} cannot be read. Delete that folder to train again."
        ) from error
