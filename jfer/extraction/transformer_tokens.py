"""A vision transformer's frozen blocks, run once on each augmented view of a face."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, UInt8
from pydantic import Field

from jfer.config import Settings
from jfer.datasets.dataset import Stage
from jfer.errors import JferError
from jfer.extraction.efficientnet_maps import AugmentSettings
from jfer.extraction.still_faces import Still
from jfer.extraction.transformer_features import DINOV2, as_images, first_blocks
from jfer.store.transformer_files import TransformerFiles, holding
from jfer.types import Array, Tree


class TransformerSettings(Settings):
    """Which vision transformer, what it is shown, and how much of it is trained."""

    weights: str = DINOV2
    """A ViT or DINOv2: its name on the model hub, or its folder."""
    size: int = Field(84, ge=1, le=1024)
    """The side to which faces are resized, a multiple of the patches' side."""
    rgb: bool = False
    """Whether the network sees colour."""
    frozen: int = Field(4, ge=0)
    """So many blocks are not trained, and their tokens are cached. The patch embedding never is."""
    last: int = Field(9, ge=1)
    """The last block that is used, counted from 1."""

    def params(self) -> Tree:
        """The pretrained arrays, up to the last block that is used."""
        params = TransformerFiles.open(self.weights).params(self.size)
        if not self.frozen < self.last <= len(params["blocks"]):
            raise JferError(
                f"'{self.weights}' has {len(params['blocks'])} blocks. backbone.last, which is "
                f"{self.last}, must be at most that, and above backbone.frozen={self.frozen}."
            )
        return first_blocks(params, self.last)


class ViewSettings(Settings):
    """The fixed variants of a face that are cached, of which each training step draws one."""

    count: int = Field(2, ge=1, le=64)
    """The face itself, its mirror image, and then turned ones."""
    mirror: bool = True
    """Whether half of the variants are mirrored. A prediction is then the mean of both forms."""
    rotation: float = Field(10, ge=0, le=180)
    """The largest turn, in degrees."""


class FrozenTokens(Still):
    """For each view of the face, the tokens after the frozen blocks."""

    group_size: ClassVar[int] = 1
    can_centre: ClassVar[bool] = False

    backbone: TransformerSettings
    views: ViewSettings

    @property
    def colour(self) -> bool:  # type: ignore[override]
        return self.backbone.rgb

    def from_arrays(self, stage: Stage, arrays: np.ndarray) -> np.ndarray:
        raise JferError(f"This method cannot start from '{stage}'. Give it frames or files.")

    def constants(self) -> tuple[Tree]:
        # A network has at least one block, whether or not it is run.
        return (first_blocks(self.backbone.params(), max(1, self.backbone.frozen)),)

    def __call__(
        self, faces: UInt8[Array, "1 H W ..."], params: Tree
    ) -> Float[jax.Array, "views T D"]:
        network = holding(params)
        count, mirror, rotation = self.views.count, self.views.mirror, self.views.rotation
        augment = AugmentSettings(views=count, mirror=mirror, rotation=rotation)
        views = augment.fixed(jnp.asarray(faces).reshape(*faces.shape[1:3], -1))
        with jax.default_matmul_precision("highest"):
            tokens = network.embed(as_images(views, self.backbone.size))
            for block in list(network.blocks)[: self.backbone.frozen]:
                tokens = block(tokens)
        largest = float(jnp.finfo(jnp.float16).max)
        return tokens.clip(-largest, largest).astype(jnp.float16)  # which halves the cache
