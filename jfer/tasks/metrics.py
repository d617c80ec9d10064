"""Scores of pooled predictions, with intervals from a bootstrap over subjects."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from jfer.tasks.scores import class_scores, confusion_matrix, overall_scores

_RESAMPLES = 2000


def group_confusions(
    labels: Int[np.ndarray, " N"],
    predicted: Int[np.ndarray, "seeds N"],
    group_of: Int[np.ndarray, " N"],
    classes: int,
) -> sparse.csr_array:
    """A column per group, with each seed's confusion matrix laid flat in it."""
    cells = (np.arange(len(predicted))[:, None] * classes + labels) * classes + predicted
    places = cells.ravel(), np.tile(group_of, len(predicted))
    shape = len(predicted) * classes**2, group_of.max() + 1
    return sparse.csr_array((np.ones(cells.size), places), shape)


def resample(
    by_group: sparse.csr_array, classes: int, seed: int
) -> Float[np.ndarray, "draws seeds C C"]:
    """Confusion matrices of groups drawn with replacement. The draws depend on the seed alone."""
    count, generator = by_group.shape[1], np.random.default_rng(seed)
    draws = (generator.integers(count, size=count) for _ in range(_RESAMPLES))
    flat = [by_group @ np.bincount(draw, minlength=count) for draw in draws]
    return np.reshape(flat, (_RESAMPLES, -1, classes, classes))


def _over_seeds(scores: Mapping[str, np.ndarray], axis: int) -> dict[str, np.ndarray]:
    return {name: values.mean(axis) for name, values in scores.items()}


def ends(scores: Mapping[str, Any], key: str) -> tuple[float, float, float]:
    """One of `score_predictions`'s scores, and the ends of its interval."""
    low, high = scores["intervals"][key] or (np.nan, np.nan)
    return scores[key], low, high


def score_columns(rows: Sequence[Mapping[str, Any]], keys: Sequence[str]) -> dict[str, list[Any]]:
    """The `ends` of those scores in several rows, as columns."""
    return {
        key + suffix: [ends(row, key)[index] for row in rows]
        for key in keys
        for index, suffix in enumerate(("", "_low", "_high"))
    }


def with_interval(scores: Mapping[str, Any], key: str) -> str:
    """The same as text: `0.740 (0.67–0.80)`."""
    interval = "–".join(f"{end:.2f}" for end in scores["intervals"][key] or ())
    return f"{scores[key]:.3f} ({interval})" if interval else f"{scores[key]:.3f}"


def _number(value: Any) -> float | None:
    return None if np.isnan(value) else float(value)


def score_predictions(
    labels: Int[np.ndarray, " N"],
    predicted: Int[np.ndarray, " seeds*N"],
    groups: np.ndarray,
    classes: tuple[str, ...],
    seed: int,
) -> dict[str, Any]:
    """Everything that `metrics.json` says of a set of predictions. Undefined values are None.

    Several seeds' predictions follow one another. Scores are then means, and counts are sums.
    """
    group_of = np.unique(groups, return_inverse=True)[1]
    predicted = predicted.reshape(-1, len(labels))
    by_seed = np.stack([confusion_matrix(labels, one, len(classes)) for one in predicted])
    confusion = by_seed.sum(0)
    by_group = group_confusions(labels, predicted, group_of, len(classes))
    resampled = resample(by_group, len(classes), seed)
    group_accuracy = np.bincount(group_of, (labels == predicted).mean(0)) / np.bincount(group_of)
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
    seeds = overall_scores(by_seed)
    scores = {**_over_seeds(seeds, 0), "mean_subject_accuracy": group_accuracy.mean()}
    spread = {
        **_over_seeds(overall_scores(resampled), 1),
        "mean_subject_accuracy": np.array(resampled_means),
    }
    by_class, class_spread = class_scores(confusion), class_scores(resampled.sum(1))
    per_seed = {
        name: {"each": each.tolist(), "deviation": float(each.std(ddof=1))}
        for name, each in seeds.items()
        if len(each) > 1
    }
    return {
        **{name: float(value) for name, value in scores.items()},
        "samples": len(labels),
        "intervals": {name: interval(values) for name, values in spread.items()},
        "majority": {name: float(value) for name, value in baseline.items()},
        "per_class": {
            name: {
                "samples": int(by_seed[0, index].sum()),
                **{key: _number(values[index]) for key, values in by_class.items()},
                "intervals": {
                    key: interval(values[:, index]) for key, values in class_spread.items()
                },
            }
            for index, name in enumerate(classes)
        },
        "confusion": confusion.tolist(),
        **({"per_seed": per_seed} if per_seed else {}),
    }
