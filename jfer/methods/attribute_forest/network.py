"""attribute-forest's network: crops, EfficientNet and attention, cut where its frozen part ends."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import dm_pix
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Float, Int, Real, UInt8
from pydantic import Field, model_validator

from jfer.config import Settings
from jfer.datasets.dataset import Stage
from jfer.extraction.extractor import Extractor
from jfer.features.crops import face_crops
from jfer.media.spans import Span
from jfer.methods.classifier import loss_and_hits
from jfer.models.efficientnet import STAGES, EfficientNet, Variant, stage
from jfer.models.efficientnet_weights import efficientnet_state
from jfer.models.instance_attention import Fused, InstanceAttention
from jfer.store.weights import load_weights
from jfer.training.loop import bind
from jfer.types import Array, Tree

_HUB_NAMES = frozendict(
    b0="timm/efficientnet_b0.ra_in1k",
    b1="timm/efficientnet_b1.ft_in1k",
    b2="timm/efficientnet_b2.ra_in1k",
    b3="timm/efficientnet_b3.ra2_in1k",
)
_PICTURE = 48  # the side of the grey copy that is cached beside a face's maps, for the report

type Batch = tuple[Real[jax.Array, "B ..."], Int[jax.Array, " B"]]


class Stages(Settings):
    """A run of EfficientNet's stages, which may be empty."""

    variant: Variant
    first: int
    last: int

    def build(self, rngs: nnx.Rngs) -> EfficientNet:
        return EfficientNet(self.variant, first=self.first, last=self.last, rngs=rngs)

    def holding(self, weights: Tree) -> EfficientNet:
        return bind(self, weights)

    def _drawn(self) -> Tree:
        return nnx.to_pure_dict(nnx.state(self.build(nnx.Rngs(0))))

    def load(self, weights: str) -> Tree:
        if self.first > self.last:
            return {}
        if weights == "random":
            return jax.device_get(jax.jit(self._drawn)())
        arrays = load_weights(_HUB_NAMES[self.variant] if weights == "imagenet" else weights)
        return efficientnet_state(arrays, self.variant, first=self.first, last=self.last)


class BackboneSettings(Settings):
    variant: Variant = "b3"
    weights: str = "imagenet"
    colour: bool = True
    size: int = Field(112, ge=8, le=1024)
    frozen: int = Field(0, ge=0, le=STAGES)
    last: int = Field(STAGES, ge=1, le=STAGES)
    shared: bool = False
    grid: int = Field(1, ge=1, le=16)

    @model_validator(mode="after")
    def _frozen_stages_exist(self) -> Self:
        if self.frozen > self.last:
            raise ValueError(f"backbone.frozen is {self.frozen}, but backbone.last is {self.last}")
        return self

    @property
    def early(self) -> Stages:
        return Stages(variant=self.variant, first=1, last=self.frozen)

    @property
    def late(self) -> Stages:
        return Stages(variant=self.variant, first=self.frozen + 1, last=self.last)

    @property
    def instance_size(self) -> int:
        return self.grid**2 * stage(self.variant, self.last).channels

    def images(self, face: Real[Array, "H W ..."], crops: int) -> Float[jax.Array, "n S S c"]:
        """What the first stage sees of a face."""
        face = face.reshape(*face.shape[:2], -1)
        return face_crops(face, self.size, count=1 if self.shared else crops)

    def instances(self, maps: Float[Array, "n h w C"], crops: int) -> Float[jax.Array, "crops D"]:
        """The last stage's maps of one face's `images`, averaged to a grid for each crop."""
        count = crops if self.shared else 1
        return jax.vmap(lambda one: face_crops(one, self.grid, count=count))(maps).reshape(
            crops, -1
        )


class AugmentSettings(Settings):
    rotation: float = Field(10, ge=0, le=180)
    mirror: bool = True
    views: int = Field(4, ge=1, le=64)

    def _turned(self, face: jax.Array, degrees: Any) -> jax.Array:
        return dm_pix.rotate(face.astype(jnp.float32), degrees * math.pi / 180, mode="nearest")

    def drawn(self, key: jax.Array, face: Real[jax.Array, "H W c"]) -> Float[jax.Array, "H W c"]:
        mirror_key, turn_key = jax.random.split(key)
        face = dm_pix.random_flip_left_right(mirror_key, face, probability=0.5 * self.mirror)
        return self._turned(face, self.rotation * jax.random.uniform(turn_key, minval=-1))

    def fixed(self, face: Real[jax.Array, "H W c"]) -> Float[jax.Array, "views H W c"]:
        """The face, its mirror image, and then those by turns at evenly spread angles."""
        upright = [face, dm_pix.flip_left_right(face)][: 1 + self.mirror]
        angles = np.linspace(1, -1, max(0, self.views - len(upright))) * self.rotation
        turned = [self._turned(upright[i % len(upright)], a) for i, a in enumerate(angles.tolist())]
        return jnp.stack([*upright, *turned][: self.views], dtype=jnp.float32)


class Still(Extractor):
    """One face: the picture, or a clip's apex."""

    def pick(self, span: Span) -> Sequence[int]:
        return [span.apex]


class Pixels(Still):
    yields: ClassVar[Stage] = "image"
    rgb: bool

    @property
    def colour(self) -> bool:  # type: ignore[override]
        return self.rgb

    def __call__(self, faces: UInt8[Array, "1 H W ..."]) -> UInt8[jax.Array, "H W ..."]:
        return jnp.asarray(faces[0])


class FrozenMaps(Still):
    """For each view of the face, what the frozen stages make of it, and then a small picture."""

    backbone: BackboneSettings
    augment: AugmentSettings
    crops: int

    @property
    def colour(self) -> bool:  # type: ignore[override]
        return self.backbone.colour

    def constants(self) -> tuple[Tree, ...]:
        return (self.backbone.early.load(self.backbone.weights),)

    def __call__(self, faces: UInt8[Array, "1 H W ..."], weights: Tree) -> jax.Array:
        backbone = self.backbone

        def describe(view: jax.Array) -> jax.Array:
            maps = backbone.early.holding(weights)(backbone.images(view, self.crops))
            if backbone.frozen == backbone.last:
                maps = backbone.instances(maps, self.crops)
            picture = face_crops(view, _PICTURE, count=1).mean(-1)
            return jnp.concatenate([maps.ravel(), picture.ravel()])

        face = jnp.asarray(faces).reshape(*faces.shape[1:3], -1)
        largest = float(jnp.finfo(jnp.float16).max)
        views = jax.vmap(describe)(self.augment.fixed(face))
        return views.clip(-largest, largest).astype(jnp.float16)


class FusionSettings(Settings):
    width: int = Field(256, ge=1, le=8192)
    size: int = Field(128, ge=1, le=8192)
    dropout: float = Field(0.3, ge=0, lt=1)


class Model(nnx.Module):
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
            return features[0, -(_PICTURE**2) :].reshape(_PICTURE, _PICTURE, 1)
        return features.reshape(*features.shape[:2], -1)

    def build(self, rngs: nnx.Rngs) -> Model:
        return Model(self, rngs)

    def _entering(self, features: jax.Array, key: jax.Array | None) -> jax.Array:
        """One face as the first trained layer takes it. A key draws its augmentation."""
        backbone = self.backbone
        if not backbone.frozen:
            face = features.reshape(*features.shape[:2], -1)
            return backbone.images(
                face if key is None else self.augment.drawn(key, face), self.crops
            )
        view = 0 if key is None else jax.random.randint(key, (), 0, len(features))
        cached = features[view, : -(_PICTURE**2)].astype(jnp.float32)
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
        entering = jax.vmap(self._entering)(features, keys)
        if self.backbone.frozen == self.backbone.last:
            return entering
        maps = late(entering.reshape(-1, *entering.shape[2:]), training=key is not None)
        maps = maps.reshape(len(features), -1, *maps.shape[1:])
        return jax.vmap(lambda one: self.backbone.instances(one, self.crops))(maps)

    def loss(self, model: Model, batch: Batch, key: jax.Array) -> Float[jax.Array, ""]:
        (features, labels), (view_key, dropout_key) = batch, jax.random.split(key)
        fused = model.fusion(self._instances(model.backbone, features, view_key)).features
        kept = nnx.Dropout(self.fusion.dropout)(fused, rngs=dropout_key)
        targets = optax.smooth_labels(jax.nn.one_hot(labels, self.classes), self.smoothing)
        return optax.softmax_cross_entropy(
            model.classifier(kept).astype(jnp.float32), targets
        ).mean()

    def judge(self, model: Model, batch: Batch) -> tuple[jax.Array, jax.Array]:
        features, labels = batch
        fused = model.fusion(self._instances(model.backbone, features)).features
        return loss_and_hits(model.classifier(fused), labels)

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
