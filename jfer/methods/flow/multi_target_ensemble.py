"""flow-ensemble for action units and values."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jfer.features.flow_views import flow_views
from jfer.heads.regression_ensemble import (
    RegressionEnsemble,
    ensemble_estimates,
    fit_regression_ensemble,
)
from jfer.methods.contract import Fold, Samples
from jfer.methods.flow.flow_classifier import FlowNetwork
from jfer.methods.flow.flow_ensemble import FittedParts, FlowEnsemble
from jfer.tasks.task import Task
from jfer.types import Array


class MultiTargetState(NamedTuple):
    """What one fold's fit gives."""

    kernels: RegressionEnsemble
    networks: tuple[FlowNetwork, ...]
    thresholds: Float[Array, "parts C"] | None  # of the whole, and of each part alone
    share: Float[Array, ""] | None = None  # of the networks


class MultiTargetEnsemble(FlowEnsemble):
    """The kernel machines regress on each target, and the two parts' estimates are averaged.

    Thresholds need held-out estimates of the networks too. So where a task has thresholds, the
    ensemble's networks are those of `train.threshold_folds` inner splits, and none is wasted.
    """

    tasks = ("units", "values")

    def loss(self, outputs: Float[Array, "B C"], targets: Array) -> Float[jax.Array, " B"]:
        """The sum over the targets, so that weight decay does not gain on each as they multiply."""
        return outputs.shape[1] * super().loss(outputs, targets)

    def _network_splits(self, task: Task) -> int:
        for_thresholds = task.has_thresholds and self.networks.count and self.train.threshold_folds
        return for_thresholds or super()._network_splits(task)

    def _fit_kernels(
        self, views: Sequence[np.ndarray], samples: Samples, fold: Fold
    ) -> tuple[RegressionEnsemble, Float[np.ndarray, "n C"]]:
        rows, learn = samples.rows(fold.train), samples.rows(fold.learn)
        parts = samples.inner_parts(rows, self.kernels.inner_folds, fold.seed)
        targets, task = samples.labels[rows], samples.task
        return fit_regression_ensemble(views, rows, learn, targets, parts, task, self.kernels)

    def _choose(self, fitted: FittedParts, labels: np.ndarray, task: Task) -> MultiTargetState:
        """The state with the share whose held-out decisions score best, at their own thresholds."""
        shares = self._shares(fitted)
        thresholds = {
            share: task.choose_thresholds(fitted.mixed(share), labels) for share in {*shares, 0, 1}
        }
        outputs = np.stack([task.thresholded(fitted.mixed(one), thresholds[one]) for one in shares])
        scores = task.scores(labels, task.decode(outputs))[task.headline.key]
        share = shares[task.headline.best(scores.tolist())]
        of_parts = [thresholds[one] for one in ((share, 0, 1) if fitted.networks else (0, 0))]
        kept = np.array(of_parts) if task.has_thresholds else None
        return MultiTargetState(fitted.kernels, fitted.networks, kept, np.asarray(share))

    def _parts(self, features: Array, state: MultiTargetState) -> Float[jax.Array, "parts C"]:  # type: ignore[override]
        parts = [ensemble_estimates(state.kernels, flow_views(features))]
        whole = parts[0]
        if state.networks:
            parts.append(self._mean_of_networks(features, state.networks))
            whole += self._share_of(state) * (parts[1] - whole)
        return jax.vmap(self.task_type.thresholded)(jnp.stack([whole, *parts]), state.thresholds)

    def predict(self, features: Array, state: MultiTargetState) -> Float[jax.Array, " C"]:  # type: ignore[override]
        return self._parts(features, state)[0]
