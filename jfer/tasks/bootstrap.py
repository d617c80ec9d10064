"""The scores of any task's pooled predictions, with intervals from a bootstrap over subjects."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jfer.tasks.task import Statistics, Task

_RESAMPLES = 2000
_WEIGHTS_AT_ONCE = 2**20


class Predictions(NamedTuple):
    """The predictions of all folds for the test samples, with all that it takes to score them.

    Attributes:
        task: what kind of targets these are.
        targets: a row for each sample.
        by_seed: the predictions, with a leading axis for the seeds.
        groups: each sample's subject, or its id if it has none.
    """

    task: Task
    targets: np.ndarray
    by_seed: np.ndarray
    groups: np.ndarray

    def of_rows(self, rows: Bool[np.ndarray, " N"] | Int[np.ndarray, " n"]) -> Predictions:
        """The same for some of the samples."""
        return Predictions(self.task, self.targets[rows], self.by_seed[:, rows], self.groups[rows])

    def statistics(self) -> list[Statistics]:
        """The task's statistics of each group, for each seed."""
        group_of = np.unique(self.groups, return_inverse=True)[1]
        return [self.task.statistics(self.targets, one, group_of) for one in self.by_seed]


def total(statistics: Sequence[Statistics]) -> Float[np.ndarray, "seeds S"]:
    """Each seed's statistics, summed over the groups."""
    return np.stack([one.sum(axis=0) for one in statistics])


def weighted_totals(
    statistics: Sequence[Statistics],
    weights_of: Callable[[range], Int[np.ndarray, "some groups"]],
    draws: int,
) -> Float[np.ndarray, "draws seeds S"]:
    """Sums over the groups under many sets of weights, which are asked for a batch at a time."""
    by_column = [one.T for one in statistics]
    groups, size = statistics[0].shape
    totals = np.empty((draws, len(statistics), size))
    batch_size = max(1, _WEIGHTS_AT_ONCE // max(groups, size))
    for start in range(0, draws, batch_size):
        batch = range(start, min(start + batch_size, draws))
        weights = weights_of(batch).T.astype(float, order="C")
        for seed, columns in enumerate(by_column):
            totals[batch.start : batch.stop, seed] = (columns @ weights).T
    return totals


def resample(statistics: Sequence[Statistics], seed: int) -> Float[np.ndarray, "draws seeds S"]:
    """The totals of groups drawn with replacement. The draws depend on the seed alone.

    One group shows no spread, so it gives no draws.
    """
    groups = statistics[0].shape[0]
    generator = np.random.default_rng(seed)

    def times_drawn(batch: range) -> np.ndarray:
        drawn = generator.integers(groups, size=(len(batch), groups))
        return np.stack([np.bincount(one, minlength=groups) for one in drawn])

    return weighted_totals(statistics, times_drawn, _RESAMPLES if groups > 1 else 0)


def interval(draws: Float[np.ndarray, " draws"]) -> list[float] | None:
    """The central 95% of the draws in which a score is defined; None if there are none."""
    known = draws[~np.isnan(draws)]
    return np.percentile(known, [2.5, 97.5]).tolist() if len(known) else None


def defined(score: Any) -> float | None:
    """A score as JSON holds it."""
    return None if np.isnan(score) else float(score)


def _per_seed(task: Task, scores: dict[str, np.ndarray]) -> dict[str, Any]:
    return {
        metric.key: {
            "each": [defined(score) for score in scores[metric.key]],
            "deviation": defined(scores[metric.key].std(ddof=1)),
        }
        for metric in task.pooled_metrics()
    }


def score_predictions(predictions: Predictions, seed: int) -> dict[str, Any]:
    """Everything that `metrics.json` says of a set of predictions. Undefined values are None.

    With several seeds, scores are means and counts are sums. `seed` is the bootstrap's.
    """
    task, targets = predictions.task, predictions.targets
    statistics = predictions.statistics()
    totals, resampled = total(statistics), resample(statistics, seed)
    scores, spread = task.scores_from(totals), task.scores_from(resampled)
    trivial = predictions._replace(by_seed=task.trivial_answer(targets)[None])
    trivial_totals = total(trivial.statistics())[0]
    trivial_scores = task.scores_from(trivial_totals)
    keys = [metric.key for metric in task.metrics]
    result = {
        **{key: defined(scores[key].mean()) for key in keys},
        "samples": len(targets),
        "intervals": {key: interval(spread[key].mean(axis=1)) for key in keys},
        task.trivial_key: {key: defined(trivial_scores[key]) for key in keys},
        **task.breakdown(totals, resampled, trivial_totals),
    }
    if len(statistics) > 1:
        result["per_seed"] = _per_seed(task, scores)
    return result
