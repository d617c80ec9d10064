"""From each fold's outcome to a run's metrics and predictions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int
from natsort import natsorted

from jfer.evaluation.checks import Checks
from jfer.evaluation.coverage import coverage_notes, measure_coverage
from jfer.evaluation.inputs import Experiment
from jfer.evaluation.result import Result
from jfer.methods.contract import Fold
from jfer.store import run_folder
from jfer.store.run_folder import Outcome
from jfer.tasks.metrics import score_predictions


def pool(folds: Sequence[Fold], per_fold: Sequence[np.ndarray]) -> np.ndarray:
    """What each fold has for its test rows, joined in dataset order."""
    rows = np.concatenate([np.flatnonzero(fold.test) for fold in folds])
    return np.concatenate(per_fold)[np.argsort(rows)]


def _per_fold(labels: np.ndarray, outcomes: Mapping[Fold, Outcome]) -> dict[str, Any]:
    return {
        fold.name: {
            "train": int(fold.train.sum()),
            "test": int(fold.test.sum()),
            "accuracy": float(np.mean(outcome.scores.argmax(1) == labels[fold.test])),
            **{key: value.item() for key, value in outcome.details.items() if not value.ndim},
        }
        for fold, outcome in outcomes.items()
    }


def _metrics(
    experiment: Experiment,
    predicted: Int[np.ndarray, "seeds tested"],
    outcomes: Mapping[Fold, Outcome],
    checks: Checks,
    notes: Sequence[str],
) -> dict[str, Any]:
    method, dataset, samples = experiment.inputs.method, experiment.dataset, experiment.samples
    plan = experiment.plan
    labels, groups = samples.labels[plan.tested], samples.groups[plan.tested]

    def score(rows: np.ndarray | slice) -> dict[str, Any]:
        parts = labels[rows], predicted[:, rows], groups[rows]
        return score_predictions(*parts, samples.classes, method.seed)

    def rows_by(column: str) -> Iterator[tuple[str, np.ndarray]]:
        cells = dataset.columns[column][plan.tested] if column in dataset.columns else np.array([])
        return ((name, cells == name) for name in natsorted(set(cells.tolist()) - {""}))

    hits = labels == predicted
    per_subject = {
        name: {"samples": int(rows.sum()), "accuracy": float(hits[:, rows].mean())}
        for name, rows in rows_by("subject")
    }
    scores = score(slice(None))
    metrics = {
        "format_version": run_folder.FORMAT_VERSION,
        "method": method.method,
        "data": dataset.name,
        "protocol": plan.protocol,
        "folds": len(plan.folds),
        "leak_free": not checks.leak,
        "audited": checks.is_audited,
        "coverage": measure_coverage(experiment, predicted, scores),
        "subjects": len(per_subject) or None,
        "classes": list(samples.classes),
        **scores,
        "per_dataset": {name: score(rows) for name, rows in rows_by("dataset")},
        "per_subject": per_subject,
        "per_fold": _per_fold(samples.labels, outcomes),
        "excluded": [remark._asdict() for remark in dataset.excluded],
    }
    notes = [*checks.notes, *coverage_notes(metrics), *notes, *plan.notes, *dataset.notes]
    return metrics | {"notes": notes}


def summarise(
    experiment: Experiment,
    by_seed: Sequence[Sequence[Fold]],
    outcomes: Mapping[Fold, Outcome],
    checks: Checks,
    notes: Sequence[str],
) -> Result:
    """The predictions have the tested rows in dataset order, once for each seed."""

    def pooled(of_fold: Callable[[Fold], np.ndarray]) -> np.ndarray:
        return np.concatenate([pool(folds, list(map(of_fold, folds))) for folds in by_seed])

    def annotation(name: str) -> np.ndarray:
        return pooled(lambda fold: outcomes[fold].annotations[name])

    def given(column: str) -> np.ndarray:
        cells = experiment.dataset.columns.get(column, np.full(len(experiment.dataset), ""))
        return pooled(lambda fold: cells[fold.test])

    scores, classes = pooled(lambda fold: outcomes[fold].scores), experiment.samples.classes
    metrics = _metrics(
        experiment, scores.argmax(1).reshape(len(by_seed), -1), outcomes, checks, notes
    )
    predictions = {
        **{column: given(column) for column in ("id", "subject", "label")},
        "predicted": np.array(classes)[scores.argmax(1)],
        **{f"score_{name}": scores[:, index] for index, name in enumerate(classes)},
        **{name: annotation(name) for name in outcomes[by_seed[0][0]].annotations},
    }
    if len(by_seed) > 1:
        predictions["seed"] = pooled(lambda fold: np.full(fold.test.sum(), fold.seed))
    if not metrics["leak_free"]:
        predictions["leak_free"] = np.full(len(scores), "false")
    return Result(
        metrics,
        predictions,
        experiment.folder,
        folds=pooled(lambda fold: np.full(fold.test.sum(), fold.name)),
        seconds=sum(outcome.seconds for outcome in outcomes.values()),
    )
