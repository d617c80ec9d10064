"""Whether two sets of predictions on the same samples differ by more than chance."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jfer.tasks.metrics import group_confusions, resample
from jfer.tasks.scores import overall_scores

_SWAPS = 10_000
_MOST_GROUPS_FOR_ALL_SWAPS = 13


class Difference(NamedTuple):
    value: float
    interval: list[float] | None
    p: float


def paired_difference(
    labels: Int[np.ndarray, " N"],
    first: Int[np.ndarray, "seeds N"],
    second: Int[np.ndarray, "other_seeds N"],
    groups: np.ndarray,
    classes: int,
    score: str,
) -> Difference:
    """The second's score less the first's, each as its mean over seeds.

    The interval is from a bootstrap over groups. p is two-sided: the share of the ways to swap
    groups' predictions between the two that give a difference at least as large.
    """
    group_of, seeds = np.unique(groups, return_inverse=True)[1], math.lcm(len(first), len(second))
    before, after = (
        group_confusions(labels, np.resize(one, (seeds, len(labels))), group_of, classes)
        for one in (first, second)
    )

    def gap(before: np.ndarray, after: np.ndarray) -> np.ndarray:
        shape = -1, seeds, classes, classes
        low, high = (overall_scores(np.reshape(one, shape))[score] for one in (before, after))
        return (high - low).mean(1)

    count, generator, change = before.shape[1], np.random.default_rng(0), after - before
    if exact := count <= _MOST_GROUPS_FOR_ALL_SWAPS:
        moved = np.array(
            [change @ np.array(swap) for swap in itertools.product((0, 1), repeat=count)]
        )
    else:
        moved = np.array([change @ generator.integers(2, size=count) for _ in range(_SWAPS)])
    (value,) = gap(before.sum(1), after.sum(1))
    as_large = np.sum(abs(gap(before.sum(1) + moved, after.sum(1) - moved)) >= abs(value) - 1e-12)
    spread = gap(resample(before, classes, 0), resample(after, classes, 0))
    return Difference(
        float(value),
        np.percentile(spread, [2.5, 97.5]).tolist() if count > 1 else None,
        float((as_large + (not exact)) / (len(moved) + (not exact))),
    )


def holm(p: Sequence[float]) -> list[float]:
    """p values adjusted for there being several.

    >>> holm([0.04, 0.01, 0.03])
    [0.06, 0.03, 0.06]
    """
    order = np.argsort(p)
    adjusted = np.maximum.accumulate(np.sort(p) * np.arange(len(p), 0, -1)).clip(max=1)
    return adjusted[np.argsort(order)].tolist()
