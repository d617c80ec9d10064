"""Scores of pooled predictions, with intervals from a bootstrap over subjects."""

from typing import Any

import numpy as np
from jaxtyping import Int
from scipy import sparse

from jfer.scores import class_scores, confusion_matrix, overall_scores

_RESAMPLES = 2000


def _resampled_confusions(
    cells: Int[np.ndarray, " N"], group_of: Int[np.ndarray, " N"], classes: int, seed: int
) -> np.ndarray:
    """Confusion matrices of groups drawn with replacement; `cells` index a flat matrix."""
    count = group_of.max() + 1
    by_group = sparse.csr_array((np.ones(len(cells)), (cells, group_of)), (classes**2, count))
    generator = np.random.default_rng(seed)
    draws = (generator.integers(count, size=count) for _ in range(_RESAMPLES))
    flat = [by_group @ np.bincount(draw, minlength=count) for draw in draws]
    return np.reshape(flat, (_RESAMPLES, classes, classes))


def _number(value: Any) -> float | None:
    return None if np.isnan(value) else float(value)


def score_predictions(
    labels: Int[np.ndarray, " N"],
    predicted: Int[np.ndarray, " N"],
    groups: np.ndarray,
    classes: tuple[str, ...],
    seed: int,
) -> dict[str, Any]:
    """Everything that `metrics.json` says of one set of predictions. Undefined values are None."""
    group_of = np.unique(groups, return_inverse=True)[1]
    confusion = confusion_matrix(labels, predicted, len(classes))
    resampled = _resampled_confusions(
        labels * len(classes) + predicted, group_of, len(classes), seed
    )
    group_accuracy = np.bincount(group_of, labels == predicted) / np.bincount(group_of)
    generator = np.random.default_rng(seed)
    resampled_means = [
        generator.choice(group_accuracy, len(group_accuracy)).mean() for _ in range(_RESAMPLES)
    ]

    def interval(values: np.ndarray) -> list[float] | None:
        defined = values[~np.isnan(values)]
        if len(group_accuracy) < 2 or not len(defined):  # one subject shows no spread
            return None
        return np.percentile(defined, [2.5, 97.5]).tolist()

    majority = np.full_like(labels, confusion.sum(1).argmax())
    baseline: dict[str, Any] = overall_scores(confusion_matrix(labels, majority, len(classes)))
    baseline["mean_subject_accuracy"] = np.mean(
        np.bincount(group_of, labels == majority) / np.bincount(group_of)
    )
    scores = {**overall_scores(confusion), "mean_subject_accuracy": group_accuracy.mean()}
    spread = {**overall_scores(resampled), "mean_subject_accuracy": np.array(resampled_means)}
    by_class, class_spread = class_scores(confusion), class_scores(resampled)
    return {
        **{name: float(value) for name, value in scores.items()},
        "samples": len(labels),
        "intervals": {name: interval(values) for name, values in spread.items()},
        "majority": {name: float(value) for name, value in baseline.items()},
        "per_class": {
            name: {
                "samples": int(confusion[index].sum()),
                **{key: _number(values[index]) for key, values in by_class.items()},
                "intervals": {
                    key: interval(values[:, index]) for key, values in class_spread.items()
                },
            }
            for index, name in enumerate(classes)
        },
        "confusion": confusion.tolist(),
    }
