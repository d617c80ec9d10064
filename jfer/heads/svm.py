"""A class-balanced, one-against-one SVM on any precomputed kernel."""

import functools
from collections.abc import Iterable, Sequence
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int
from pydantic import BeforeValidator, Field, PositiveFloat
lazy from sklearn.svm import _libsvm

from jfer.config import Settings
from jfer.heads.scaling import fill_to_power_of_two
from jfer.tasks.scores import confusion_matrix, overall_scores
from jfer.types import Array

type Grid[Value] = Annotated[
    tuple[Value, ...],
    BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given]),
    Field(min_length=1),
]
"""Values to choose among. A single one needs no brackets."""


class SvmSettings(Settings):
    c: Grid[PositiveFloat] = (0.25, 1.0, 4.0, 16.0)
    inner_folds: int = Field(5, ge=2)


class Svm(NamedTuple):
    """One machine per pair of training classes."""

    coefficients: Float[Array, "N pairs"]  # zero outside the support vectors
    intercepts: Float[Array, " pairs"]
    sides: Float[Array, "pairs C"]  # 1 for the class a positive margin votes for, −1 for the other


def _solve(
    gram: Float[np.ndarray, "N N"], labels: Int[np.ndarray, " N"], classes: int, c: float
) -> tuple[Svm, bool]:
    """The machine, and whether any of its coefficients touches the bound that `c` sets.

    This calls the solver under `SVC`. On a small problem that class spends twice as long checking
    as solving, and holds the GIL meanwhile, so threads could not share out a grid search.
    """
    present, index, counts = np.unique(labels, return_inverse=True, return_counts=True)
    balanced = len(labels) / (len(present) * counts)
    _libsvm.set_verbosity_wrap(0)
    support, _, _, duals, intercepts, *_ = _libsvm.fit(
        np.ascontiguousarray(gram, float),
        index.astype(float),
        kernel="precomputed",
        C=c,
        class_weight=balanced,
    )
    # A support vector has one dual for each other class.
    owner, rank = index[support], np.arange(len(duals))[:, None]
    pair_of, sides = _pairs(tuple(present.tolist()), classes)
    coefficients = np.zeros((len(labels), len(sides)), np.float32)
    coefficients[support, pair_of[owner, rank + (rank >= owner)]] = duals
    at_bound = np.abs(coefficients) >= 0.9999 * c * balanced[index, None]
    _centre_loose_intercepts(intercepts, gram, coefficients, at_bound, sides[:, labels].T)
    return Svm(coefficients, intercepts.astype(np.float32), sides), bool(at_bound.any())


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
    if (loose := (at_bound | (side == 0)).all(0)).any():
        margins, side = gram @ coefficients[:, loose].astype(float), side[:, loose]
        highest = margins.max(0, where=side > 0, initial=-np.inf)
        lowest = margins.min(0, where=side < 0, initial=np.inf)
        intercepts[loose] = -(highest + lowest) / 2


@functools.lru_cache(maxsize=64)
def _pairs(present: tuple[int, ...], classes: int) -> tuple[np.ndarray, np.ndarray]:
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


def svm_scores(svm: Svm, kernel: Float[Array, " N"]) -> Float[jax.Array, " C"]:
    """Each class's votes, plus a term within ±⅓ from its margins that breaks ties.

    `kernel` relates one sample to the training rows. A class unseen in training scores −1.
    """
    margins = jnp.matmul(kernel, svm.coefficients, precision="highest") + svm.intercepts
    votes = (jnp.where(margins >= 0, 1, -1)[:, None] == svm.sides).sum(0)
    confidence = (margins[:, None] * svm.sides).sum(0)
    scores = votes + confidence / (3 * (jnp.abs(confidence) + 1))
    return jnp.where(jnp.any(svm.sides != 0, axis=0), scores, -1)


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
    inside, across = (gram[rows][:, train].astype(float, order="C") for rows in (train, test))
    predictions, is_bounded = {}, True
    for c in sorted(costs):
        if is_bounded:  # once no coefficient touches its bound, a larger C has the same solution
            svm, is_bounded = _solve(inside, known, known.max() + 1, c)
            signs = np.where(across @ svm.coefficients + svm.intercepts > 0, 1, -1)
            predicted = (signs[..., None] == svm.sides).sum(1).argmax(1)
        predictions[c] = predicted
    return np.stack([predictions[c] for c in costs])


def pooled_scores(
    labels: Int[np.ndarray, " N"],
    parts: Int[np.ndarray, " N"],
    predictions: Iterable[Int[np.ndarray, "*grid m"]],
) -> dict[str, Float[np.ndarray, "*grid"]]:
    """UF1, UAR and accuracy at each grid point, from the predictions for each part in turn."""
    predicted = np.concatenate(list(predictions), axis=-1)
    labels, classes = labels[np.argsort(parts, kind="stable")], labels.max() + 1
    confusions = [
        confusion_matrix(labels, row, classes) for row in predicted.reshape(-1, len(labels))
    ]
    return overall_scores(np.reshape(confusions, (*predicted.shape[:-1], classes, classes)))


def keep_support(svm: Svm, rows: Float[np.ndarray, "N D"]) -> tuple[Svm, Float[np.ndarray, "S D"]]:
    """The machine on its support vectors alone, and those vectors, filled up with zero rows."""
    used = np.flatnonzero(svm.coefficients.any(axis=1))
    svm = svm._replace(coefficients=fill_to_power_of_two(np.asarray(svm.coefficients)[used]))
    return svm, fill_to_power_of_two(rows[used].astype(np.float32))
