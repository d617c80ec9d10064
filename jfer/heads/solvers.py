"""What a head fits on a precomputed kernel: SVMs for classes, and else least-squares SVMs.

A least-squares SVM is kernel ridge regression with a free intercept and a ridge of 1 / C (Suykens
and Vandewalle, 1999). One linear system serves all columns of targets that share a mask.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from jfer.heads.svm import Svm, fit_svm, held_out_predictions, svm_scores
from jfer.tasks.task import Task
from jfer.types import Array

type _Gram = Float[np.ndarray, "N N"]
type _Costs = Sequence[float] | np.ndarray


class LeastSquaresSvm(NamedTuple):
    """One regression for each column of the targets."""

    coefficients: Float[Array, "N C"]  # zero where a target is masked
    intercepts: Float[Array, " C"]


def shared_masks(
    targets: Float[np.ndarray, "N C"],
) -> Iterator[tuple[Bool[np.ndarray, " N"], Bool[np.ndarray, " C"]]]:
    """Each set of columns that are known in the same rows, after those rows, if there are any."""
    masks, mask_of = np.unique(~np.isnan(targets.T), axis=0, return_inverse=True)
    return ((rows, mask_of == index) for index, rows in enumerate(masks) if rows.any())


def _least_squares(gram: _Gram, targets: Float[np.ndarray, "N C"], c: float) -> LeastSquaresSvm:
    coefficients, intercepts = np.zeros(targets.shape), np.zeros(targets.shape[1])
    for rows, columns in shared_masks(targets):
        known = np.ix_(rows, columns)
        # The last unknown is the intercept, and the last equation makes the coefficients sum to 0.
        system = np.pad(
            gram[np.ix_(rows, rows)] + np.eye(rows.sum()) / c, (0, 1), constant_values=1
        )
        system[-1, -1] = 0
        solution = np.linalg.solve(system, np.pad(targets[known], ((0, 1), (0, 0))))
        coefficients[known], intercepts[columns] = solution[:-1], solution[-1]
    return LeastSquaresSvm(coefficients, intercepts)


@dataclasses.dataclass(frozen=True)
class SvmSolver:
    """Class-balanced SVMs. What they answer for held-out rows are predictions."""

    task: Task

    def held_out(
        self, gram: _Gram, targets: np.ndarray, train: np.ndarray, test: np.ndarray, costs: _Costs
    ) -> np.ndarray:
        """For each C, the answers for the rows `test` of a fit on the rows `train`."""
        return held_out_predictions(gram, targets, train, test, costs)

    def predictions(self, answers: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """What the pooled `held_out` answers predict. Leading axes are a grid's."""
        return answers

    def fit(self, gram: _Gram, targets: np.ndarray, c: float) -> Svm | LeastSquaresSvm:
        """The machine of all rows."""
        return fit_svm(gram, targets, len(self.task.names), c)


class LeastSquaresSolver(SvmSolver):
    """Least-squares SVMs. Their answers are estimates, which may still need thresholds."""

    def held_out(
        self, gram: _Gram, targets: np.ndarray, train: np.ndarray, test: np.ndarray, costs: _Costs
    ) -> np.ndarray:
        train_gram, test_gram = gram[train][:, train], gram[test][:, train]
        machines = (_least_squares(train_gram, targets[train], c) for c in costs)
        return np.stack([test_gram @ one.coefficients + one.intercepts for one in machines])

    def predictions(self, answers: np.ndarray, targets: np.ndarray) -> np.ndarray:
        task = self.task
        outputs = [
            task.thresholded(estimates, task.choose_thresholds(estimates, targets))
            for estimates in answers.reshape(-1, *targets.shape)
        ]
        return task.decode(np.reshape(outputs, answers.shape))

    def fit(self, gram: _Gram, targets: np.ndarray, c: float) -> LeastSquaresSvm:
        return jax.tree.map(lambda leaf: leaf.astype(np.float32), _least_squares(gram, targets, c))


def solver_for(task: Task) -> SvmSolver:
    """The solver that suits a task's targets."""
    return LeastSquaresSolver(task) if task.is_multi_target else SvmSolver(task)


def machine_scores(
    machine: Svm | LeastSquaresSvm, kernel: Float[Array, " N"]
) -> Float[jax.Array, " C"]:
    """One sample's scores or estimates, from its `kernel` with the training rows."""
    if isinstance(machine, Svm):
        return svm_scores(machine, kernel)
    return jnp.matmul(kernel, machine.coefficients, precision="highest") + machine.intercepts
