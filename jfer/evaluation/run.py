"""`jfer run`: from a dataset to features, folds, predictions, metrics and a report."""

import json
import os
from collections.abc import Mapping
from typing import Any

import jax

from jfer.datasets.loading import DataLike
from jfer.evaluation.experiment import Experiment
from jfer.evaluation.inputs import ExperimentInputs
from jfer.evaluation.leak_check import check_for_leaks
from jfer.evaluation.result import Result
from jfer.evaluation.runner import Trial
from jfer.evaluation.summary import summarise
from jfer.methods.contract import Fold
from jfer.methods.presets import ConfigLike, load_config
from jfer.parallel import cluster
from jfer.reports.run_page import run_page
from jfer.reports.tables import csv_text, with_blanks
from jfer.runtime import fixed_jax_settings
from jfer.store import outputs, run_folder
from jfer.store.run_folder import Outcome
from jfer.types import Progress, no_progress

_STAGE = "Scoring folds"


def _run_own_share(experiment: Experiment, trial: Trial, progress: Progress) -> None:
    """Among several processes, fit this one's share of the unfinished folds."""
    pending = [fold for fold in experiment.folds if not experiment.outcome_path(fold).exists()]
    cluster.wait_for_others()  # so that all divide the same folds
    experiment.runner(progress).run(cluster.share(pending), [trial], _STAGE)
    cluster.wait_for_others()


def _write(experiment: Experiment, outcomes: Mapping[Fold, Outcome], result: Result) -> None:
    method, folds = experiment.method, experiment.folds_by_seed[0]
    page = run_page(
        method.task_type,
        result.metrics,
        result.predictions,
        method.panels(experiment.samples, folds, [outcomes[fold].details for fold in folds]),
        config=run_folder.config_text(method),
        record=json.loads((result.folder / run_folder.RUN.record).read_bytes()),
    )
    files = {
        "predictions.csv": csv_text(with_blanks(result.predictions)),
        "metrics.json": json.dumps(result.metrics, indent=2, ensure_ascii=False, allow_nan=False),
        "report.html": page,
    }
    outputs.write_files(result.folder, run_folder.RUN, files)


def run_experiment(experiment: Experiment, progress: Progress) -> Result:
    """Fit the folds that the experiment's folder lacks, score them all, and write the results."""
    trial = Trial(experiment.outcome_path, has_details=True)
    with experiment.claimed([trial]) as notes:
        if jax.process_count() > 1:
            _run_own_share(experiment, trial, progress)
        # The leader goes first. It fits what a lost process left, and the others only read.
        if not cluster.is_leader():
            cluster.wait_for_others()
        (outcomes,), _ = experiment.runner(progress).run(experiment.folds, [trial], _STAGE)
        result = summarise(experiment, outcomes, check_for_leaks(experiment, progress), notes)
        if cluster.is_leader():
            _write(experiment, outcomes, result)
            cluster.wait_for_others()
    return result


@fixed_jax_settings()
def evaluate(
    config: ConfigLike,
    data: DataLike,
    *,
    out: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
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
    return run_experiment(Experiment.set_up(inputs, out, progress), progress)
