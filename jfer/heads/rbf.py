"""An RBF SVM on standardised features, with C and gamma from a subject-wise grid search."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int, Real
from pydantic import PositiveFloat

from jfer.features.kernels import rbf_kernel
from jfer.heads.scaling import mean_and_scale, squared_distances
from jfer.heads.solvers import LeastSquaresSvm, machine_scores, solver_for
from jfer.heads.svm import Svm, SvmSettings, keep_support
from jfer.heads.tuning import Grid, pool_parts
from jfer.tasks.task import Task
from jfer.types import Array


class RbfSettings(SvmSettings):
    """The grid of C and gamma."""

    gamma: Grid[PositiveFloat] = (0.125, 0.25, 0.5, 1.0, 2.0)
    """The grid for gamma, divided by the number of features."""


class RbfSvm(NamedTuple):
    """A fitted SVM, with the scaling of its features and what its search chose."""

    mean: Float[Array, " D"]
    scale: Float[Array, " D"]
    support: Float[Array, "S D"]  # standardised
    svm: Svm | LeastSquaresSvm
    gamma: Float[Array, ""]  # as in the settings
    c: Float[Array, ""]
    inner_score: Float[Array, ""]  # the task's selection score on the inner splits
    thresholds: Float[Array, " C"] | None = None  # if the task has any


def rbf_bytes(samples: int, features: int) -> int:
    """About the most memory that one fit takes: a few float64 copies of kernel and features."""
    return 8 * samples * (5 * samples + 3 * features)


def fit_rbf_svm(
    features: Float[np.ndarray, "N D"],
    labels: Real[np.ndarray, "N ..."],
    parts: Int[np.ndarray, " N"],
    task: Task,
    settings: RbfSettings,
) -> RbfSvm:
    """Take the grid point with the best score on the inner `parts`; of equals, the first."""
    mean, scale = mean_and_scale(features)
    standard = (features - mean) / scale
    distances = squared_distances(standard, standard) / features.shape[1]

    solver, answers = solver_for(task), []
    for gamma in settings.gamma:
        gram = np.exp(-gamma * distances)
        held_out = (
            solver.held_out(gram, labels, parts != part, parts == part, settings.c)
            for part in range(parts.max() + 1)
        )
        answers.append(pool_parts(parts, held_out, axis=1))
    grid = task.selection_score(labels, solver.predictions(np.stack(answers), labels))
    best_gamma, best_c = np.unravel_index(np.argmax(grid), np.shape(grid))
    gamma, c = settings.gamma[best_gamma], settings.c[best_c]

    svm = solver.fit(np.exp(-gamma * distances), labels, c)
    svm, support = keep_support(svm, standard)
    return RbfSvm(
        mean=mean.astype(np.float32),
        scale=scale.astype(np.float32),
        support=support,
        svm=svm,
        gamma=np.asarray(gamma),
        c=np.asarray(c),
        inner_score=np.asarray(np.max(grid)),
        thresholds=task.choose_thresholds(answers[best_gamma][best_c], labels),
    )


def rbf_svm_scores(head: RbfSvm, features: Float[Array, " D"]) -> Float[jax.Array, " C"]:
    """One sample's score for each class, or its estimates before any thresholds."""
    standard = (features - head.mean) / head.scale
    kernel = rbf_kernel(standard[None], head.support, head.gamma / len(features))
    return machine_scores(head.svm, kernel[0])
