"""Kernel machines on nine views of the flow, averaged with a few small networks."""

import copy
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Float
from pydantic import Field, PositiveInt

from jfer.config import Settings
from jfer.features.flow_views import VIEW_NAMES, flow_views
from jfer.heads.kernel_ensemble import (
    KernelEnsemble,
    KernelSettings,
    balanced_probabilities,
    fit_kernel_ensemble,
)
from jfer.methods.contract import Fold, Method, Outputs, Samples, Workspace
from jfer.methods.flow.flow_classifier import (
    FlowClassifier,
    FlowNetwork,
    FlowTraining,
    Scaling,
    StrainFlowSettings,
)
from jfer.methods.inner_fits import ThresholdFolds
from jfer.methods.learning_curves import training_curves
from jfer.models import SSSNet
from jfer.parallel.mapping import map_samples
from jfer.parallel.threads import map_heads, workers_for
from jfer.reports.panels import Panel, Table
from jfer.types import Array, Columns, Details, Tree

_MOST_NETWORKS = 64


class _EnsembleFlow(StrainFlowSettings):
    normalize: Scaling = "centred"


class _EnsembleTraining(FlowTraining):
    epochs: int = Field(40, ge=1, le=100_000)
    learning_rate: float = Field(2e-3, gt=0)
    schedule: Literal["constant", "cosine"] = "cosine"
    balance: bool = True
    mirror: bool = True
    shift: int = Field(2, ge=0, le=14)
    threshold_folds: ThresholdFolds = 4


class NetworkSettings(Settings):
    count: int = Field(2, ge=0, le=_MOST_NETWORKS)
    widths: tuple[PositiveInt, PositiveInt, PositiveInt] = (32, 64, 128)
    dropout: float = Field(0.5, ge=0, lt=1)
    share: float = Field(0.5, ge=0, le=1)


class EnsembleState(NamedTuple):
    kernels: KernelEnsemble
    networks: tuple[FlowNetwork, ...]


class FlowEnsemble(FlowClassifier):
    """The method `flow-ensemble`, for classes. docs/flow-ensemble.md has its keys."""

    tasks: ClassVar[tuple[str, ...]] = ("classes",)

    flow: _EnsembleFlow = _EnsembleFlow()
    kernels: KernelSettings = KernelSettings()
    networks: NetworkSettings = NetworkSettings()
    train: _EnsembleTraining = _EnsembleTraining()

    def network(self, shape: tuple[int, ...], classes: int, rngs: nnx.Rngs) -> SSSNet:
        widths, dropout = self.networks.widths, self.networks.dropout
        return SSSNet(classes=classes, side=shape[0], widths=widths, dropout=dropout, rngs=rngs)

    def _workers(self, samples: Samples) -> int:
        # About this many float64 copies of the kernel matrix are alive at once.
        return workers_for(8 * (12 + 2 * len(self.kernels.ridge)) * len(samples.labels) ** 2)

    def _members(self, fold: Fold) -> list[Fold]:
        """The fold once for each network, each time with another seed."""
        first = fold.seed * _MOST_NETWORKS
        return [copy.replace(fold, seed=first + member) for member in range(self.networks.count)]

    def _train_members(
        self, samples: Samples, members: Sequence[Sequence[Fold]], workspace: Workspace
    ) -> list[tuple[FlowNetwork, ...]]:
        """A network for each member of each fold, all trained together."""
        saved = workspace.start.networks if workspace.start else ()
        start = copy.replace(workspace, start=saved[0] if saved else None)
        everyone = [member for some in members for member in some]
        trained = self._train_networks(samples, everyone, start) if everyone else iter(())
        return [tuple(itertools.islice(trained, len(some))) for some in members]

    def _mean_of_networks(
        self, features: Array, networks: Sequence[FlowNetwork]
    ) -> Float[jax.Array, " C"]:
        stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *networks)
        return jax.lax.map(functools.partial(self._network_estimates, features), stacked).mean(0)

    def fit(self, samples: Samples, folds: Sequence[Fold], workspace: Workspace) -> Iterator[Tree]:
        workers, views = self._workers(samples), map_samples(flow_views, samples.features)

        def fit_kernels(fold: Fold) -> KernelEnsemble:
            rows, learn = samples.rows(fold.train), samples.rows(fold.learn)
            parts = samples.inner_parts(rows, self.kernels.inner_folds, fold.seed)
            labels, classes = samples.labels[rows], len(samples.classes)
            return fit_kernel_ensemble(views, rows, learn, labels, parts, classes, self.kernels)

        networks = self._train_members(samples, [*map(self._members, folds)], workspace)
        return map(
            EnsembleState, map_heads(fit_kernels, folds, workers=workers), networks, strict=True
        )

    def _parts(self, features: Array, state: EnsembleState) -> Float[jax.Array, "parts C"]:
        """The probabilities of the whole, then of the kernel machines and of any networks."""
        parts = [balanced_probabilities(state.kernels, flow_views(features))]
        whole = parts[0]
        if state.networks:
            parts.append(self._mean_of_networks(features, state.networks))
            whole += self.networks.share * (parts[1] - whole)
        weighted = jnp.stack([whole, *parts]) * state.kernels.prior[None]
        return weighted / jnp.maximum(weighted.sum(1, keepdims=True), jnp.finfo(jnp.float32).tiny)

    def predict(self, features: Array, state: EnsembleState) -> Float[jax.Array, " C"]:  # type: ignore[override]
        return self._parts(features, state)[0]

    def score(self, state: Tree, features: np.ndarray, known: Columns) -> Float[np.ndarray, "N C"]:
        return map_samples(self._parts, features, shared=(state,))[:, 0]  # as `details` compiles it

    def outputs(self, state: Tree, features: np.ndarray, known: Columns) -> Outputs:
        """The embedding is the first network's, and without networks it is the flow."""
        if not state.networks:
            return Method.outputs(self, state, features, known)
        embeddings = map_samples(self._network_embedding, features, shared=(state.networks[0],))
        return Outputs(self.score(state, features, known), embeddings)

    def details(self, state: Tree, test_features: np.ndarray) -> Details:
        head = state.kernels
        outputs = map_samples(self._parts, test_features, shared=(state,))
        found = {
            "weights": head.weights.reshape(len(VIEW_NAMES), -1).mean(1),  # over any targets
            "grid": np.array([(machine.gamma, machine.ridge) for machine in head.machines]),
            "decisions": self.task_type.numbered(outputs.shape[-1]).decode(outputs),
        }
        if not state.networks:
            return found
        return {**found, **super().details(state.networks[0], test_features)}

    def panels(
        self, samples: Samples, folds: Sequence[Fold], details: Sequence[Details]
    ) -> Sequence[Panel]:
        labels = np.concatenate([samples.labels[fold.test] for fold in folds])
        decisions = np.concatenate([fold["decisions"] for fold in details]).swapaxes(0, 1)
        gamma, ridge = np.median([fold["grid"] for fold in details], axis=0).T
        weights = np.stack([fold["weights"] for fold in details])
        return [
            Table(
                "The parts alone",
                "On the test samples. Choosing a part by this table would be tuning on them.",
                {
                    "Part": ["Both", "Kernel machines", "Networks"][: len(decisions)],
                    **samples.task.score_table([(labels, one) for one in decisions]),
                },
            ),
            Table(
                "The views",
                "What the inner splits chose for each view's kernel machine: medians over folds.",
                {
                    "View": VIEW_NAMES,
                    "Weight": np.median(weights, axis=0),
                    "Gamma": gamma,
                    "Ridge": ridge,
                },
            ),
            *(training_curves(details, samples.task) if self.networks.count else ()),
        ]
