"""A class-balanced, one-against-one SVM on any precomputed kernel."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Annotated, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from pydantic import BeforeValidator, Field, PositiveFloat
from sklearn.svm import SVC

from jfer.config import Settings
from jfer.scores import confusion_matrix, overall_scores
from jfer.types import Array

Value = TypeVar("Value")
Grid = Annotated[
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


def _fitted(gram: np.ndarray, labels: np.ndarray, c: float) -> SVC:
    counts = np.bincount(labels)
    present = np.flatnonzero(counts)
    balanced = {label: len(labels) / (len(present) * counts[label]) for label in present}
    return SVC(kernel="precomputed", C=c, class_weight=balanced, random_state=0).fit(gram, labels)


def fit_svm(
    gram: Float[np.ndarray, "N N"], labels: Int[np.ndarray, " N"], classes: int, c: float
) -> Svm:
    """Fit on labels from 0 to `classes` − 1, of which at least two occur."""
    svc = _fitted(gram, labels, c)
    pairs = list(itertools.combinations(range(len(svc.classes_)), 2))
    owner = np.repeat(np.arange(len(svc.classes_)), svc.n_support_)
    coefficients = np.zeros((len(labels), len(pairs)), np.float32)
    sides = np.zeros((len(pairs), classes), np.float32)
    for pair, (i, j) in enumerate(pairs):
        coefficients[svc.support_[owner == i], pair] = svc.dual_coef_[j - 1, owner == i]
        coefficients[svc.support_[owner == j], pair] = svc.dual_coef_[i, owner == j]
        sides[pair, svc.classes_[[i, j]]] = 1, -1
    sign = -1 if len(pairs) == 1 else 1  # scikit-learn flips a two-class machine
    return Svm(sign * coefficients, sign * svc.intercept_.astype(np.float32), sides)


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
            svc = _fitted(inside, known, c)
            predicted = svc.predict(across)
            bounds = c * svc.class_weight_.repeat(svc.n_support_)
            is_bounded = (np.abs(svc.dual_coef_) >= 0.999 * bounds).any()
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
    """The machine on its support vectors alone, and those vectors.

    Zero rows round their number up to a power of two, so that folds share compiled code.
    """
    used = np.flatnonzero(svm.coefficients.any(axis=1))
    filling = ((0, (1 << (len(used) - 1).bit_length()) - len(used)), (0, 0))
    coefficients = np.pad(svm.coefficients[used], filling)
    return svm._replace(coefficients=coefficients), np.pad(rows[used].astype(np.float32), filling)
