"""attribute-forest's config, the state that it fits, and the steps that fit and predict share."""

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float, Int
from pydantic import Field

from jfer.config import Settings, TrainSettings
from jfer.extraction.efficientnet_maps import AugmentSettings, BackboneSettings
from jfer.features.crops import CROPS
from jfer.heads.forest import Forest, ForestSettings, forest_probabilities
from jfer.heads.forest_conditional import ConditionalForest
from jfer.heads.rbf import RbfSettings, RbfSvm
from jfer.methods.attribute_forest.groups import AttributeSettings, Estimator
from jfer.methods.attribute_forest.network import (
    Embedding,
    FusionSettings,
    Network,
)
from jfer.methods.contract import Method
from jfer.training.loop import Trained
from jfer.types import Array


class FeatureSettings(Settings):
    """What the classifier sees: the network's features, or one of the ablations'."""

    kind: Literal["attention", "instances", "face", "hog", "sift", "gabor", "geometry"] = (
        "attention"
    )
    """`attention` weighs the seven crops, `instances` weighs them equally, and `face` takes one.
    The others need no network; `geometry` is the distances between `landmarks`."""


class ClassifierSettings(Settings):
    """The head: a forest for each group, one forest, or an RBF SVM."""

    kind: Literal["conditional", "forest", "svm"] = "conditional"
    """A forest for each group, one pooled forest, or an RBF SVM with the `svm` keys."""


class BalanceSettings(Settings):
    """The most training faces to use, drawn evenly from the groups and classes."""

    faces: int = Field(96_000, ge=16)
    """Of more training faces, so many are drawn, evenly over groups and then classes. For the draw,
    faces with no attributes get a group from a forest on the untrained backbone."""


class FineTuning(TrainSettings):
    """How the network is trained."""

    epochs: int = Field(17, ge=1, le=100_000)
    schedule: Literal["constant", "cosine"] = "cosine"
    precision: Literal["float32", "bfloat16", "auto"] = "auto"
    validation: float = Field(0.1, ge=0, le=0.5)
    """The share of the training faces that chooses the epoch. The forests see them too."""
    smoothing: float = Field(0, ge=0, lt=1)
    """Label smoothing."""


class AttributeForestState(NamedTuple):
    """What one fold's fit gives."""

    network: Trained | None  # none where the features are ready
    attributes: Estimator | None  # none where all faces are one group
    head: ConditionalForest | RbfSvm
    faces: Int[Array, ""]  # how many the head was fitted on
    features: Int[Array, ""]  # and how many it sees of each


class Recipe(Method):
    """The config, which the fit's helpers can import without the method itself."""

    features: FeatureSettings = FeatureSettings()
    backbone: BackboneSettings = BackboneSettings()
    fusion: FusionSettings = FusionSettings()
    augment: AugmentSettings = AugmentSettings()
    train: FineTuning = FineTuning()
    balance: BalanceSettings = BalanceSettings()
    attributes: AttributeSettings = AttributeSettings()
    classifier: ClassifierSettings = ClassifierSettings()
    forest: ForestSettings = ForestSettings()
    svm: RbfSettings = RbfSettings()

    @property
    def conditions(self) -> bool:
        """Whether groups of people get forests of their own."""
        return self.classifier.kind == "conditional" and self.attributes.condition != "none"

    def network(self, classes: int = 0) -> Network:
        return Network(
            backbone=self.backbone,
            augment=self.augment,
            fusion=self.fusion,
            crops=1 if self.features.kind == "face" else len(CROPS),
            attention=self.features.kind == "attention",
            classes=classes,
            smoothing=self.train.smoothing,
        )

    def embed(self, features: Array, trained: Trained | None) -> Embedding:
        if trained is None:
            return Embedding(features, features, jnp.zeros(0))
        classes = len(trained.params["classifier"]["bias"])
        return self.network(classes).embed(features, trained.params)

    def shares(self, features: Array, forest: Forest) -> Float[jax.Array, " groups"]:
        """The probability of each group, from the attribute forest."""
        return forest_probabilities(forest, features, self.forest.depth)
