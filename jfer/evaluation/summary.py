"""From each fold's outcome to a run's metrics and predictions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int
from natsort import natsorted

from jfer.evaluation.experiment import Experiment
from jfer.evaluation.leak_check import LeakCheck
from jfer.evaluation.result import Result
from jfer.extraction.adaptation import adaptation_notes
from jfer.methods.contract import Fold, Samples
from jfer.reports.coverage import BETTER_DETECTOR, coverage_notes
from jfer.store import run_folder
from jfer.store.run_folder import Outcome
from jfer.tasks.bootstrap import Predictions, defined, score_predictions
from jfer.tasks.task import Task
from jfer.types import Array


def measure_coverage(
    experiment: Experiment, predictions: Predictions, scores: Mapping[str, Any]
) -> dict[str, Any]:
    """What the `scores` cover, and what they are with each unscored sample as an error."""
    task, dataset, plan = predictions.task, experiment.dataset, experiment.plan
    unscored = [
        sample
        for sample in dataset.unusable
        if plan.protocol != "split" or sample.split == plan.folds[0].name
    ]
    names = set(task.names)
    if unscored:
        with_errors = Predictions(
            *task.with_errors(predictions.targets, predictions.by_seed, unscored),
            groups=np.append(predictions.groups, [sample.group for sample in unscored]),
        )
        scores = score_predictions(with_errors, experiment.method.seed)
        names.update(with_errors.task.covered_names(with_errors.targets))
    scored, covered = len(predictions.targets), task.covered_names(predictions.targets)
    keys = [metric.key for metric in task.metrics]
    return {
        "scored": scored,
        "test_samples": scores["samples"],
        "share": scored / scores["samples"],
        task.names_key: covered,
        f"missing_{task.names_key}": natsorted(names - set(covered)),
        "no_face": sum(BETTER_DETECTOR in reason for _, reason in dataset.excluded),
        "unscored_as_errors": {key: scores[key] for key in (*keys, "intervals")},
    }


def _plain_score(task: Task, targets: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
    """The task's plain metric under its key, as the mean over seeds if there are several."""
    key = task.plain.key
    return {key: defined(task.scores(targets, predicted)[key].mean())}


def _scalar(detail: Array) -> Any:
    """As JSON holds it. An inner score is undefined where the training targets do not vary."""
    return defined(detail) if detail.dtype.kind == "f" else detail.item()


def _per_fold(samples: Samples, outcomes: Mapping[Fold, Outcome]) -> dict[str, Any]:
    task = samples.task
    return {
        fold.name: {
            "train": int(fold.train.sum()),
            "test": int(fold.test.sum()),
            **_plain_score(task, samples.labels[fold.test], task.decode(outcome.scores)),
            **{key: _scalar(value) for key, value in outcome.details.items() if not value.ndim},
        }
        for fold, outcome in outcomes.items()
    }


def _tested_rows_by(experiment: Experiment, column: str) -> dict[str, Int[np.ndarray, " n"]]:
    """For each value of a column, its places among the test samples."""
    if column not in experiment.dataset.columns:
        return {}
    places: dict[str, list[int]] = {}
    for place, cell in enumerate(
        experiment.dataset.columns[column][experiment.plan.tested].tolist()
    ):
        places.setdefault(cell, []).append(place)
    return {name: np.array(places[name]) for name in natsorted(places) if name}


def _metrics(
    experiment: Experiment,
    predictions: Predictions,
    outcomes: Mapping[Fold, Outcome],
    check: LeakCheck,
    notes: Sequence[str],
) -> dict[str, Any]:
    method, dataset, plan = experiment.method, experiment.dataset, experiment.plan
    task, targets, by_seed, _ = predictions
    scores = score_predictions(predictions, method.seed)
    coverage = measure_coverage(experiment, predictions, scores)
    per_subject = {
        name: {"samples": len(rows), **_plain_score(task, targets[rows], by_seed[:, rows])}
        for name, rows in _tested_rows_by(experiment, "subject").items()
    }
    per_dataset = {
        name: score_predictions(predictions.of_rows(rows), method.seed)
        for name, rows in _tested_rows_by(experiment, "dataset").items()
    }
    is_adapted = method.protocol.adapt != "none"
    adaptation = adaptation_notes(dataset) if is_adapted else []
    first_notes = [*check.notes, *adaptation, *coverage_notes(coverage, type(task))]
    return {
        "format_version": run_folder.FORMAT_VERSION,
        "method": method.method,
        "data": dataset.name,
        "protocol": plan.protocol,
        "folds": len(plan.folds),
        "leak_free": check.is_leak_free,
        "adapted": is_adapted,
        "audited": check.is_audited,
        "coverage": coverage,
        "subjects": len(per_subject) or None,
        task.names_key: list(task.names),
        **scores,
        "per_dataset": per_dataset,
        "per_subject": per_subject,
        "per_fold": _per_fold(experiment.samples, outcomes),
        "excluded": [remark._asdict() for remark in dataset.excluded],
        "notes": [*first_notes, *notes, *plan.notes, *dataset.notes],
    }


def summarise(
    experiment: Experiment, outcomes: Mapping[Fold, Outcome], check: LeakCheck, notes: Sequence[str]
) -> Result:
    """The result of all folds. Its predictions have the tested rows once for each seed."""
    dataset, folds, task = experiment.dataset, experiment.folds, experiment.samples.task
    rows = experiment.pool([np.flatnonzero(fold.test) for fold in folds])
    outputs = experiment.pool([outcomes[fold].scores for fold in folds])
    pooled = experiment.predictions(outputs)
    columns = {
        "id": dataset.ids[rows],
        "subject": dataset.columns.get("subject", np.full(len(dataset), ""))[rows],
        **task.target_columns(experiment.samples.labels[rows]),
        **task.prediction_columns(np.concatenate(pooled.by_seed)),
        **task.output_columns(outputs),
    }
    for name in outcomes[folds[0]].annotations:
        columns[name] = experiment.pool([outcomes[fold].annotations[name] for fold in folds])
    if experiment.method.seeds > 1:
        columns["seed"] = experiment.pool([np.full(fold.test.sum(), fold.seed) for fold in folds])
    if not check.is_leak_free:
        columns["leak_free"] = np.full(len(rows), "false" if check.leak else "unknown")
    if experiment.method.protocol.adapt != "none":
        columns["adapted"] = np.full(len(rows), "true")
    return Result(
        _metrics(experiment, pooled, outcomes, check, notes),
        columns,
        experiment.folder,
        folds=experiment.pool([np.full(fold.test.sum(), fold.name) for fold in folds]),
        seconds=sum(outcome.seconds for outcome in outcomes.values()),
        outputs=outputs,
        pooled=pooled,
    )
