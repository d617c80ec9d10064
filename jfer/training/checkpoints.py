"""Orbax checkpoints of many models at once, looked up by job and never by device."""

import shutil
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


def save(folder: Path, step: int, jobs: np.ndarray, state: Tree) -> None:
    """Store `state`, whose leaves have one row per row of `jobs`, in place of the last one."""
    leaves = {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(state)}
    with _checkpointer(folder) as checkpointer:
        checkpointer.save(step, {"jobs": jobs, "state": leaves}, force=True)


def restore(folder: Path, jobs: np.ndarray, fresh: Tree) -> tuple[int, Tree]:
    """The latest step and the state of `jobs` at it; step 0 and `fresh` if they were not saved."""
    if not folder.exists():
        return 0, fresh
    try:
        with _checkpointer(folder) as checkpointer:
            if checkpointer.latest is None:
                return 0, fresh
            step, stored = checkpointer.latest.step, checkpointer.load()
    except Exception as error:  # Orbax and TensorStore raise many kinds
        raise JferError(
            f"The checkpoint in {folder} cannot be read. Delete that folder to train again."
        ) from error

    row_of = {job.tobytes(): row for row, job in enumerate(stored["jobs"])}
    rows = [row_of.get(job.tobytes()) for job in jobs]
    if None in rows:
        shutil.rmtree(folder)
        return 0, fresh
    return step, jax.tree.map_with_path(lambda path, _: stored["state"][_name(path)][rows], fresh)
