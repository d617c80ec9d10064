"""Extractors of one face: its pixels, or a hand-crafted descriptor of them."""

from collections.abc import Sequence
from typing import ClassVar, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Float, UInt8

from jfer.datasets.dataset import Stage
from jfer.extraction.extractor import Extractor
from jfer.features.gabor import gabor_magnitudes
from jfer.features.stills import dense_sift, hog
from jfer.media.spans import Span
from jfer.types import Array

_CELLS = 8  # along each side of the face


class Still(Extractor):
    """One face: the picture, or a clip's apex."""

    def pick(self, span: Span) -> Sequence[int]:
        return [span.apex]


class Pixels(Still):
    """The aligned face itself, for a network that is trained from its first layer."""

    yields: ClassVar[Stage] = "image"
    can_centre: ClassVar[bool] = False
    rgb: bool

    @property
    def colour(self) -> bool:  # type: ignore[override]
        return self.rgb

    def __call__(self, faces: UInt8[Array, "1 H W ..."]) -> UInt8[jax.Array, "H W ..."]:
        return jnp.asarray(faces[0])


class StillDescriptor(Still):
    """HOG, dense SIFT or Gabor magnitudes of the whole face."""

    __qualname__ = "Descriptor"  # in the cache's key, by which stored runs find their features

    kind: Literal["hog", "sift", "gabor"]

    def __call__(self, faces: UInt8[Array, "1 H W"]) -> Float[jax.Array, " D"]:
        face, cell = faces[0], faces.shape[1] // _CELLS
        if self.kind == "hog":
            return hog(face, cell=cell)
        if self.kind == "sift":
            return dense_sift(face)
        return gabor_magnitudes(face, stride=cell).ravel()
