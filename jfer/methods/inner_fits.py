"""Thresholds for models that have no held-out outputs of their own, from fits on inner splits."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from jaxtyping import Float
from pydantic import AfterValidator, Field

from jfer.methods.contract import Fold, Samples
from jfer.types import Array, Tree

type Estimate = Callable[[Tree, Any], Float[np.ndarray, "n C"]]
"""From a state and some samples' features to their estimates."""


def _not_one(count: int) -> int:
    if count == 1:
        raise ValueError("it must be 0, for fixed thresholds, or at least 2")
    return count


type ThresholdFolds = Annotated[int, Field(ge=0, le=20), AfterValidator(_not_one)]
"""The number of inner folds that choose thresholds."""


class Thresholded(NamedTuple):
    """A fitted state, with the thresholds that turn its estimates into outputs."""

    state: Tree
    thresholds: Float[Array, " C"] | None


def split_thresholds(state: Tree) -> tuple[Tree, Float[Array, " C"] | None]:
    """The fitted state, and its thresholds if it is `Thresholded`."""
    return (state.state, state.thresholds) if isinstance(state, Thresholded) else (state, None)


def inner_folds(samples: Samples, fold: Fold, count: int) -> list[Fold]:
    """Up to `count` subject-wise folds of a fold's training rows; none for a count of zero."""
    if not count:
        return []
    rows, part_of = samples.rows(fold.train), np.full(len(fold.train), -1)
    part_of[rows] = samples.inner_parts(rows, count, fold.seed)
    folds = []
    for part in np.unique(part_of[rows]):
        test = part_of == part
        train = fold.train & ~test
        if not samples.task.training_problem(samples.labels[train]):
            name = f"{fold.name}, inner {part + 1}"
            folds.append(Fold(name, train, test, fold.learn & ~test, fold.seed))
    return folds


def held_out_estimates(
    samples: Samples, folds: Sequence[Fold], states: Iterable[Tree], estimate: Estimate
) -> Float[np.ndarray, "N C"]:
    """Each row's estimates from the fold that tests it, and NaN if none does."""
    estimates = np.full((len(samples.labels), len(samples.classes)), np.nan)
    for fold, state in zip(folds, states, strict=True):
        rows = samples.rows(fold.test)
        estimates[rows] = estimate(state, samples.features[rows])
    return estimates


def fit_with_thresholds(
    fit: Callable[[Sequence[Fold]], Iterator[Tree]],
    estimate: Estimate,
    samples: Samples,
    folds: Sequence[Fold],
    count: int,
    *,
    balance: bool = False,
) -> Iterator[Tree]:
    """Each fold's state, which is `Thresholded` if the task has thresholds.

    Args:
        fit: gives a state for each of some folds. It is called once, with the inner folds too.
        estimate: gives a state's estimates for some features.
        samples: all rows.
        folds: the folds to fit.
        count: the inner folds that choose each fold's thresholds. With 0, they are fixed.
        balance: whether fixed thresholds should treat rare and common targets alike.
    """
    task = samples.task
    if not task.has_thresholds:
        yield from fit(folds)
        return
    splits = [inner_folds(samples, fold, count) for fold in folds]
    pairs = list(zip(folds, splits, strict=True))
    states = fit([one for fold, inner in pairs for one in (*inner, fold)])
    for fold, inner in pairs:
        targets = samples.labels[fold.train]
        thresholds = task.fixed_thresholds(targets, balance=balance)
        if inner:
            inner_states = itertools.islice(states, len(inner))
            estimates = held_out_estimates(samples, inner, inner_states, estimate)
            thresholds = task.choose_thresholds(estimates[fold.train], targets)
        yield Thresholded(next(states), thresholds)
    next(states, None)  # nothing is left, but this lets the fit end its threads
