"""Optical flow from a clip's onset to its apex."""

from collections.abc import Sequence
from typing import ClassVar

import jax
import numpy as np
from jaxtyping import Float, UInt8

from jfer.datasets.dataset import Stage
from jfer.errors import JferError, UnusableSampleError
from jfer.extraction.extractor import Extractor
from jfer.features.flow import resize_flow, with_strain
from jfer.features.tvl1 import tvl1_flow
from jfer.media.spans import Span
from jfer.parallel.mapping import map_samples
from jfer.types import Array

SMALLEST_SIDE = 28  # of the flow that the networks take


class ApexFlow(Extractor):
    """TV-L1 flow from onset to apex, resized to a square, in pixels of the aligned face.

    Calling it on the two faces, (2, H, W), gives (size, size, 2): the motion to the right, and
    downwards. It also takes a dataset of ready flow.

    Args:
        size: the side of the square.

    Example:
        >>> jax.eval_shape(ApexFlow(size=28), np.zeros((2, 32, 32), np.uint8)).shape
        (28, 28, 2)
    """

    yields: ClassVar[Stage] = "flow"
    size: int

    def pick(self, span: Span) -> Sequence[int]:
        if span.onset == span.apex:
            raise UnusableSampleError("it is a single frame, and optical flow needs two")
        return span.onset, span.apex

    def __call__(self, faces: UInt8[Array, "2 H W"]) -> Float[jax.Array, "size size C"]:
        return self._resize(tvl1_flow(faces[0], faces[1]))

    def _resize(self, flow: Array) -> jax.Array:
        return resize_flow(flow, self.size)

    def from_arrays(self, stage: Stage, arrays: np.ndarray) -> np.ndarray:
        if stage != "flow":
            return super().from_arrays(stage, arrays)
        return map_samples(self._resize, arrays[..., :2])


class StrainFlow(ApexFlow):
    """u, v and strain. Strain comes before shrinking, which would smooth it away."""

    def _resize(self, flow: Array) -> jax.Array:
        return resize_flow(with_strain(flow), self.size)

    def from_arrays(self, stage: Stage, arrays: np.ndarray) -> np.ndarray:
        if stage != "flow" or min(arrays.shape[1:3]) < 2:
            raise JferError(
                f"This method cannot start from '{stage}' of shape {arrays.shape[1:]}. "
                "Give it files, frames, or flow of at least 2×2 pixels."
            )
        # Enlarging adds nothing but work.
        size = min(self.size, max(SMALLEST_SIDE, *arrays.shape[1:3]))
        return map_samples(StrainFlow(size=size)._resize, arrays)
