"""The experiment runner: dataset, features, folds, predictions, metrics, report."""

import dataclasses
import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from natsort import natsorted

from jfer import cluster
from jfer.data.loading import DataLike
from jfer.errors import JferError
from jfer.evaluation import run_folder
from jfer.evaluation.inputs import Experiment, Inputs
from jfer.evaluation.metrics import score_predictions
from jfer.evaluation.report import write_report
from jfer.evaluation.result import Result, write_result
from jfer.evaluation.run_folder import Outcome
from jfer.methods.contract import Fold, Method, Samples, known_columns
from jfer.methods.presets import ConfigLike, load_config
from jfer.types import Progress, Tree, no_progress

_NOT_LEAK_FREE = (
    "NOT LEAK-FREE: protocol.fit_on is 'all', so features were learned or selected on the test "
    "samples too. The scores do not estimate performance on new people."
)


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
        [dataclasses.replace(fold, name=f"{fold.name}, seed {seed}", seed=seed) for fold in folds]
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


def pool(folds: Sequence[Fold], per_fold: Sequence[np.ndarray]) -> np.ndarray:
    """What each fold has for its test rows, joined in dataset order."""
    rows = np.concatenate([np.flatnonzero(fold.test) for fold in folds])
    return np.concatenate(per_fold)[np.argsort(rows)]


def _summarise(
    experiment: Experiment, by_seed: Sequence[Sequence[Fold]], outcomes: Mapping[Fold, Outcome]
) -> Result:
    method, dataset, samples, plan = (
        experiment.inputs.method,
        experiment.dataset,
        experiment.samples,
        experiment.plan,
    )

    def pooled(of_fold: Callable[[Fold], np.ndarray]) -> np.ndarray:
        return np.concatenate([pool(folds, list(map(of_fold, folds))) for folds in by_seed])

    tested, leak_free = plan.tested, method.protocol.fit_on == "train"
    columns = {name: cells[tested] for name, cells in dataset.columns.items()}
    scores, labels, groups = (
        pooled(lambda fold: outcomes[fold].scores),
        samples.labels[tested],
        samples.groups[tested],
    )
    predicted = scores.argmax(1).reshape(len(by_seed), -1)

    def score(rows: np.ndarray | slice) -> dict[str, Any]:
        parts = labels[rows], predicted[:, rows], groups[rows]
        return score_predictions(*parts, samples.classes, method.seed)

    def distinct(column: str) -> list[str]:
        return natsorted(set(columns[column].tolist()) - {""}) if column in columns else []

    metrics = {
        "format_version": run_folder.FORMAT_VERSION,
        "method": method.method,
        "data": dataset.name,
        "protocol": plan.protocol,
        "folds": len(plan.folds),
        "leak_free": leak_free,
        "subjects": len(distinct("subject")) or None,
        "classes": list(samples.classes),
        **score(slice(None)),
        "per_dataset": {name: score(columns["dataset"] == name) for name in distinct("dataset")},
        "per_subject": {
            name: {
                "samples": int(rows.sum()),
                "accuracy": float((labels == predicted)[:, rows].mean()),
            }
            for name in distinct("subject")
            for rows in [groups == name]
        },
        "per_fold": {
            fold.name: {
                "train": int(fold.train.sum()),
                "test": int(fold.test.sum()),
                "accuracy": float(np.mean(outcome.scores.argmax(1) == samples.labels[fold.test])),
                **{key: value.item() for key, value in outcome.details.items() if not value.ndim},
            }
            for fold, outcome in outcomes.items()
        },
        "excluded": [remark._asdict() for remark in dataset.excluded],
        "notes": [*([] if leak_free else [_NOT_LEAK_FREE]), *dataset.notes, *plan.notes],
    }
    blank = np.full(len(labels), "")
    predictions = {
        **{
            key: np.tile(columns.get(key, blank), len(by_seed))
            for key in ("id", "subject", "label")
        },
        "predicted": np.array(samples.classes)[predicted.ravel()],
        **{f"score_{name}": scores[:, index] for index, name in enumerate(samples.classes)},
        **{
            name: pooled(lambda fold: outcomes[fold].annotations[name])  # noqa: B023
            for name in outcomes[by_seed[0][0]].annotations
        },
        **(
            {"seed": pooled(lambda fold: np.full(fold.test.sum(), fold.seed))}
            if by_seed[1:]
            else {}
        ),
        **({} if leak_free else {"leak_free": np.full(len(scores), "false")}),
    }
    return Result(
        metrics,
        predictions,
        experiment.folder,
        folds=pooled(lambda fold: np.full(fold.test.sum(), fold.name)),
        seconds=sum(outcome.seconds for outcome in outcomes.values()),
    )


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
    method = load_config(config, overrides)
    return run_experiment(method, data, progress, out=Path(out).expanduser() if out else None)


def run_experiment(
    method: Method,
    data: DataLike,
    progress: Progress,
    *,
    out: Path | None = None,
    home: Path = run_folder.DEFAULT_HOME,
) -> Result:
    """Run in the folder `out`, or else in one under `home` that is named for the experiment."""
    inputs = Inputs.read(method, data)
    experiment = Experiment.set_up(inputs, out or home / inputs.folder_name, progress)
    by_seed = _with_seeds(method, experiment.plan.folds)
    folds = [fold for some in by_seed for fold in some]
    with run_folder.claim(experiment.folder, method, inputs.identity):
        if jax.process_count() > 1:
            _run_share(experiment, folds, progress)
        if cluster.is_leader():
            outcomes = _run_folds(experiment, folds, progress)  # also those of a lost process
            result = _summarise(experiment, by_seed, outcomes)
            write_result(result)
            details = [outcomes[fold].details for fold in by_seed[0]]
            write_report(result, method.panels(experiment.samples, by_seed[0], details))
        cluster.wait_for_others()
        if not cluster.is_leader():
            result = _summarise(experiment, by_seed, _run_folds(experiment, folds, no_progress))
    return result
