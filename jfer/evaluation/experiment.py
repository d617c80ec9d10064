"""The experiment runner: dataset, features, folds, predictions, metrics, report."""

import copy
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jfer.datasets.loading import DataLike
from jfer.errors import JferError
from jfer.evaluation.checks import check_for_leaks
from jfer.evaluation.inputs import Experiment, Inputs
from jfer.evaluation.report import report_page
from jfer.evaluation.result import Result, result_files
from jfer.evaluation.summary import summarise
from jfer.methods.contract import Fold, Method, Samples, known_columns
from jfer.methods.presets import ConfigLike, load_config
from jfer.parallel import cluster
from jfer.runtime import fixed_jax_settings
from jfer.store import outputs, run_folder
from jfer.store.run_folder import Outcome
from jfer.types import Progress, Tree, no_progress


def checked_scores(
    method: Method, state: Tree, samples: Samples, fold: Fold, features: Any
) -> np.ndarray:
    """The scores of a fold's test samples, given their features."""
    scores = method.score(state, features, known_columns(samples.columns, fold.test))
    if scores.shape != (wanted := (len(features), len(samples.classes))):
        raise JferError(f"The method gave scores of shape {scores.shape}, not {wanted}.")
    if not np.isfinite(scores).all():
        raise JferError(f"The method gave NaN or infinite scores in fold '{fold.name}'.")
    return scores


def _with_seeds(method: Method, folds: Sequence[Fold]) -> list[list[Fold]]:
    """The same folds for each seed."""
    if method.seeds == 1:
        return [list(folds)]
    return [
        [copy.replace(fold, name=f"{fold.name}, seed {seed}", seed=seed) for fold in folds]
        for seed in range(method.seed, method.seed + method.seeds)
    ]


def _run_folds(
    experiment: Experiment, folds: Sequence[Fold], progress: Progress
) -> dict[Fold, Outcome]:
    """Each fold's outcome: read from the folder where it is finished, else fitted and stored."""
    inputs, samples, folder = experiment.inputs, experiment.samples, experiment.folder
    method = inputs.method
    paths = {fold: experiment.outcome_path(fold) for fold in folds}
    outcomes = {fold: found for fold in folds if (found := run_folder.load_outcome(paths[fold]))}
    if pending := [fold for fold in folds if fold not in outcomes]:
        started = time.monotonic()
        states = method.fit(samples, pending, inputs.workspace(folder, progress))
        for fold, state in zip(pending, states, strict=True):
            test_features = samples.features[fold.test]
            scores = checked_scores(method, state, samples, fold, test_features)
            details = {k: np.asarray(v) for k, v in method.details(state, test_features).items()}
            annotations = method.annotate(state, test_features)
            finished = time.monotonic()
            outcomes[fold] = Outcome(scores, details, annotations, finished - started)
            run_folder.save_outcome(paths[fold], outcomes[fold])
            progress("Scoring folds", len(outcomes), len(folds))
            started = finished
    return {fold: outcomes[fold] for fold in folds}


def _run_share(experiment: Experiment, folds: Sequence[Fold], progress: Progress) -> None:
    pending = [fold for fold in folds if not experiment.outcome_path(fold).exists()]
    cluster.wait_for_others()  # so that all divide the same folds
    _run_folds(experiment, cluster.share(pending), progress)
    cluster.wait_for_others()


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

    Args:
        config: a preset's name, a TOML file, a mapping like that file, or a loaded config.
        data: a manifest, an `.npz` file, a mapping of such a file's arrays, or a `Dataset`.
        out: the run's folder; by default one under `checkpoints/`, named for the experiment.
        overrides: dotted config keys, as `--set` takes them.
        progress: called with a stage's name, the work done and the work in all.

    Raises:
        JferError: the config, the data or the folder is at fault; the message says how.
    """
    inputs = Inputs.read(load_config(config, overrides), data)
    return run_experiment(Experiment.set_up(inputs, out, progress), progress)


def run_experiment(experiment: Experiment, progress: Progress) -> Result:
    method = experiment.inputs.method
    by_seed = _with_seeds(method, experiment.plan.folds)
    folds = [fold for some in by_seed for fold in some]

    def summarised(outcomes: Mapping[Fold, Outcome], notes: Sequence[str]) -> Result:
        return summarise(
            experiment, by_seed, outcomes, check_for_leaks(experiment, progress), notes
        )

    with experiment.claimed(map(experiment.outcome_path, folds)) as notes:
        if jax.process_count() > 1:
            _run_share(experiment, folds, progress)
        if cluster.is_leader():
            outcomes = _run_folds(experiment, folds, progress)  # also those of a lost process
            result = summarised(outcomes, notes)
            details = [outcomes[fold].details for fold in by_seed[0]]
            panels = method.panels(experiment.samples, by_seed[0], details)
            page = report_page(result, run_folder.config_text(method), panels)
            files = result_files(result) | {"report.html": page}
            outputs.write_files(experiment.folder, run_folder.RUN, files)
        cluster.wait_for_others()
        if not cluster.is_leader():
            result = summarised(_run_folds(experiment, folds, no_progress), notes)
    return result
