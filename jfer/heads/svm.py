"""A class-balanced, one-against-one SVM on any precomputed kernel."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from sklearn.svm import SVC

from jfer.scores import confusion_matrix, overall_scores
from jfer.types import Array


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
    train: Int[np.ndarray, " n"],
    test: Int[np.ndarray, " m"],
    costs: Sequence[float],
) -> Int[np.ndarray, "costs m"]:
    """Fit on the rows `train` and predict the rows `test`, for each C."""
    known = labels[train]
    if (known == known[0]).all():
        return np.full((len(costs), len(test)), known[0])
    columns = gram[:, train]
    inside, across = columns[train].astype(float), columns[test].astype(float)
    return np.stack([_fitted(inside, known, c).predict(across) for c in costs])


def cross_validated_uf1(
    grams: Iterable[Float[np.ndarray, "N N"]],
    labels: Int[np.ndarray, " N"],
    parts: Int[np.ndarray, " N"],
    costs: Sequence[float],
) -> Float[np.ndarray, " costs"]:
    """The pooled UF1 of each C, holding out each part in turn with that part's Gram matrix."""
    predicted = np.empty((len(costs), len(labels)), int)
    for part, gram in zip(range(parts.max() + 1), grams, strict=False):
        train, test = np.flatnonzero(parts != part), np.flatnonzero(parts == part)
        predicted[:, test] = held_out_predictions(gram, labels, train, test, costs)
    confusions = [confusion_matrix(labels, row, labels.max() + 1) for row in predicted]
    return overall_scores(np.stack(confusions))["uf1"]
