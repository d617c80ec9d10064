"""The experiment runner: dataset, features, folds, predictions, metrics, report."""

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from natsort import natsorted

from jfer.data.dataset import Dataset
from jfer.data.loading import DataLike, load_dataset
from jfer.errors import JferError
from jfer.evaluation import run_folder
from jfer.evaluation.metrics import score_predictions
from jfer.evaluation.protocols import Plan, plan_folds
from jfer.evaluation.report import write_report
from jfer.evaluation.result import Result, write_result
from jfer.evaluation.run_folder import Outcome
from jfer.methods.contract import Fold, Method, Samples, Workspace, known_columns
from jfer.methods.extraction import Pipeline, extract_features, sample_digests
from jfer.methods.presets import ConfigLike, load_config
from jfer.runtime import configure
from jfer.types import Progress, no_progress

_NOT_LEAK_FREE = (
    "NOT LEAK-FREE: protocol.fit_on is 'all', so features were learned or selected on the test "
    "samples too. The scores do not estimate performance on new people."
)


def as_samples(dataset: Dataset, features: Any) -> Samples:
    classes = tuple(natsorted(set(dataset.labels.tolist())))
    labels = np.array([classes.index(label) for label in dataset.labels.tolist()])
    return Samples(features, labels, classes, dataset.ids, dataset.groups, dataset.columns)


def _run_folds(
    method: Method, samples: Samples, folds: Sequence[Fold], folder: Path, progress: Progress
) -> list[Outcome]:
    """Each fold's outcome: read from the folder where it is finished, else fitted and stored."""
    paths = {fold: run_folder.outcome_path(folder, fold, samples.ids) for fold in folds}
    outcomes = {fold: found for fold in folds if (found := run_folder.load_outcome(paths[fold]))}
    if pending := [fold for fold in folds if fold not in outcomes]:
        started = time.monotonic()
        states = method.fit(samples, pending, Workspace(folder / "checkpoints", progress))
        progress("Scoring folds", len(outcomes), len(folds))
        for fold, state in zip(pending, states, strict=True):
            test_features = samples.features[fold.test]
            scores = method.score(state, test_features, known_columns(samples.columns, fold.test))
            if not np.isfinite(scores).all():
                raise JferError(f"The method gave NaN or infinite scores in fold '{fold.name}'.")
            details = {k: np.asarray(v) for k, v in method.details(state, test_features).items()}
            annotations = method.annotate(state, test_features)
            finished = time.monotonic()
            outcomes[fold], started = (
                Outcome(scores, details, annotations, finished - started),
                finished,
            )
            run_folder.save_outcome(paths[fold], outcomes[fold])
            progress("Scoring folds", len(outcomes), len(folds))
    return [outcomes[fold] for fold in folds]


def pool(folds: Sequence[Fold], per_fold: Sequence[np.ndarray]) -> np.ndarray:
    """What each fold has for its test rows, joined in dataset order."""
    rows = np.concatenate([np.flatnonzero(fold.test) for fold in folds])
    return np.concatenate(per_fold)[np.argsort(rows)]


def _summarise(
    method: Method, dataset: Dataset, samples: Samples, plan: Plan, outcomes: Sequence[Outcome]
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The metrics and the predictions."""
    tested = np.any([fold.test for fold in plan.folds], axis=0)
    columns = {name: cells[tested] for name, cells in dataset.columns.items()}
    scores = pool(plan.folds, [outcome.scores for outcome in outcomes])
    labels, predicted, groups = samples.labels[tested], scores.argmax(1), samples.groups[tested]
    leak_free = method.protocol.fit_on == "train"

    def score(rows: np.ndarray | slice) -> dict[str, Any]:
        parts = labels[rows], predicted[rows], groups[rows]
        return score_predictions(*parts, samples.classes, method.seed)

    def distinct(column: str) -> list[str]:
        return natsorted(set(columns[column].tolist()) - {""}) if column in columns else []

    correct = labels == predicted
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
            name: {"samples": int(rows.sum()), "accuracy": float(correct[rows].mean())}
            for name in distinct("subject")
            for rows in [groups == name]
        },
        "per_fold": {
            fold.name: {
                "train": int(fold.train.sum()),
                "test": int(fold.test.sum()),
                "accuracy": float(correct[fold.test[tested]].mean()),
                **{key: value.item() for key, value in outcome.details.items() if not value.ndim},
            }
            for fold, outcome in zip(plan.folds, outcomes, strict=True)
        },
        "excluded": [remark._asdict() for remark in dataset.excluded],
        "notes": [*([] if leak_free else [_NOT_LEAK_FREE]), *dataset.notes, *plan.notes],
    }
    predictions = {
        "id": columns["id"],
        "subject": columns.get("subject", np.full(len(labels), "")),
        "label": columns["label"],
        "predicted": np.array(samples.classes)[predicted],
        **{f"score_{name}": scores[:, index] for index, name in enumerate(samples.classes)},
        **{
            name: pool(plan.folds, [outcome.annotations[name] for outcome in outcomes])
            for name in outcomes[0].annotations
        },
        **({} if leak_free else {"leak_free": np.full(len(labels), "false")}),
    }
    return metrics, predictions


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
    configure()
    dataset = method.prepare(load_dataset(data, method.data))
    digests = sample_digests(dataset)
    plan_folds(dataset, method.protocol, method.seed, digests)  # to refuse before any long work
    pipeline = Pipeline.of(method, dataset)
    identity = run_folder.describe_data(pipeline, dataset, digests)
    folder = out or home / run_folder.folder_name(method, dataset, identity)
    run_folder.check(folder, method, identity)

    dataset, features = extract_features(method, dataset, digests, progress, pipeline=pipeline)
    try:
        plan = plan_folds(dataset, method.protocol, method.seed, digests)
    except JferError as error:
        name, reason = dataset.excluded[-1]
        count = len(dataset.excluded)
        raise JferError(
            f"{error} {count} samples were left out, such as {name}: {reason}."
        ) from None
    samples = as_samples(dataset, features)

    with run_folder.claim(folder, method, identity):
        outcomes = _run_folds(method, samples, plan.folds, folder, progress)
        result = Result(
            *_summarise(method, dataset, samples, plan, outcomes),
            folder=folder,
            folds=pool(plan.folds, [np.full(fold.test.sum(), fold.name) for fold in plan.folds]),
            seconds=sum(outcome.seconds for outcome in outcomes),
        )
        write_result(result)
        details = [outcome.details for outcome in outcomes]
        write_report(result, method.panels(samples, plan.folds, details))
    return result
