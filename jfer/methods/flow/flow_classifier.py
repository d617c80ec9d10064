"""A base for networks on onset-to-apex flow with optical strain."""

import copy
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from pydantic import Field

from jfer.config import Settings
from jfer.extraction.apex_flow import SMALLEST_SIDE, StrainFlow
from jfer.features import flow as flows
from jfer.methods.classifier import Classifier, ClassifierTraining
from jfer.methods.contract import Fold, Samples, Workspace
from jfer.methods.inner_fits import Thresholded, split_thresholds
from jfer.parallel.mapping import map_samples
from jfer.training.loop import Trained
from jfer.types import Array, Details, Tree

type Scaling = Literal["minmax", "centred", "standard"]


class StrainFlowSettings(Settings):
    size: int = Field(SMALLEST_SIDE, ge=SMALLEST_SIDE, le=256)
    """The side of the flow. Smaller `flow` arrays keep their size, down to 28."""
    normalize: Scaling = "minmax"
    """What a network sees of each channel: `minmax` scales it from 0 to 1, `centred` also subtracts
    its median, and `standard` scales it as flow-ensemble's kernel machines do."""

    @property
    def zero(self) -> float:
        """The value of u that mirroring leaves as it is."""
        return 0.5 if self.normalize == "minmax" else 0

    def __call__(self, flow: Float[Array, "H W 3"]) -> Float[jax.Array, "H W 3"]:
        if self.normalize == "minmax":
            return flows.normalize_flow(flow)
        return (
            flows.centre_flow(flow) if self.normalize == "centred" else flows.standardize_flow(flow)
        )


class FlowTraining(ClassifierTraining):
    weight_decay: float = Field(1e-3, ge=0)
    mirror: bool = False
    """Mirror half of the training flows, which also reverses u, and predict on both forms."""
    shift: int = Field(0, ge=0, le=SMALLEST_SIDE // 2)
    """Move each training flow by up to this many of its pixels."""


class FlowNetwork(NamedTuple):
    trained: Trained
    grid: Float[Array, " side"]  # its length is the side of the flows that it was trained on


class FlowClassifier(Classifier):
    """Give it a `network` on (side, side, 3)."""

    flow: StrainFlowSettings = StrainFlowSettings()
    train: FlowTraining = FlowTraining()

    def extractor(self) -> StrainFlow:
        return StrainFlow(size=self.flow.size)

    def augment(self, key: jax.Array, features: Array) -> Array:
        mirror, shift = self.train.mirror, self.train.shift
        return flows.augment_flow(key, features, mirror=mirror, shift=shift, zero=self.flow.zero)

    def _train_networks(
        self, samples: Samples, folds: Sequence[Fold], workspace: Workspace
    ) -> Iterator[Tree]:
        # Scaled here and not in `inputs`, which would find every median anew in each epoch.
        scaled = copy.replace(samples, features=map_samples(self.flow, samples.features))
        start = copy.replace(workspace, start=workspace.start and workspace.start.trained)
        grid = np.zeros(samples.features.shape[1], np.float32)
        networks = super()._train_networks(scaled, folds, start)
        return (FlowNetwork(trained, grid) for trained in networks)

    def _network_estimates(self, features: Array, state: FlowNetwork) -> Float[jax.Array, " C"]:
        scaled = self.flow(flows.resize_flow(features, len(state.grid)))
        mirrored = [flows.mirror_flow(scaled, zero=self.flow.zero)] if self.train.mirror else []
        variants = jnp.stack([scaled, *mirrored])
        return jax.vmap(super()._network_estimates, (0, None))(variants, state.trained).mean(0)

    def _network_embedding(self, features: Array, state: FlowNetwork) -> Float[jax.Array, " E"]:
        scaled = self.flow(flows.resize_flow(features, len(state.grid)))
        return super()._network_embedding(scaled, state.trained)

    def predict(self, features: Array, state: FlowNetwork | Thresholded) -> Float[jax.Array, " C"]:  # type: ignore[override]
        # A saved model finds its records by this signature.
        return super().predict(features, state)  # type: ignore[arg-type]

    def details(self, state: Tree, test_features: np.ndarray) -> Details:
        return super().details(split_thresholds(state)[0].trained, test_features)
