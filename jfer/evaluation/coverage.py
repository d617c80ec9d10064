"""What a score covers, and what it would be if every unscored test sample counted as an error."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int
from natsort import natsorted

from jfer.datasets.spellings import label_key
from jfer.evaluation.result import SCORE_NAMES
from jfer.tasks.metrics import score_predictions, with_interval
lazy from jfer.evaluation.inputs import Experiment

_MOST_NAMED = 12
_BETTER_DETECTOR = "face.detector=yunet"


def _unscored(experiment: Experiment) -> tuple[np.ndarray, np.ndarray]:
    """The labels and groups of the samples that would have been tested, had they been usable."""
    lost, plan = experiment.dataset.unusable, experiment.plan
    if plan.protocol == "split":
        lost = tuple(sample for sample in lost if sample.split == plan.folds[0].name)
    spelling = {label_key(name): name for name in experiment.samples.classes}
    labels = [spelling.get(label_key(sample.label), sample.label) for sample in lost]
    return np.array(labels, str), np.array([sample.group for sample in lost], str)


def measure_coverage(
    experiment: Experiment, predicted: Int[np.ndarray, "seeds tested"], scores: Mapping[str, Any]
) -> dict[str, Any]:
    """The `coverage` of `metrics.json`, given the predictions and their `score_predictions`."""
    samples, tested = experiment.samples, experiment.plan.tested
    lost_labels, lost_groups = _unscored(experiment)
    covered = [samples.classes[index] for index in np.unique(samples.labels[tested])]
    if len(lost_labels):
        unseen = natsorted(set(lost_labels.tolist()) - set(samples.classes))
        classes = (*samples.classes, *unseen, "")  # the last stands for no answer
        no_answers = np.full((len(predicted), len(lost_labels)), len(classes) - 1)
        scores = score_predictions(
            np.append(samples.labels[tested], [classes.index(label) for label in lost_labels]),
            np.hstack([predicted, no_answers]),
            np.append(samples.groups[tested], lost_groups),
            classes,
            experiment.inputs.method.seed,
        )
    return {
        "scored": int(tested.sum()),
        "test_samples": scores["samples"],
        "share": float(tested.sum() / scores["samples"]),
        "classes": covered,
        "missing_classes": natsorted({*samples.classes, *lost_labels.tolist()} - {*covered}),
        "no_face": sum(_BETTER_DETECTOR in reason for _, reason in experiment.dataset.excluded),
        "unscored_as_errors": {key: scores[key] for key in (*SCORE_NAMES, "intervals")},
    }


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def coverage_lines(metrics: Mapping[str, Any]) -> list[str]:
    """Sentences to put above the scores of `metrics.json`."""
    coverage = metrics["coverage"]
    scored, total = coverage["scored"], coverage["test_samples"]
    covered, missing = coverage["classes"], coverage["missing_classes"]
    percent = 1000 * scored // total / 10  # rounded down, so that a part never reads as 100%
    samples = f"all {total:,}" if scored == total else f"{scored:,} of {total:,}"
    classes = f"{len(covered)} of {len(covered) + len(missing)}" if missing else len(covered)
    lines = [
        f"The scores cover {samples} test samples ({percent:g}%) and {classes} classes: "
        f"{_listed(covered)}."
    ]
    if missing:
        lines[0] += f" They cover no sample of {_listed(missing)}."
    if scored < total:
        strict = coverage["unscored_as_errors"]
        listed = (f"{SCORE_NAMES[key]} {with_interval(strict, key)}" for key in ("uf1", "uar"))
        lines.append(
            f"With the {total - scored:,} unscored counted as errors: {', '.join(listed)}, "
            f"accuracy {with_interval(strict, 'accuracy')}."
        )
        if faceless := coverage["no_face"]:
            lines.append(
                f"No face was found in {faceless:,} samples. --set {_BETTER_DETECTOR} finds more."
            )
    return lines


def brief_coverage(coverage: Mapping[str, Any]) -> str:
    """A few words for a table's row; none if the scores cover every test sample and class."""
    scored, total = coverage["scored"], coverage["test_samples"]
    covered, missing = len(coverage["classes"]), len(coverage["missing_classes"])
    parts = [f"{scored} of {total} samples"] if scored < total else []
    parts += [f"{covered} of {covered + missing} classes"] if missing else []
    return f"covers {' and '.join(parts)}" if parts else ""


def coverage_notes(metrics: Mapping[str, Any]) -> list[str]:
    """The `coverage_lines`, unless the scores cover every test sample and class."""
    return coverage_lines(metrics) if brief_coverage(metrics["coverage"]) else []
