"""Linear ridge regression for many folds and strengths, from one decomposition.

A ridge's fitted values are H y, for a matrix H that depends on the features alone. Leaving rows out
equals giving them their own predictions as targets, which is one small linear system in their block
of H. So outer folds, inner splits and all strengths share one eigendecomposition. The intercept is
not penalised, so nothing of the rows left out reaches a fit, beyond rounding in double precision.
"""

import dataclasses
import functools
import threading
from collections.abc import Sequence
from typing import Annotated, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from pydantic import Field

from jfer.config import Settings
from jfer.heads.regression_ensemble import mix_views
from jfer.heads.solvers import shared_masks
from jfer.heads.tuning import Grid
from jfer.tasks.task import Task
from jfer.types import Array

_MOST_LEFT_OUT = 0.15  # of all rows; beyond that, a fold is quicker with its own decomposition
_RANK_TOLERANCE = 1e-12  # of the largest eigenvalue


class RidgeSettings(Settings):
    """The grid of a ridge regression, and the splits that choose from it."""

    strengths: Grid[Annotated[float, Field(ge=1e-4)]] = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30)
    """The grid for the penalty, in units of the training features' total variance."""
    inner_folds: int = Field(10, ge=2)
    """The subject-wise splits of the training subjects that choose the penalty."""


class Ridge(NamedTuple):
    """A linear map from features to estimates, and what its inner splits chose."""

    mean: Float[Array, " D"]
    weights: Float[Array, "D C"]
    bias: Float[Array, " C"]
    thresholds: Float[Array, " C"] | None
    strengths: Float[Array, " views"]  # medians over the targets; 0 where a view is constant
    mix: Float[Array, " views"]  # means over the targets
    inner_score: Float[Array, ""]


@dataclasses.dataclass(frozen=True, eq=False)
class Decomposition:
    """Centred features, with the eigenvalues and eigenvectors of their Gram matrix."""

    centred: Float[np.ndarray, "N D"]
    values: Float[np.ndarray, " R"]
    vectors: Float[np.ndarray, "N R"]

    @classmethod
    def of(cls, features: Float[np.ndarray, "N D"]) -> Self:
        """Decompose the Gram matrix of the rows or that of the columns, whichever is smaller."""
        centred = features - features.mean(0, keepdims=True, dtype=float)
        is_wide = centred.shape[0] <= centred.shape[1]
        gram = centred @ centred.T if is_wide else centred.T @ centred
        values, vectors = np.linalg.eigh(gram)
        kept = values > _RANK_TOLERANCE * values[-1]
        values, vectors = values[kept], vectors[:, kept]
        return cls(centred, values, vectors if is_wide else centred @ vectors / np.sqrt(values))

    def hat_root(self, penalty: float) -> Float[np.ndarray, "N S"]:
        """The matrix whose product with its transpose is H. Its first column is the intercept's."""
        constant = np.full(len(self.vectors), len(self.vectors) ** -0.5)
        shrunk = self.vectors * np.sqrt(self.values / (self.values + penalty))
        return np.column_stack([constant, shrunk])

    def duals(self, targets: Float[np.ndarray, "N C"], penalty: float) -> Float[np.ndarray, "N C"]:
        """What `centred.T` turns into the weights of a ridge on all rows."""
        return self.vectors @ (self.vectors.T @ targets / (self.values + penalty)[:, None])


def left_out_predictions(
    root: Float[np.ndarray, "N R"], targets: Float[np.ndarray, "N C"], left_out: np.ndarray
) -> Float[np.ndarray, "L C"]:
    """The predictions for some rows of a ridge on all others. Their own targets are not read."""
    block, known = root[left_out], targets.copy()
    known[left_out] = 0
    projected = root.T @ known
    if len(block) <= block.shape[1]:
        return np.linalg.solve(np.eye(len(block)) - block @ block.T, block @ projected)
    return block @ np.linalg.solve(np.eye(block.shape[1]) - block.T @ block, projected)


class _ViewFit(NamedTuple):
    weights: Float[np.ndarray, "D C"]
    held_out: Float[np.ndarray, "N C"]
    strengths: Float[np.ndarray, " C"]


class View:
    """One block of all rows' features. Folds that leave out few rows share its decomposition."""

    def __init__(self, features: Float[np.ndarray, "N D"]) -> None:
        self.features = features
        self._lock = threading.Lock()

    @functools.cached_property
    def _shared(self) -> Decomposition:
        return Decomposition.of(self.features)

    def _decomposed(self, rows: Int[np.ndarray, " n"]) -> tuple[Decomposition, np.ndarray]:
        """A decomposition that covers the rows, and their places in it."""
        if not 0 < 1 - len(rows) / len(self.features) <= _MOST_LEFT_OUT:
            return Decomposition.of(self.features[rows]), np.arange(len(rows))
        with self._lock:
            return self._shared, rows

    def fit(
        self,
        rows: Int[np.ndarray, " n"],
        targets: Float[np.ndarray, "n C"],
        parts: Int[np.ndarray, " n"],
        strengths: Sequence[float],
        *,
        each_column: bool,
    ) -> _ViewFit:
        """The ridge on those rows with the least squared error while each part is held out."""
        columns, training = targets.shape[1], self.features[rows]
        if (training == training[0]).all():  # as a still's spread over frames is
            weights = np.zeros((training.shape[1], columns))
            return _ViewFit(weights, np.zeros(targets.shape), np.zeros(columns))
        variance = training.var(0, dtype=np.float32).sum(dtype=float)
        decomposition, places = self._decomposed(rows)
        everyone = np.arange(len(decomposition.vectors))
        outside, spread = np.setdiff1d(everyone, places), np.zeros((len(everyone), columns))
        spread[places] = targets

        held_out = np.zeros((len(strengths), *targets.shape))
        duals = np.zeros((len(strengths), *spread.shape))
        for index, penalty in enumerate(np.multiply(strengths, variance)):
            root = decomposition.hat_root(penalty)
            for part in np.unique(parts):
                tested = parts == part
                if not tested.all():
                    found = left_out_predictions(root, spread, np.append(outside, places[tested]))
                    held_out[index, tested] = found[len(outside) :]
            filled = spread.copy()
            filled[outside] = left_out_predictions(root, spread, outside)
            duals[index] = decomposition.duals(filled, penalty)

        errors: np.ndarray = held_out - targets[None]
        losses: np.ndarray = np.square(errors).sum(axis=1)
        best = losses.argmin(0) if each_column else np.full(columns, losses.sum(1).argmin())
        chosen = best, slice(None), np.arange(columns)
        weights = decomposition.centred.T @ duals[chosen].T
        return _ViewFit(weights, held_out[chosen].T, np.take(strengths, best))


def ridge_bytes(rows: int, width: int) -> int:
    """About the most memory that fitting one fold takes, with views of that width."""
    return 8 * rows * (2 * width + 5 * min(rows, width))


def fit_ridge(
    views: Sequence[View],
    rows: Int[np.ndarray, " n"],
    labels: np.ndarray,
    parts: Int[np.ndarray, " n"],
    task: Task,
    strengths: Sequence[float],
) -> Ridge:
    """A ridge on each view, and the mix of them with the least error on the inner `parts`.

    Args:
        views: blocks of the features, which are joined in this order for `ridge_estimates`.
        rows: the training rows.
        labels: their targets. Classes share one strength and one mix; other targets do not.
        parts: the inner split that holds out each of those rows.
        task: what the labels are.
        strengths: the grid.
    """
    count, is_separate = len(task.names), task.is_multi_target
    targets = labels.astype(float) if is_separate else np.eye(count)[labels]
    bias, scale = task.mean_and_scale(targets)
    scale = scale if is_separate else np.full(count, count**-0.5)
    standard = (targets - bias) / scale
    features = [view.features[rows] for view in views]
    mean = np.concatenate([one.mean(0, dtype=float) for one in features])

    weights, estimates = np.zeros((len(mean), count)), np.zeros(targets.shape)
    chosen, mix = np.zeros((2, len(views), count))
    shifts = np.zeros(count)
    for known, columns in shared_masks(targets):
        cells = np.ix_(known, columns)
        some = standard[cells]
        fits = [
            view.fit(rows[known], some, parts[known], strengths, each_column=is_separate)
            for view in views
        ]
        outputs = np.stack([fit.held_out for fit in fits])
        mix[:, columns] = _mix(outputs, some, each_column=is_separate)
        chosen[:, columns] = [fit.strengths for fit in fits]
        pairs = zip(fits, mix[:, columns], strict=True)
        weights[:, columns] = np.concatenate([fit.weights * share for fit, share in pairs])
        estimates[cells] = np.einsum("vnc,vc->nc", outputs, mix[:, columns])
        if not known.all():  # each ridge passes through the means of its own rows
            own_mean = np.concatenate([one[known].mean(0, dtype=float) for one in features])
            shifts[columns] = (mean - own_mean) @ weights[:, columns]

    estimates = estimates * scale + bias
    thresholds = task.choose_thresholds(estimates, labels)
    decided = task.decode(np.asarray(task.thresholded(estimates, thresholds)))
    return Ridge(
        mean=mean.astype(np.float32),
        weights=(weights * scale).astype(np.float32),
        bias=(bias + shifts * scale).astype(np.float32),
        thresholds=thresholds,
        strengths=np.median(chosen, axis=1),
        mix=mix.mean(1).astype(np.float32),
        inner_score=np.asarray(task.scores(labels, decided)[task.headline.key], np.float32),
    )


def _mix(
    outputs: Float[np.ndarray, "views N C"], targets: Float[np.ndarray, "N C"], *, each_column: bool
) -> Float[np.ndarray, "views C"]:
    """Each view's weight. They are equal where no view is better than a constant."""
    varies = outputs.any(axis=(1, 2))
    mix = np.zeros((len(outputs), targets.shape[1]))
    if varies.sum() < 2:
        return mix + 1
    if each_column:
        pairs = zip(outputs[varies].transpose(2, 0, 1), targets.T, strict=True)
        mix[varies] = np.column_stack([mix_views(*pair) for pair in pairs])
    else:
        mix[varies] = mix_views(outputs[varies].reshape(varies.sum(), -1), targets.ravel())[:, None]
    return np.where(mix.any(axis=0), mix, 1 / varies.sum())


def ridge_estimates(head: Ridge, features: Float[Array, " D"]) -> Float[jax.Array, " C"]:
    """One sample's estimate of each target, before any thresholds."""
    centred = jnp.asarray(features, jnp.float32) - head.mean
    return jnp.matmul(centred, head.weights, precision="highest") + head.bias
