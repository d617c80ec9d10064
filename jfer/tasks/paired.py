"""Whether two sets of predictions on the same samples differ by more than chance."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jfer.errors import JferError
from jfer.tasks.bootstrap import Predictions, interval, resample, total, weighted_totals
from jfer.tasks.task import Metric, Statistics, Task

_RANDOM_SWAPS = 10_000
_MOST_GROUPS_FOR_ALL_SWAPS = 13
_ROUNDING = 1e-12


class Difference(NamedTuple):
    """The result of a paired test.

    Attributes:
        value: the second's score less the first's.
        interval: its 95% interval; None if there is only one subject.
        p: the two-sided p value.
    """

    value: float
    interval: list[float] | None
    p: float


def metric_to_test(task: type[Task], key: str | None) -> Metric:
    """The pooled metric with that key; by default, the task's headline."""
    by_key = {metric.key: metric for metric in task.pooled_metrics()}
    if key is not None and key not in by_key:
        raise JferError(f"There is no score '{key}'. The scores are: {', '.join(by_key)}.")
    return by_key[key or task.headline.key]


def _swapped_totals(changes: Sequence[Statistics]) -> Float[np.ndarray, "swaps seeds S"]:
    """The sums of the groups' changes over subsets of groups: all subsets, or else random ones."""
    groups = changes[0].shape[0]
    if groups <= _MOST_GROUPS_FOR_ALL_SWAPS:
        subsets = np.array(list(itertools.product((0, 1), repeat=groups)))
        return weighted_totals(changes, lambda batch: subsets[batch], len(subsets))
    generator = np.random.default_rng(0)

    def random_subsets(batch: range) -> np.ndarray:
        return generator.integers(2, size=(len(batch), groups))

    return weighted_totals(changes, random_subsets, _RANDOM_SWAPS)


def paired_difference(first: Predictions, second: Predictions, metric: Metric) -> Difference:
    """The second's score less the first's, each as its mean over seeds.

    The interval is from a bootstrap over groups. p is two-sided: the share of the ways to swap
    groups' predictions between the two that give a difference at least as large.
    """
    # Seeds are repeated until both sides have as many, which changes neither mean.
    seeds = math.lcm(len(first.by_seed), len(second.by_seed))
    before = first.statistics() * (seeds // len(first.by_seed))
    after = second.statistics() * (seeds // len(second.by_seed))

    def difference(totals_before: np.ndarray, totals_after: np.ndarray) -> np.ndarray:
        old = first.task.scores_from(totals_before)[metric.key]
        new = first.task.scores_from(totals_after)[metric.key]
        return (new - old).mean(axis=-1)

    value = float(difference(total(before), total(after)))
    spread = difference(resample(before, seed=0), resample(after, seed=0))
    moved = _swapped_totals([new - old for old, new in zip(before, after, strict=True)])
    swapped = difference(total(before) + moved, total(after) - moved)
    as_large = np.count_nonzero(~(abs(swapped) < abs(value) - _ROUNDING))  # NaN is no evidence
    if before[0].shape[0] <= _MOST_GROUPS_FOR_ALL_SWAPS:
        p = as_large / len(swapped)
    else:  # the observed difference counts as one more draw, so that p is never zero
        p = (as_large + 1) / (len(swapped) + 1)
    return Difference(value, interval(spread), float(p))


def holm(p: Sequence[float]) -> list[float]:
    """p values adjusted for there being several.

    >>> holm([0.04, 0.01, 0.03])
    [0.06, 0.03, 0.06]
    """
    order = np.argsort(p)
    adjusted = np.maximum.accumulate(np.sort(p) * np.arange(len(p), 0, -1)).clip(max=1)
    return adjusted[np.argsort(order)].tolist()


def tests_against_first(predictions: Sequence[Predictions], metric: Metric) -> list[dict[str, Any]]:
    """For all but the first, the `difference`, its `difference_interval` and Holm's `p`."""
    tests = [paired_difference(predictions[0], other, metric) for other in predictions[1:]]
    return [
        {"difference": test.value, "difference_interval": test.interval, "p": p}
        for test, p in zip(tests, holm([test.p for test in tests]), strict=True)
    ]
