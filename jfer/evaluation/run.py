"""`jfer run`: from a dataset to features, folds, predictions, metrics and a report."""

import copy
import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jfer.datasets.loading import DataLike
from jfer.evaluation.by_column import grouping_columns, scores_by_column
from jfer.evaluation.experiment import Experiment, folder_for
from jfer.evaluation.finished_run import Request, read_finished
from jfer.evaluation.inputs import ExperimentInputs
from jfer.evaluation.leak_check import check_for_leaks
from jfer.evaluation.result import Result
from jfer.evaluation.run_files import write_results
from jfer.evaluation.run_panels import other_rows_to_embed
from jfer.evaluation.runner import Trial
from jfer.evaluation.summary import summarise
from jfer.methods.presets import ConfigLike, load_config
from jfer.parallel import cluster
from jfer.runtime import fixed_jax_settings
from jfer.types import Progress, no_progress

_STAGE = "Scoring folds"


def _run_own_share(experiment: Experiment, trial: Trial, progress: Progress) -> None:
    """Among several processes, fit this one's share of the unfinished folds."""
    pending = [fold for fold in experiment.folds if not experiment.outcome_path(fold).exists()]
    cluster.wait_for_others()  # so that all divide the same folds
    experiment.runner(progress).run(cluster.share(pending), [trial], _STAGE)
    cluster.wait_for_others()


def _with_groups(result: Result, experiment: Experiment, by: Sequence[str] | str) -> Result:
    """The result with scores by some columns, and each sample's source if there are several."""
    dataset, tested, method = experiment.dataset, experiment.plan.tested, experiment.method
    per_column = scores_by_column(dataset, tested, result.pooled, by, method.seed)
    columns = dict(result.predictions)
    if len(result.metrics["per_dataset"]) > 1:
        columns["dataset"] = np.tile(dataset.columns["dataset"][tested], method.seeds)
    metrics = {**result.metrics, "per_column": per_column}
    return copy.replace(result, metrics=metrics, predictions=columns)


def _fit_and_report(experiment: Experiment, request: Request, progress: Progress) -> Result:
    """Fit the folds that the experiment's folder lacks, score them all, and write the results."""
    embedded = functools.partial(other_rows_to_embed, experiment)
    trial = Trial(experiment.outcome_path, has_details=True, embedded=embedded)
    with experiment.claimed([trial]) as notes:
        if jax.process_count() > 1:
            _run_own_share(experiment, trial, progress)
        # The leader goes first. It fits what a lost process left, and the others only read.
        if not cluster.is_leader():
            cluster.wait_for_others()
        (outcomes,), _ = experiment.runner(progress).run(experiment.folds, [trial], _STAGE)
        result = summarise(experiment, outcomes, check_for_leaks(experiment, progress), notes)
        result = _with_groups(result, experiment, request.by)
        if cluster.is_leader():
            write_results(experiment, outcomes, result, request)
            cluster.wait_for_others()
    return result


def run_experiment(
    inputs: ExperimentInputs, folder: Path, progress: Progress, request: Request = Request()
) -> Result:
    """The result that the folder holds if it is finished; else that of finishing it."""
    finished = read_finished(inputs, folder, request)
    return finished or _fit_and_report(
        Experiment.set_up(inputs, folder, progress), request, progress
    )


@fixed_jax_settings()
def evaluate(
    config: ConfigLike,
    data: DataLike,
    *,
    out: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    by: Sequence[str] | str = (),
    faces: bool = True,
    progress: Progress = no_progress,
) -> Result:
    """Score a method on a dataset, as `jfer run` does. The same call resumes.

    The method is fitted on each fold's training subjects. Its predictions for the test subjects
    are pooled and scored once, with intervals from a bootstrap over subjects.

    Args:
        config: a preset's name, a TOML file, a mapping like that file, or a loaded config.
        data: a manifest, an `.npz` file, a mapping of such a file's arrays, or a `Dataset`.
        out: the run's folder; by default one under `checkpoints/`, named for the experiment.
        overrides: dotted config keys, as `--set` takes them.
        by: columns of the data for each value of which to give scores, in the report and in
            `per_column` of the metrics. Gender and age are always among them.
        faces: whether the report may show faces, such as those of the surest mistakes.
        progress: called with a stage's name, the work done and the work in all.

    Returns:
        The metrics and predictions, which are also written to the folder with a report.

    Raises:
        JferError: the config, the data or the folder is at fault; the message says how.

    Example:
        >>> import numpy as np, tempfile
        >>> label, subject = np.arange(12) % 2, np.arange(12) // 4
        >>> data = {"features": np.eye(2)[label], "label": label, "subject": subject}
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     result = evaluate("fisher-top", data, out=folder)
        >>> result.metrics["folds"], result.metrics["uf1"]
        (3, 1.0)
    """
    inputs = ExperimentInputs.read(load_config(config, overrides), data)
    grouping_columns(inputs.dataset, by)  # to refuse an unknown one before any long work
    return run_experiment(inputs, folder_for(inputs, out), progress, Request(by, faces))
