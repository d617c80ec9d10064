"""The bootstrap and the paired test on plain arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jfer.errors import JferError
from jfer.tasks.bootstrap import Predictions, score_predictions
from jfer.tasks.paired import Difference, metric_to_test, paired_difference
from jfer.tasks.registry import DEFAULT_TASK, task_named


def _groups(subjects: ArrayLike | None, count: int) -> np.ndarray:
    if subjects is None:
        return np.arange(count)
    given = np.asarray(subjects)
    if given.shape != (count,):
        raise JferError(
            f"There are {count} labels, and subjects of shape {given.shape}. "
            "Give one for each sample."
        )
    if any(subject is None or subject != subject for subject in given.tolist()):  # or NaN
        raise JferError("A subject is missing. Give one for each sample.")
    return given.astype(str) if given.dtype.kind == "O" else given


def _predictions(
    task_name: str, labels: ArrayLike, predictions: Sequence[ArrayLike], subjects: ArrayLike | None
) -> list[Predictions]:
    task, targets, predicted = task_named(task_name).from_arrays(labels, predictions)
    groups = _groups(subjects, len(targets))
    return [Predictions(task, targets, by_seed, groups) for by_seed in predicted]


def bootstrap_scores(
    labels: ArrayLike,
    predicted: ArrayLike,
    subjects: ArrayLike | None,
    *,
    seed: int = 0,
    task: str = DEFAULT_TASK.name,
) -> dict[str, Any]:
    """Score pooled predictions, with 95% intervals from 2,000 resamples of the subjects.

    One person's samples are alike, so a bootstrap over samples would give too narrow intervals.

    Args:
        labels: the true class of each of N samples, as text or integers. For units and values, an
            array (N, C), in which NaN masks an entry.
        predicted: the predictions in the same form, as (N,) or as (seeds, N). The scores of several
            seeds are averaged.
        subjects: each sample's subject. With None, each sample is resampled on its own.
        seed: decides the resamples.
        task: as the config key.

    Returns:
        The scores under the keys of `metrics.json`, with their `intervals`, those of the trivial
        answer, and the task's breakdown. One subject gives None for each interval.

    Example:
        >>> labels, predicted = [0, 1, 0, 1, 0, 1], [0, 1, 0, 1, 1, 0]
        >>> scores = bootstrap_scores(labels, predicted, ["ann", "ann", "bo", "bo", "cy", "cy"])
        >>> round(scores["uf1"], 2), scores["intervals"]["uf1"], scores["majority"]["accuracy"]
        (0.67, [0.0, 1.0], 0.5)
    """
    (predictions,) = _predictions(task, labels, [predicted], subjects)
    return score_predictions(predictions, seed)


def paired_test(
    labels: ArrayLike,
    first: ArrayLike,
    second: ArrayLike,
    subjects: ArrayLike | None,
    *,
    score: str | None = None,
    task: str = DEFAULT_TASK.name,
) -> Difference:
    """Test whether two methods' predictions for the same samples differ by more than chance.

    It is a permutation test that swaps whole subjects' predictions between the two: in all ways
    for up to 13 subjects, and else in 10,000 random ones.

    Args:
        labels: the true class of each of N samples, as text or integers. For units and values, an
            array (N, C), in which NaN masks an entry.
        first: one method's predictions, as (N,) or as (seeds, N).
        second: the other's.
        subjects: each sample's subject. With None, each sample is swapped on its own.
        score: the key of the score to test; by default the task's main one.
        task: as the config key.

    Returns:
        The `value` of the second's score less the first's, its 95% `interval`, and a two-sided `p`.

    Example:
        >>> labels, subjects = np.arange(12) % 2, np.arange(12) // 2
        >>> paired_test(labels, np.zeros(12, int), labels, subjects, score="accuracy")
        Difference(value=0.5, interval=[0.5, 0.5], p=0.03125)
    """
    metric = metric_to_test(task_named(task), score)
    before, after = _predictions(task, labels, [first, second], subjects)
    return paired_difference(before, after, metric)
