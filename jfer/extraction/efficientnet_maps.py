"""EfficientNet's frozen stages, run once on each augmented view of a face."""

import functools
import itertools
import math
from typing import Any, Self

import dm_pix
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Float, Real, UInt8
from pydantic import Field, model_validator

from jfer.config import Settings
from jfer.extraction.still_faces import Still
from jfer.features.crops import face_crops
from jfer.models.efficientnet import STAGES, EfficientNet, Variant, stage
from jfer.models.efficientnet.weights import efficientnet_state
from jfer.store.weight_files import pretrained, read_only
from jfer.training.variables import bind
from jfer.types import Array, Tree

_HUB_NAMES = frozendict(
    b0="timm/efficientnet_b0.ra_in1k",
    b1="timm/efficientnet_b1.ft_in1k",
    b2="timm/efficientnet_b2.ra_in1k",
    b3="timm/efficientnet_b3.ra2_in1k",
)
PICTURE_SIDE = 48  # the side of the grey copy that is cached beside a face's maps, for the report


class Stages(Settings):
    """A run of EfficientNet's stages, which may be empty."""

    variant: Variant
    first: int
    last: int

    def build(self, rngs: nnx.Rngs) -> EfficientNet:
        return EfficientNet(self.variant, first=self.first, last=self.last, rngs=rngs)

    def holding(self, weights: Tree) -> EfficientNet:
        """The network with those weights."""
        return bind(self, weights)

    def load(self, weights: str) -> Tree:
        """These stages' arrays, from `imagenet`, `random`, a file or a name on the model hub."""
        if self.first > self.last:
            return {}
        if weights == "random":
            return _random_weights(self)
        source = _HUB_NAMES[self.variant] if weights == "imagenet" else weights
        return pretrained(
            source, efficientnet_state, variant=self.variant, first=self.first, last=self.last
        )


@functools.lru_cache(maxsize=4)
def _random_weights(stages: Stages) -> Tree:
    def draw() -> Tree:
        return nnx.to_pure_dict(nnx.state(stages.build(nnx.Rngs(0))))

    return read_only(jax.device_get(jax.jit(draw)()))


class BackboneSettings(Settings):
    """Which EfficientNet, how much of it is used and frozen, and what it is shown."""

    variant: Variant = "b3"
    """Which EfficientNet."""
    weights: str = "imagenet"
    """A name on the model hub, a safetensors file, `random`, or `imagenet` for timm's
    `efficientnet_b0.ra_in1k`, `b1.ft_in1k`, `b2.ra_in1k` or `b3.ra2_in1k`."""
    colour: bool = True
    """Whether faces are RGB, and not grey."""
    size: int = Field(112, ge=8, le=1024)
    """The side to which each crop is resized."""
    frozen: int = Field(0, ge=0, le=STAGES)
    """Stages up to this one are not trained, and their maps are cached."""
    last: int = Field(STAGES, ge=1, le=STAGES)
    """The last stage used: 1 is the stem, 2 to 8 the blocks, and 9 the final 1×1 convolution."""
    shared: bool = False
    """Run the backbone once, on the whole face, and cut the crops from its last map."""
    grid: int = Field(1, ge=1, le=16)
    """A crop's last map is averaged to this many cells a side."""

    @model_validator(mode="after")
    def _frozen_stages_exist(self) -> Self:
        if self.frozen > self.last:
            raise ValueError(f"backbone.frozen is {self.frozen}, but backbone.last is {self.last}")
        return self

    @property
    def early(self) -> Stages:
        """The frozen stages."""
        return Stages(variant=self.variant, first=1, last=self.frozen)

    @property
    def late(self) -> Stages:
        """The stages that are trained."""
        return Stages(variant=self.variant, first=self.frozen + 1, last=self.last)

    @property
    def instance_size(self) -> int:
        """The number of features of one crop."""
        return self.grid**2 * stage(self.variant, self.last).channels

    def images(self, face: Real[Array, "H W ..."], crops: int) -> Float[jax.Array, "n S S c"]:
        """What the first stage sees of a face."""
        face = face.reshape(*face.shape[:2], -1)
        return face_crops(face, self.size, count=1 if self.shared else crops)

    def instances(self, maps: Float[Array, "n h w C"], crops: int) -> Float[jax.Array, "crops D"]:
        """The last stage's maps of one face's `images`, averaged to a grid for each crop."""
        count = crops if self.shared else 1
        grids = jax.vmap(lambda one: face_crops(one, self.grid, count=count))(maps)
        return grids.reshape(crops, -1)


class AugmentSettings(Settings):
    """Mirroring and rotation: drawn at each step, or as fixed views where stages are frozen."""

    rotation: float = Field(10, ge=0, le=180)
    """The largest random turn, in degrees."""
    mirror: bool = True
    """Whether to mirror half of the faces."""
    views: int = Field(4, ge=1, le=64)
    """With frozen stages, how many fixed variants of each face are cached: itself, its mirror
    image, and then turned ones."""

    def _rotated(self, face: jax.Array, degrees: Any) -> jax.Array:
        return dm_pix.rotate(face.astype(jnp.float32), degrees * math.pi / 180, mode="nearest")

    def drawn(self, key: jax.Array, face: Real[jax.Array, "H W c"]) -> Float[jax.Array, "H W c"]:
        """The face, mirrored and rotated at random."""
        mirror_key, turn_key = jax.random.split(key)
        probability = 0.5 if self.mirror else 0.0
        face = dm_pix.random_flip_left_right(mirror_key, face, probability=probability)
        return self._rotated(face, self.rotation * jax.random.uniform(turn_key, minval=-1))

    def fixed(self, face: Real[jax.Array, "H W c"]) -> Float[jax.Array, "views H W c"]:
        """The face, its mirror image, and then each in turn at evenly spread angles."""
        upright = [face, dm_pix.flip_left_right(face)] if self.mirror else [face]
        angles = np.linspace(1, -1, max(0, self.views - len(upright))) * self.rotation
        rotated = list(map(self._rotated, itertools.cycle(upright), angles.tolist()))
        return jnp.stack([*upright, *rotated][: self.views], dtype=jnp.float32)


class FrozenMaps(Still):
    """For each view of the face, what the frozen stages make of it, and then a small picture."""

    backbone: BackboneSettings
    augment: AugmentSettings
    crops: int

    @property
    def colour(self) -> bool:  # type: ignore[override]
        return self.backbone.colour

    @property
    def draws_weights(self) -> bool:  # type: ignore[override]
        return self.backbone.weights == "random"

    @property
    def can_centre(self) -> bool:  # type: ignore[override]
        return (
            self.backbone.frozen == self.backbone.last
        )  # later stages expect the maps as they are

    def centre(self, features: Float[np.ndarray, "N ..."]) -> Float[np.ndarray, "N ..."]:
        if features.ndim == 2:  # ready features, which have no picture
            return super().centre(features)
        maps, pictures = np.split(features, [-(PICTURE_SIDE**2)], axis=-1)
        return np.concatenate([super().centre(maps), pictures], axis=-1)

    def constants(self) -> tuple[Tree, ...]:
        return (self.backbone.early.load(self.backbone.weights),)

    def __call__(self, faces: UInt8[Array, "1 H W ..."], weights: Tree) -> jax.Array:
        backbone = self.backbone

        def describe(view: jax.Array) -> jax.Array:
            maps = backbone.early.holding(weights)(backbone.images(view, self.crops))
            if backbone.frozen == backbone.last:
                maps = backbone.instances(maps, self.crops)
            picture = face_crops(view, PICTURE_SIDE, count=1).mean(-1)
            return jnp.concatenate([maps.ravel(), picture.ravel()])

        face = jnp.asarray(faces).reshape(*faces.shape[1:3], -1)
        largest = float(jnp.finfo(jnp.float16).max)
        views = jax.vmap(describe)(self.augment.fixed(face))
        return views.clip(-largest, largest).astype(jnp.float16)
