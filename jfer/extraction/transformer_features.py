"""A frozen vision transformer's tokens: pooled into features, or whole for later blocks."""

from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Real
from pydantic import Field, PositiveInt

from jfer.errors import JferError
from jfer.extraction.extractor import PooledExtractor
from jfer.media.spans import Span
from jfer.store.transformer_files import TransformerFiles, holding
from jfer.types import Array, Tree

DINOV2 = "facebook/dinov2-small"
POOLINGS = ("mean", "spread", "change")


def as_images(faces: Real[Array, "T H W ..."], side: int) -> Float[jax.Array, "T S S 3"]:
    """Grey or RGB faces as RGB images of that side."""
    channels = jnp.asarray(faces, jnp.float32).reshape(*faces.shape[:3], -1)
    resized = jax.image.resize(channels, (len(faces), side, side, channels.shape[-1]), "linear")
    return jnp.broadcast_to(resized, (len(faces), side, side, 3))


def first_blocks(params: Tree, count: int) -> Tree:
    """A transformer's arrays without its later blocks, which need then not be hashed or saved."""
    return params | {"blocks": {index: params["blocks"][index] for index in range(count)}}


def _cell_means(patches: int, cells: int) -> Float[np.ndarray, "cells patches"]:
    """The matrix that averages a square of patches over each of a square of cells."""
    fine = np.repeat(np.eye(patches), cells, axis=0)
    along_a_side = fine.reshape(cells, patches, patches).mean(1)
    return np.kron(along_a_side, along_a_side).astype(np.float32)


class TransformerFeatures(PooledExtractor):
    """The features of a frozen ViT or DINOv2, for a still or a clip.

    A face is described by the class token and the mean of the patch tokens in each cell of a
    grid, after each of some blocks and the network's last norm. A sample's features are three such
    descriptions, joined: their mean over its frames, their standard deviation, and their change
    from the onset to the apex. Of a still the last two are zero, and `frames=1` leaves them out.

    Example:
        >>> features = TransformerFeatures(weights="facebook/dinov2-small", blocks=[12], frames=1)
        >>> features.pick(Span(onset=0, apex=7, offset=20))
        [7]
    """

    group_size: ClassVar[int] = 1

    weights: str = DINOV2
    """A ViT or DINOv2: its name on the model hub, or its folder."""
    size: int = Field(112, ge=1, le=1024)
    """The side to which faces are resized, a multiple of the patches' side."""
    rgb: bool = False
    """Whether the network sees colour. Grey faces carry over to infrared and grey cameras."""
    blocks: tuple[PositiveInt, ...] = Field((6, 9, 12), min_length=1)
    """The blocks whose tokens are taken, counted from 1."""
    grid: int = Field(4, ge=1, le=32)
    """Patch tokens are averaged over this many cells a side."""
    frames: int = Field(8, ge=1, le=256)
    """The most frames of a clip, spread evenly, the apex among them. 1 takes the apex alone."""

    @property
    def colour(self) -> bool:  # type: ignore[override]
        return self.rgb

    def poolings(self, dimension: int) -> tuple[str, ...]:
        """The names of the equal parts of so many features. Ready features may have none."""
        tokens = len(POOLINGS) * len(set(self.blocks)) * (1 + self.grid**2)
        return POOLINGS if self.frames > 1 and dimension % tokens == 0 else ("all",)

    def pick(self, span: Span) -> Sequence[int]:
        """The apex, and then the other frames from the onset on."""
        count = min(self.frames, span.offset - span.onset + 1)
        even = np.linspace(span.onset, span.offset, count).round().astype(int)
        keeps_onset = count > 1 and span.apex > span.onset
        distances = np.abs(even - span.apex)[int(keeps_onset) :]
        return [span.apex, *np.delete(even, keeps_onset + distances.argmin()).tolist()]

    def constants(self) -> tuple[Tree]:
        params = TransformerFiles.open(self.weights).params(self.size)
        if max(self.blocks) > len(params["blocks"]):
            raise JferError(
                f"'{self.weights}' has {len(params['blocks'])} blocks, so the key 'blocks' cannot "
                f"include {max(self.blocks)}."
            )
        return (first_blocks(params, max(self.blocks)),)

    def describe(self, faces: Real[Array, "T H W ..."], params: Tree) -> Float[jax.Array, "T D"]:
        network, taken = holding(params), []
        cells = _cell_means(network.sizes.grid, self.grid)
        with jax.default_matmul_precision("highest"):
            tokens = network.embed(as_images(faces, self.size))
            for number, block in enumerate(network.blocks, start=1):
                tokens = block(tokens)
                if number in self.blocks:
                    normed = network.norm(tokens)
                    taken += [normed[:, :1], jnp.einsum("cp,tpd->tcd", cells, normed[:, 1:])]
        return jnp.concatenate(taken, axis=1).reshape(len(faces), -1)

    def pool(self, rows: Float[Any, "T D"]) -> Float[Any, " features"]:
        xp = rows.__array_namespace__()
        apex, onset = rows[0], rows[min(1, len(rows) - 1)]
        parts = [rows.mean(0), rows.std(0), apex - onset] if self.frames > 1 else [apex]
        return xp.concatenate(parts).astype(xp.float16)  # which halves the cache
