"""An RBF SVM on standardised features, with C and gamma from a subject-wise grid search."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int
from pydantic import PositiveFloat

from jfer.features.kernels import rbf_kernel
from jfer.heads.scaling import mean_and_scale, squared_distances
from jfer.heads.svm import (
    Svm,
    SvmSettings,
    fit_svm,
    held_out_predictions,
    keep_support,
    svm_scores,
)
from jfer.heads.tuning import Grid, pool_parts
from jfer.tasks.task import Task
from jfer.types import Array


class RbfSettings(SvmSettings):
    """The grid of C and gamma."""

    gamma: Grid[PositiveFloat] = (0.125, 0.25, 0.5, 1.0, 2.0)  # over the number of features


class RbfSvm(NamedTuple):
    """A fitted SVM, with the scaling of its features and what its search chose."""

    mean: Float[Array, " D"]
    scale: Float[Array, " D"]
    support: Float[Array, "S D"]  # standardised
    svm: Svm
    gamma: Float[Array, ""]  # as in the settings
    c: Float[Array, ""]
    inner_score: Float[Array, ""]  # the task's selection score on the inner splits


def rbf_bytes(samples: int, features: int) -> int:
    """About the most memory that one fit takes: a few float64 copies of kernel and features."""
    return 8 * samples * (5 * samples + 3 * features)


def fit_rbf_svm(
    features: Float[np.ndarray, "N D"],
    labels: Int[np.ndarray, " N"],
    parts: Int[np.ndarray, " N"],
    task: Task,
    settings: RbfSettings,
) -> RbfSvm:
    """Take the grid point with the best score on the inner `parts`; of equals, the first."""
    mean, scale = mean_and_scale(features)
    standard = (features - mean) / scale
    distances = squared_distances(standard, standard) / features.shape[1]

    grid = []
    for gamma in settings.gamma:
        gram = np.exp(-gamma * distances)
        held_out = (
            held_out_predictions(gram, labels, parts != part, parts == part, settings.c)
            for part in range(parts.max() + 1)
        )
        grid.append(task.selection_score(labels, pool_parts(parts, held_out)))
    best_gamma, best_c = np.unravel_index(np.argmax(grid), np.shape(grid))
    gamma, c = settings.gamma[best_gamma], settings.c[best_c]

    svm = fit_svm(np.exp(-gamma * distances), labels, len(task.names), c)
    svm, support = keep_support(svm, standard)
    return RbfSvm(
        mean=mean.astype(np.float32),
        scale=scale.astype(np.float32),
        support=support,
        svm=svm,
        gamma=np.asarray(gamma),
        c=np.asarray(c),
        inner_score=np.asarray(np.max(grid)),
    )


def rbf_svm_scores(head: RbfSvm, features: Float[Array, " D"]) -> Float[jax.Array, " C"]:
    """One sample's score for each class; the largest is the prediction."""
    standard = (features - head.mean) / head.scale
    kernel = rbf_kernel(standard[None], head.support, head.gamma / len(features))
    return svm_scores(head.svm, kernel[0])
