"""Giving a finished run's result again, with no feature read, no fold scored and nothing drawn."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jfer.evaluation.by_column import grouping_columns
from jfer.evaluation.experiment import Experiment, pooled_predictions
from jfer.evaluation.inputs import ExperimentInputs, as_samples
from jfer.evaluation.result import Result
from jfer.evaluation.resuming import AUDIT
from jfer.evaluation.saved_run import read_report_data
from jfer.storage import digest
from jfer.store import run_folder
from jfer.store.run_folder import REPORT_DATA, RUN
from jfer.tasks.bootstrap import Predictions


class Request(NamedTuple):
    """What is asked of a run's results, beyond its config: `by` and `faces` as for `evaluate`."""

    by: Sequence[str] | str = ()
    faces: bool = False


def _stamp(
    inputs: ExperimentInputs, folder: Path, request: Request, files: Mapping[str, bytes]
) -> str:
    """A hash of the results' files, and of what they depend on that `run.json` does not hold."""
    dataset = inputs.dataset
    groups = grouping_columns(dataset, request.by)
    fitted = [*folder.glob("folds/*.npz"), *folder.glob(AUDIT)]
    return digest(
        {
            "versions": run_folder.versions(),  # another decoder may give other features
            "config": run_folder.config_text(inputs.method),
            "data": [dataset.name, dataset.layout, dataset.protocol],
            "remarks": [dataset.excluded, dataset.notes, [one[:4] for one in dataset.unusable]],
            "groups": [[name, cells.tolist()] for name, cells in groups.items()],
            "faces": request.faces,
            "fitted": {file.name: file.stat().st_size for file in fitted},
            "files": {name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
        }
    )


def record(
    experiment: Experiment, result: Result, request: Request, files: Mapping[str, bytes]
) -> dict[str, Any]:
    """What `read_finished` needs, given the content of the run's other files."""
    return {
        "stamp": _stamp(experiment.inputs, experiment.folder, request, files),
        "usable": np.isin(experiment.inputs.dataset.ids, experiment.dataset.ids),
        "tested": experiment.plan.tested,
        "predictions": result.predictions,
        "folds": result.folds,
        "seconds": result.seconds,
        "outputs": result.outputs,
    }


def _pooled(inputs: ExperimentInputs, stored: Mapping[str, Any]) -> Predictions:
    method, unusable = inputs.method, np.flatnonzero(~stored["usable"]).tolist()
    dataset = inputs.dataset.without(dict.fromkeys(unusable, ""))
    samples = as_samples(dataset, None, method.task_type, method.data)
    return pooled_predictions(samples, stored["tested"], stored["outputs"], method.seeds)


def read_finished(inputs: ExperimentInputs, folder: Path, request: Request) -> Result | None:
    """The result that the folder holds; None if the same call would now write anything else."""
    # Several processes must all take one path, and may not see the same files yet.
    if jax.process_count() > 1 or not all((folder / n).is_file() for n in (RUN.record, *RUN.files)):
        return None
    with run_folder.claim(folder, inputs.method, inputs.data_hashes(folder)):
        stored = read_report_data(folder).get("finished")
        files = {name: (folder / name).read_bytes() for name in RUN.files if name != REPORT_DATA}
        if not stored or stored["stamp"] != _stamp(inputs, folder, request, files):
            return None
    return Result(
        json.loads(files["metrics.json"]),
        {name: np.asarray(cells) for name, cells in stored["predictions"].items()},
        folder,
        folds=stored["folds"],
        seconds=stored["seconds"],
        outputs=stored["outputs"],
        pooled=_pooled(inputs, stored),
    )
