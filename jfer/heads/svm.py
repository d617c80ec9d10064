"""A class-balanced, one-against-one SVM on any precomputed kernel."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int
from pydantic import Field, PositiveFloat

from jfer.config import Settings
from jfer.heads.quick_import import import_from_sklearn
from jfer.heads.scaling import pad_to_power_of_two
from jfer.heads.tuning import Grid
from jfer.types import Array

_UNSEEN_BELOW, _LEAST_LEAD = 10, 1e-3  # margins are near ±1


class SvmSettings(Settings):
    """The values of C to choose among, and the number of inner splits that choose."""

    c: Grid[PositiveFloat] = (0.25, 1.0, 4.0, 16.0)
    """The grid for C. With a histogram kernel, it is relative to the training samples' variance."""
    inner_folds: int = Field(5, ge=2)
    """Subject-wise splits of the training subjects, on which the grid is searched."""


class Svm(NamedTuple):
    """One machine per pair of training classes.

    `gives_margins` is None in models from before jfer 0.4.0, which were calibrated on votes.
    """

    coefficients: Float[Array, "N pairs"]  # zero outside the support vectors
    intercepts: Float[Array, " pairs"]
    sides: Float[Array, "pairs C"]  # 1 for the class a positive margin votes for, −1 for the other
    gives_margins: Bool[Array, ""] | None = None


def _solve(
    gram: Float[np.ndarray, "N N"], labels: Int[np.ndarray, " N"], classes: int, c: float
) -> tuple[Svm, bool]:
    """The machine, and whether any of its coefficients touches the bound that `c` sets.

    This calls the solver under `SVC`. On a small problem that class spends twice as long checking
    as solving, and holds the GIL meanwhile, so threads could not share out a grid search.
    """
    present, index, counts = np.unique(labels, return_inverse=True, return_counts=True)
    balanced = len(labels) / (len(present) * counts)
    libsvm = import_from_sklearn("svm._libsvm")
    libsvm.set_verbosity_wrap(0)
    support, _, _, duals, intercepts, *_ = libsvm.fit(
        np.ascontiguousarray(gram, float),
        index.astype(float),
        kernel="precomputed",
        C=c,
        class_weight=balanced,
    )
    # A support vector has one dual for each class but its own, in the order of those classes.
    own_class, position = index[support], np.arange(len(duals))[:, None]
    other_class = np.where(position < own_class, position, position + 1)
    pair_of, sides = class_pairs(tuple(present.tolist()), classes)
    coefficients = np.zeros((len(labels), len(sides)), np.float32)
    coefficients[support, pair_of[own_class, other_class]] = duals
    at_bound = np.abs(coefficients) >= 0.9999 * c * balanced[index, None]
    _centre_loose_intercepts(intercepts, gram, coefficients, at_bound, sides[:, labels].T)
    svm = Svm(coefficients, intercepts.astype(np.float32), sides, gives_margins=np.asarray(True))
    return svm, bool(at_bound.any())


def _centre_loose_intercepts(
    intercepts: Float[np.ndarray, " pairs"],
    gram: Float[np.ndarray, "N N"],
    coefficients: Float[np.ndarray, "N pairs"],
    at_bound: Bool[np.ndarray, "N pairs"],
    side: Float[np.ndarray, "N pairs"],
) -> None:
    """Where all of a pair's coefficients are at their bounds, a range of intercepts is optimal.

    Balanced weights make that common at small C. libsvm means to take the middle of the range, but
    takes an end if rounding leaves one coefficient a hair free, so results would hang on rounding.
    """
    loose = (at_bound | (side == 0)).all(0)
    if loose.any():
        margins, side = gram @ coefficients[:, loose].astype(float), side[:, loose]
        highest = margins.max(0, where=side > 0, initial=-np.inf)
        lowest = margins.min(0, where=side < 0, initial=np.inf)
        intercepts[loose] = -(highest + lowest) / 2


@functools.lru_cache(maxsize=64)
def class_pairs(present: tuple[int, ...], classes: int) -> tuple[np.ndarray, np.ndarray]:
    """The machine for each two of the classes present, and the machines' `sides`."""
    first, second = np.triu_indices(len(present), 1)
    pair_of = np.zeros((len(present), len(present)), int)
    pair_of[first, second] = pair_of[second, first] = np.arange(len(first))
    one_hot = np.eye(classes, dtype=np.float32)[list(present)]
    return pair_of, one_hot[first] - one_hot[second]


def fit_svm(
    gram: Float[np.ndarray, "N N"], labels: Int[np.ndarray, " N"], classes: int, c: float
) -> Svm:
    """Fit on labels from 0 to `classes` − 1, of which at least two occur."""
    return _solve(gram, labels, classes, c)[0]


def _votes(svm: Svm, margins: Float[jax.Array, " pairs"]) -> Float[jax.Array, " C"]:
    """Each class's votes, plus a term within ±⅓ that breaks ties; −1 if unseen in training."""
    votes = (jnp.where(margins >= 0, 1, -1)[:, None] == svm.sides).sum(0)
    confidence = (margins[:, None] * svm.sides).sum(0)
    scores = votes + confidence / (3 * (jnp.abs(confidence) + 1))
    return jnp.where(jnp.any(svm.sides != 0, axis=0), scores, -1)


def svm_scores(svm: Svm, kernel: Float[Array, " N"]) -> Float[jax.Array, " C"]:
    """Each class's smallest margin against any other. The largest is that with the most votes.

    Only a class that wins against all others has a score above zero. Where none does, the winner of
    the vote is put just above the rest. A class unseen in training scores far below them all.
    `kernel` relates one sample to the training rows.
    """
    margins = jnp.matmul(kernel, svm.coefficients, precision="highest") + svm.intercepts
    votes = _votes(svm, margins)
    if svm.gives_margins is None:
        return votes
    smallest = jnp.min(margins[:, None] * svm.sides, 0, where=svm.sides != 0, initial=jnp.inf)
    scores = jnp.where(votes == -1, -jnp.abs(margins).max() - _UNSEEN_BELOW, smallest)
    is_winner = jnp.arange(len(scores)) == votes.argmax()
    best_other = scores.max(where=~is_winner, initial=-jnp.inf)
    return jnp.where(is_winner, jnp.maximum(scores, best_other + _LEAST_LEAD), scores)


def most_voted(svm: Svm, kernels: Float[np.ndarray, "M N"]) -> Int[np.ndarray, " M"]:
    """For each row of `kernels`, the class that wins the most pairs; of equals, the first."""
    signs = np.where(kernels @ svm.coefficients + svm.intercepts > 0, 1, -1)
    return (signs[..., None] == svm.sides).sum(1).argmax(1)


def held_out_predictions(
    gram: Float[np.ndarray, "N N"],
    labels: Int[np.ndarray, " N"],
    train: np.ndarray,
    test: np.ndarray,
    costs: Sequence[float] | np.ndarray,
) -> Int[np.ndarray, "costs m"]:
    """Fit on `train` and predict `test`, rows given as masks or indices, for each C."""
    known = labels[train]
    if (known == known[0]).all():
        return np.full((len(costs), len(labels[test])), known[0])
    train_gram = gram[train][:, train].astype(float, order="C")
    test_gram = gram[test][:, train].astype(float, order="C")
    predictions, is_bounded = {}, True
    for c in sorted(costs):
        if is_bounded:  # once no coefficient touches its bound, a larger C has the same solution
            svm, is_bounded = _solve(train_gram, known, known.max() + 1, c)
            predicted = most_voted(svm, test_gram)
        predictions[c] = predicted
    return np.stack([predictions[c] for c in costs])


def keep_support(svm: Any, rows: Float[np.ndarray, "N D"]) -> tuple[Any, Float[np.ndarray, "S D"]]:
    """The machine on its support vectors alone, and those vectors, padded with zero rows."""
    used = np.flatnonzero(svm.coefficients.any(axis=1))
    svm = svm._replace(coefficients=pad_to_power_of_two(np.asarray(svm.coefficients)[used]))
    return svm, pad_to_power_of_two(rows[used].astype(np.float32, copy=False))
