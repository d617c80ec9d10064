"""Kernel machines on nine views of the flow, averaged with a few small networks."""

import copy
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Float
from pydantic import Field, PositiveInt, model_validator

from jfer.config import Settings
from jfer.datasets.dataset import Dataset
from jfer.features.flow_views import VIEW_NAMES, flow_views
from jfer.heads.kernel_ensemble import (
    Chosen,
    KernelEnsemble,
    KernelSettings,
    balanced_probabilities,
    candidates,
    class_prior,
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
from jfer.methods.inner_fits import ThresholdFolds, held_out_estimates, inner_folds
from jfer.methods.learning_curves import training_curves
from jfer.models import SSSNet
from jfer.parallel.mapping import map_samples
from jfer.parallel.threads import map_heads, workers_for
from jfer.reports.panels import Panel, Table
from jfer.tasks.task import Task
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
    """The networks, and their weight beside the kernel machines."""

    count: int = Field(3, ge=0, le=_MOST_NETWORKS)
    """0 leaves the kernel machines alone. If the share is `auto`, each network holds out another
    part of the training subjects."""
    widths: tuple[PositiveInt, PositiveInt, PositiveInt] = (32, 64, 128)
    """Of the two convolutions and the dense layer."""
    dropout: float = Field(0.5, ge=0, lt=1)
    """The rate after each of those layers."""
    share: Chosen = "auto"
    """The networks' weight in the mean. With `auto`, inner splits choose it, from 0 to 1."""

    @model_validator(mode="after")
    def _can_choose(self) -> Self:
        if self.count == 1 and self.share == "auto":
            raise ValueError("a single network holds nothing out, so give networks.share a number")
        return self


class FittedParts(NamedTuple):
    """A fold's two parts, and their held-out estimates of its training rows."""

    kernels: Any
    networks: tuple[FlowNetwork, ...]
    of_kernels: Float[np.ndarray, "n C"]
    of_networks: Float[np.ndarray, "n C"]

    def mixed(self, share: float) -> Float[np.ndarray, "n C"]:
        """The held-out estimates of the whole, if the networks have that share."""
        return self.of_kernels + share * (self.of_networks - self.of_kernels)


class EnsembleState(NamedTuple):
    """What one fold's fit gives. The prior is in `kernels`, and its `power` is for the report."""

    kernels: KernelEnsemble
    networks: tuple[FlowNetwork, ...]
    share: Float[Array, ""] | None = None
    power: Float[Array, ""] | None = None


class FlowEnsemble(FlowClassifier):
    """The method `flow-ensemble`, for classes. docs/flow.md describes it."""

    tasks: ClassVar[tuple[str, ...]] = ("classes",)

    flow: _EnsembleFlow = _EnsembleFlow()
    kernels: KernelSettings = KernelSettings()
    networks: NetworkSettings = NetworkSettings()
    train: _EnsembleTraining = _EnsembleTraining()

    def network(self, shape: tuple[int, ...], classes: int, rngs: nnx.Rngs) -> SSSNet:
        widths, dropout = self.networks.widths, self.networks.dropout
        return SSSNet(classes=classes, side=shape[0], widths=widths, dropout=dropout, rngs=rngs)

    def _workers(self, samples: int) -> int:
        # About this many float64 copies of the kernel matrix are alive at once.
        return workers_for(8 * (12 + 2 * len(self.kernels.ridge)) * samples**2)

    def check_size(self, dataset: Dataset) -> None:
        self._workers(len(dataset))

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

    def _network_splits(self, task: Task) -> int:
        """How many inner splits each get a network. With 0, the networks see all training rows."""
        return self.networks.count if self.networks.share == "auto" else 0

    def _fit_kernels(
        self, views: Sequence[np.ndarray], samples: Samples, fold: Fold
    ) -> tuple[Any, Float[np.ndarray, "n C"]]:
        """A fold's kernel machines, and their held-out estimates of its training rows."""
        rows, learn = samples.rows(fold.train), samples.rows(fold.learn)
        parts = samples.inner_parts(rows, self.kernels.inner_folds, fold.seed)
        labels, classes = samples.labels[rows], len(samples.classes)
        return fit_kernel_ensemble(views, rows, learn, labels, parts, classes, self.kernels)

    def _choose(self, fitted: FittedParts, labels: np.ndarray, task: Task) -> Tree:
        """The state with the share and the prior whose held-out decisions score best."""
        pairs = list(itertools.product(self._shares(fitted), candidates(self.kernels.prior)))
        priors = [class_prior(labels, len(task.names), power) for _, power in pairs]
        mixed = np.stack([fitted.mixed(share) for share, _ in pairs]) * np.stack(priors)[:, None]
        scores = task.scores(labels, task.decode(mixed))[task.headline.key]
        best = task.headline.best(scores.tolist())
        share, power = map(np.asarray, pairs[best])
        kernels = fitted.kernels._replace(prior=priors[best])
        return EnsembleState(kernels, fitted.networks, share, power)

    def _shares(self, fitted: FittedParts) -> tuple[float, ...]:
        return candidates(self.networks.share) if fitted.networks else (0.0,)

    def fit(self, samples: Samples, folds: Sequence[Fold], workspace: Workspace) -> Iterator[Tree]:
        workers = self._workers(len(samples.ids))
        views = map_samples(flow_views, samples.features)
        splits = self._network_splits(samples.task)
        inner = [inner_folds(samples, fold, splits) for fold in folds]
        members = [some or self._members(fold) for fold, some in zip(folds, inner, strict=True)]
        networks = self._train_members(samples, members, workspace)
        fit_kernels = functools.partial(self._fit_kernels, views, samples)
        heads = map_heads(fit_kernels, folds, workers=workers)
        for fold, some, trained, (head, of_kernels) in zip(
            folds, inner, networks, heads, strict=True
        ):
            rows, of_networks = samples.rows(fold.train), of_kernels  # unless they held rows out
            if some:
                held_out = held_out_estimates(samples, some, trained, self._score_network)[rows]
                of_networks = np.where(np.isnan(held_out), of_kernels, held_out)
            fitted = FittedParts(head, trained, of_kernels, of_networks)
            yield self._choose(fitted, samples.labels[rows], samples.task)

    def _share_of(self, state: Tree) -> Any:
        """A model that was saved before the share was chosen has it in its config."""
        return self.networks.share if state.share is None else state.share

    def _parts(self, features: Array, state: EnsembleState) -> Float[jax.Array, "parts C"]:
        """The probabilities of the whole, then of the kernel machines and of any networks."""
        parts = [balanced_probabilities(state.kernels, flow_views(features))]
        whole = parts[0]
        if state.networks:
            parts.append(self._mean_of_networks(features, state.networks))
            whole += self._share_of(state) * (parts[1] - whole)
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
        if not self.task_type.is_multi_target:
            found["prior"] = state.power
        if not state.networks:
            return found
        found["share"] = state.share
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
