"""The machines of `solvers` on explicit features, so that no N × N matrix exists.

They solve the same problems, with the same free intercept. Their `coefficients` weight the
features themselves, which therefore stand where a sample's kernel row would.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jfer.heads.solvers import LeastSquaresSvm, shared_masks
from jfer.heads.svm import Svm, class_pairs, most_voted
from jfer.tasks.task import Task

_TOLERANCE = 1e-3  # of a margin, as libsvm's
_FIRST_STIFFNESS, _STIFFENING, _MOST_STIFFNESS = 16, 4, 1000  # in units of C
_MOST_STEPS = 1000  # for one C; about 30 are usual


class _Plane(NamedTuple):
    weights: Float[np.ndarray, " D"]
    intercept: float


def _newton_step(free: Float[np.ndarray, "F D"], stiffness: float, gradient: _Plane) -> _Plane:
    """Only the rows whose duals are `free` of their bounds add to the curvature."""
    count, width = free.shape
    if not count:
        return _Plane(-gradient.weights, -gradient.intercept / stiffness)
    centre = free.mean(0, dtype=float)
    rows = free - centre  # which parts the intercept from the weights
    pull = centre * gradient.intercept - gradient.weights

    def solved(square: np.ndarray, right: np.ndarray) -> np.ndarray:
        square.flat[:: len(square) + 1] += 1 / stiffness
        return np.linalg.solve(square, right)

    if count < width:  # by Woodbury's identity
        weights = pull - solved(rows @ rows.T, rows @ pull) @ rows
    else:
        weights = solved(rows.T @ rows, pull / stiffness)
    return _Plane(weights, -gradient.intercept / (stiffness * count) - centre @ weights)


def _step_length(slope: Callable[[float], float]) -> float:
    """Where a rising slope is zero, up to 1. `brentq` would leave each step's arrays in a cycle."""
    low, high = 0.0, 1.0
    if slope(low) < 0 < slope(high):
        while high - low > 0.01 * high:
            middle = (low + high) / 2
            low, high = (middle, high) if slope(middle) < 0 else (low, middle)
    return high


class _HingeProblem:
    """One SVM, solved by Newton steps on its augmented Lagrangian. Each C starts from the last."""

    def __init__(self, rows: Float[np.ndarray, "N D"], signs: Float[np.ndarray, " N"]) -> None:
        self._rows, self._signs = rows, signs
        self._plane = _Plane(np.zeros(rows.shape[1]), 0.0)
        self._margins, self._duals, self._summed = np.zeros((3, len(rows)))
        self._sum = np.zeros(rows.shape[1])  # of the rows, each times its entry of `_summed`

    def _gradient(self, duals: np.ndarray) -> _Plane:
        signed = self._signs * duals
        changed = np.flatnonzero(signed != self._summed)  # few, after the first steps
        self._sum += np.einsum("n,nd->d", (signed - self._summed)[changed], self._rows[changed])
        self._summed = signed
        return _Plane(self._plane.weights - self._sum, -signed.sum())

    def _step(self, bounds: np.ndarray, stiffness: float) -> tuple[np.ndarray, float]:
        """The duals after one step, and the most by which the whole step would move a margin."""
        wanted = self._duals + stiffness * (1 - self._margins)
        duals, (weights, intercept) = wanted.clip(0, bounds), self._plane
        step = _newton_step(self._rows[duals == wanted], stiffness, self._gradient(duals))
        moves = self._signs * (self._rows @ step.weights.astype(self._rows.dtype) + step.intercept)

        def duals_at(length: float) -> np.ndarray:
            return (wanted - length * stiffness * moves).clip(0, bounds)

        def slope(length: float) -> float:
            return (weights + length * step.weights) @ step.weights - duals_at(length) @ moves

        length = _step_length(slope)
        self._plane = _Plane(weights + length * step.weights, intercept + length * step.intercept)
        self._margins = self._margins + length * moves
        return duals_at(length), np.abs(moves).max()

    def solve(self, c: float, row_weights: Float[np.ndarray, " N"]) -> _Plane:
        """The plane with the least `|w|² / 2 + c Σ row_weights × hinge`."""
        stiffness = _FIRST_STIFFNESS * c
        for _ in range(_MOST_STEPS):
            duals, moved = self._step(c * row_weights, stiffness)
            violation = np.abs(duals - self._duals).max() / stiffness
            if max(moved, violation) < _TOLERANCE:
                break
            if moved < violation:
                self._duals, stiffness = duals, min(_STIFFENING * stiffness, _MOST_STIFFNESS * c)
        return self._plane


def _svms(
    centred: Float[np.ndarray, "N D"],
    labels: Int[np.ndarray, " N"],
    classes: int,
    costs: np.ndarray,
) -> Iterator[Svm]:
    present, index, counts = np.unique(labels, return_inverse=True, return_counts=True)
    balanced = (len(labels) / (len(present) * counts))[index]
    _, sides = class_pairs(tuple(present.tolist()), classes)
    weights = np.zeros((len(costs), centred.shape[1], len(sides)))
    intercepts = np.zeros((len(costs), len(sides)))
    for pair, (first, second) in enumerate(itertools.combinations(present, 2)):
        rows = (labels == first) | (labels == second)
        problem = _HingeProblem(centred[rows], np.where(labels[rows] == first, 1.0, -1.0))
        for place in np.argsort(costs):
            found = problem.solve(costs[place], balanced[rows])
            weights[place, :, pair], intercepts[place, pair] = found
    return (Svm(*one, sides, np.asarray(True)) for one in zip(weights, intercepts, strict=True))


def _least_squares_svms(
    centred: Float[np.ndarray, "N D"], targets: Float[np.ndarray, "N C"], costs: np.ndarray
) -> Iterator[LeastSquaresSvm]:
    weights = np.zeros((len(costs), centred.shape[1], targets.shape[1]))
    intercepts = np.zeros((len(costs), targets.shape[1]))
    for rows, columns in shared_masks(targets):
        known, centre = targets[np.ix_(rows, columns)], centred[rows].mean(0, dtype=float)
        inputs = centred[rows] - centre
        scatter, products = inputs.T @ inputs, inputs.T @ known
        for place, c in enumerate(costs):
            found = np.linalg.solve(scatter + np.eye(len(scatter)) / c, products)
            weights[place][:, columns] = found
            intercepts[place, columns] = known.mean(0, dtype=float) - centre @ found
    return map(LeastSquaresSvm, weights, intercepts, strict=True)


def fit_primal(
    features: Float[np.ndarray, "N D"], targets: np.ndarray, task: Task, costs: Sequence[float]
) -> list[Svm | LeastSquaresSvm]:
    """The task's machine for each C, which is relative to the features' total variance."""
    mean = features.mean(0, dtype=float).astype(features.dtype)
    centred = features - mean
    variance = np.einsum("nd,nd->n", centred, centred).mean(dtype=float)
    scaled = np.divide(costs, variance or 1)
    machines: Iterator[Svm | LeastSquaresSvm]
    if task.is_multi_target:
        machines = _least_squares_svms(centred, targets, scaled)
    else:
        machines = _svms(centred, targets, len(task.names), scaled)
    return [
        one._replace(
            coefficients=one.coefficients.astype(np.float32),
            intercepts=(one.intercepts - mean @ one.coefficients).astype(np.float32),
        )
        for one in machines
    ]


def primal_answers(
    train: Float[np.ndarray, "N D"],
    targets: np.ndarray,
    test: Float[np.ndarray, "M D"],
    task: Task,
    costs: Sequence[float],
) -> np.ndarray:
    """What a solver's `held_out` gives for the rows `test`, for each C."""
    if not task.is_multi_target and (targets == targets[0]).all():
        return np.full((len(costs), len(test)), targets[0])
    answers = [
        most_voted(one, test) if isinstance(one, Svm) else test @ one.coefficients + one.intercepts
        for one in fit_primal(train, targets, task, costs)
    ]
    return np.stack(answers)
