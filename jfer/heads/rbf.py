"""An RBF SVM on standardised features, with C and gamma from a subject-wise grid search."""

import itertools
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int
from pydantic import Field, PositiveFloat
from sklearn.metrics.pairwise import euclidean_distances

from jfer.config import Settings
from jfer.features.kernels import rbf_kernel
from jfer.heads.svm import Svm, cross_validated_uf1, fit_svm, svm_scores
from jfer.types import Array

_VARIANCE_FLOOR = 0.01  # of the mean variance, so that nearly dead features are not blown up


class RbfSettings(Settings):
    """The grid. `gamma` is in units of one over the number of features."""

    c: tuple[PositiveFloat, ...] = Field((0.25, 1.0, 4.0, 16.0), min_length=1)
    gamma: tuple[PositiveFloat, ...] = Field((0.125, 0.25, 0.5, 1.0, 2.0), min_length=1)
    inner_folds: int = Field(5, ge=2)


class RbfSvm(NamedTuple):
    mean: Float[Array, " D"]
    scale: Float[Array, " D"]
    support: Float[Array, "S D"]  # standardised
    svm: Svm
    gamma: Float[Array, ""]  # as in the settings
    c: Float[Array, ""]


def fit_rbf_svm(
    features: Float[np.ndarray, "N D"],
    labels: Int[np.ndarray, " N"],
    parts: Int[np.ndarray, " N"],
    classes: int,
    settings: RbfSettings,
) -> RbfSvm:
    """Take the grid point with the best UF1 over the inner `parts`; of equals, the first listed."""
    mean, variance = features.mean(0, dtype=float), features.var(0, dtype=float)
    scale = np.sqrt(variance + _VARIANCE_FLOOR * (variance.mean() or 1))
    standard = (features - mean) / scale
    distances = euclidean_distances(standard, squared=True) / features.shape[1]

    grams = (np.exp(-gamma * distances) for gamma in settings.gamma)
    grid = np.stack(
        [cross_validated_uf1(itertools.repeat(gram), labels, parts, settings.c) for gram in grams]
    )
    best_gamma, best_c = np.unravel_index(grid.argmax(), grid.shape)
    gamma, c = settings.gamma[best_gamma], settings.c[best_c]
    svm = fit_svm(np.exp(-gamma * distances), labels, classes, c)

    # Zero rows round the support up to a power of two, so that folds share compiled code.
    used = np.flatnonzero(svm.coefficients.any(axis=1))
    filling = ((0, (1 << (len(used) - 1).bit_length()) - len(used)), (0, 0))
    return RbfSvm(
        mean=mean.astype(np.float32),
        scale=scale.astype(np.float32),
        support=np.pad(standard[used].astype(np.float32), filling),
        svm=svm._replace(coefficients=np.pad(svm.coefficients[used], filling)),
        gamma=np.asarray(gamma),
        c=np.asarray(c),
    )


def rbf_svm_scores(head: RbfSvm, features: Float[Array, " D"]) -> Float[jax.Array, " C"]:
    """One sample's score for each class; the largest is the prediction."""
    standard = (features - head.mean) / head.scale
    kernel = rbf_kernel(standard[None], head.support, head.gamma / len(features))
    return svm_scores(head.svm, kernel[0])
