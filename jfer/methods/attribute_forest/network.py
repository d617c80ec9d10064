"""attribute-forest's network: crops, EfficientNet and attention, cut where its frozen part ends."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Float, Int, Real
from pydantic import Field

from jfer.config import Settings
from jfer.extraction.efficientnet_maps import (
    PICTURE_SIDE,
    AugmentSettings,
    BackboneSettings,
    FrozenMaps,
)
from jfer.extraction.still_faces import Pixels, Still
from jfer.models.efficientnet import EfficientNet, stage
from jfer.models.instance_attention import Fused, InstanceAttention
from jfer.tasks.classes import Classes
from jfer.training.variables import bind
from jfer.types import Array, Tree

type _FacesAndLabels = tuple[Real[jax.Array, "B ..."], Int[jax.Array, " B"]]


class FusionSettings(Settings):
    width: int = Field(256, ge=1, le=8192)
    """The length of a crop's feature."""
    size: int = Field(128, ge=1, le=8192)
    """The length of the reduced feature, which the forests see."""
    dropout: float = Field(0.3, ge=0, lt=1)
    """Before the softmax."""


class AttentionModel(nnx.Module):
    def __init__(self, network: Network, rngs: nnx.Rngs) -> None:
        self.backbone = network.backbone.late.build(rngs)
        self.fusion = InstanceAttention(
            network.backbone.instance_size,
            instances=network.crops,
            width=network.fusion.width,
            size=network.fusion.size,
            attention=network.attention,
            rngs=rngs,
        )
        # From zero, or Adam's first steps through three wide linear layers overshoot by far.
        self.classifier = nnx.Linear(
            network.fusion.size, network.classes, kernel_init=nnx.initializers.zeros, rngs=rngs
        )


class Embedding(NamedTuple):
    fused: Float[Array, " size"]
    face: Float[Array, " D"]  # the first instance, before fusion
    weights: Float[Array, " crops"]


class Network(Settings):
    """What is trained, on the results of its `extractor`. The forests replace its classifier."""

    backbone: BackboneSettings
    augment: AugmentSettings
    fusion: FusionSettings
    crops: int
    attention: bool
    classes: int = 0
    smoothing: float = 0

    def extractor(self) -> Still:
        if not self.backbone.frozen:
            return Pixels(rgb=self.backbone.colour)
        return FrozenMaps(backbone=self.backbone, augment=self.augment, crops=self.crops)

    def picture(self, features: np.ndarray) -> Real[np.ndarray, "H W c"]:
        """The face that some features are of."""
        if self.backbone.frozen:
            return features[0, -(PICTURE_SIDE**2) :].reshape(PICTURE_SIDE, PICTURE_SIDE, 1)
        return features.reshape(*features.shape[:2], -1)

    def build(self, rngs: nnx.Rngs) -> AttentionModel:
        return AttentionModel(self, rngs)

    def _trained_input(self, features: jax.Array, key: jax.Array | None) -> jax.Array:
        """One face as the first trained layer takes it. A key draws its augmentation."""
        backbone = self.backbone
        if not backbone.frozen:
            face = features.reshape(*features.shape[:2], -1)
            return backbone.images(
                face if key is None else self.augment.drawn(key, face), self.crops
            )
        view = 0 if key is None else jax.random.randint(key, (), 0, len(features))
        cached = features[view, : -(PICTURE_SIDE**2)].astype(jnp.float32)
        if backbone.frozen == backbone.last:
            return cached.reshape(self.crops, -1)
        images = 1 if backbone.shared else self.crops
        channels = stage(backbone.variant, backbone.frozen).channels
        side = math.isqrt(len(cached) // (images * channels))
        return cached.reshape(images, side, side, channels)

    def _instances(
        self, late: EfficientNet, features: jax.Array, key: jax.Array | None = None
    ) -> Float[jax.Array, "B crops D"]:
        keys = None if key is None else jax.random.split(key, len(features))
        inputs = jax.vmap(self._trained_input)(features, keys)
        if self.backbone.frozen == self.backbone.last:
            return inputs
        maps = late(inputs.reshape(-1, *inputs.shape[2:]), training=key is not None)
        maps = maps.reshape(len(features), -1, *maps.shape[1:])
        return jax.vmap(lambda one: self.backbone.instances(one, self.crops))(maps)

    def loss(
        self, model: AttentionModel, batch: _FacesAndLabels, key: jax.Array
    ) -> Float[jax.Array, ""]:
        features, labels = batch
        view_key, dropout_key = jax.random.split(key)
        fused = model.fusion(self._instances(model.backbone, features, view_key)).features
        kept = nnx.Dropout(self.fusion.dropout)(fused, rngs=dropout_key)
        targets = optax.smooth_labels(jax.nn.one_hot(labels, self.classes), self.smoothing)
        logits = model.classifier(kept).astype(jnp.float32)
        return optax.softmax_cross_entropy(logits, targets).mean()

    def validation_scores(
        self, model: AttentionModel, batch: _FacesAndLabels
    ) -> tuple[jax.Array, jax.Array]:
        features, labels = batch
        fused = model.fusion(self._instances(model.backbone, features)).features
        logits, task = model.classifier(fused), Classes.numbered(self.classes)
        return task.loss(logits, labels), task.validation_score(logits, labels)

    def embed(self, features: Array, params: Tree) -> Embedding:
        model = bind(self, params)
        instances = self._instances(model.backbone, jnp.asarray(features)[None])
        fused: Fused = model.fusion(instances)
        return Embedding(fused.features[0], instances[0, 0], fused.weights[0])

    def embed_face(self, features: Array, backbone: Tree) -> Float[jax.Array, " D"]:
        """`embed(...).face`, which needs only the backbone, and so no training."""
        late = self.backbone.late.holding(backbone)
        network = self if self.backbone.frozen else self.model_copy(update={"crops": 1})
        return network._instances(late, jnp.asarray(features)[None])[0, 0]
