"""flow-ensemble for action units and values."""

from collections.abc import Iterator, Sequence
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
from jfer.methods.contract import Fold, Samples, Workspace
from jfer.methods.flow.flow_classifier import FlowNetwork
from jfer.methods.flow.flow_ensemble import FlowEnsemble
from jfer.methods.inner_fits import held_out_estimates, inner_folds
from jfer.parallel.mapping import map_samples
from jfer.parallel.threads import map_heads
from jfer.types import Array, Tree


class MultiTargetState(NamedTuple):
    """What one fold's fit gives."""

    kernels: RegressionEnsemble
    networks: tuple[FlowNetwork, ...]
    thresholds: Float[Array, "parts C"] | None  # of the whole, and of each part alone


class MultiTargetEnsemble(FlowEnsemble):
    """The kernel machines regress on each target, and the two parts' estimates are averaged.

    Thresholds need held-out estimates of the networks too. So where a task has thresholds, the
    ensemble's networks are those of `train.threshold_folds` inner splits, and none is wasted.
    """

    tasks = ("units", "values")

    def loss(self, outputs: Float[Array, "B C"], targets: Array) -> Float[jax.Array, " B"]:
        """The sum over the targets, so that weight decay does not gain on each as they multiply."""
        return outputs.shape[1] * super().loss(outputs, targets)

    def _mixed(self, kernels: Array, networks: Array | None) -> list[Array]:
        """The estimates of the whole, then of the kernel machines and of any networks."""
        if networks is None:
            return [kernels, kernels]
        return [kernels + self.networks.share * (networks - kernels), kernels, networks]

    def fit(self, samples: Samples, folds: Sequence[Fold], workspace: Workspace) -> Iterator[Tree]:
        task, workers = samples.task, self._workers(samples)
        views = map_samples(flow_views, samples.features)
        splits = self.train.threshold_folds if task.has_thresholds and self.networks.count else 0
        inner = [inner_folds(samples, fold, splits) for fold in folds]
        members = [some or self._members(fold) for fold, some in zip(folds, inner, strict=True)]
        networks = self._train_members(samples, members, workspace)

        def fit_kernels(fold: Fold) -> tuple[RegressionEnsemble, np.ndarray]:
            rows, learn = samples.rows(fold.train), samples.rows(fold.learn)
            parts = samples.inner_parts(rows, self.kernels.inner_folds, fold.seed)
            targets = samples.labels[rows]
            return fit_regression_ensemble(views, rows, learn, targets, parts, task, self.kernels)

        heads = map_heads(fit_kernels, folds, workers=workers)
        for fold, some, trained, (head, of_kernels) in zip(
            folds, inner, networks, heads, strict=True
        ):
            rows = samples.rows(fold.train)
            of_networks = of_kernels if trained else None  # unless they have held rows out
            if some:
                of_all = held_out_estimates(samples, some, trained, self._score_network)[rows]
                of_networks = np.where(np.isnan(of_all), of_kernels, of_all)
            chosen = [
                task.choose_thresholds(np.asarray(estimates), samples.labels[rows])
                for estimates in self._mixed(of_kernels, of_networks)
            ]
            yield MultiTargetState(head, trained, np.array(chosen) if task.has_thresholds else None)

    def _parts(self, features: Array, state: MultiTargetState) -> Float[jax.Array, "parts C"]:  # type: ignore[override]
        of_kernels = ensemble_estimates(state.kernels, flow_views(features))
        of_networks = self._mean_of_networks(features, state.networks) if state.networks else None
        estimates = jnp.stack(self._mixed(of_kernels, of_networks))
        return jax.vmap(self.task_type.thresholded)(estimates, state.thresholds)

    def predict(self, features: Array, state: MultiTargetState) -> Float[jax.Array, " C"]:  # type: ignore[override]
        return self._parts(features, state)[0]
