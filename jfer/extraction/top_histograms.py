"""Block histograms of a clip on three orthogonal planes: LBP-TOP, HOG-TOP and HIGO-TOP."""

from collections.abc import Sequence
from typing import Any, Literal

import jax
import numpy as np
from jaxtyping import Float, Real, UInt8
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from jfer.errors import UnusableSampleError
from jfer.extraction.extractor import Extractor
from jfer.features.blocks import PLANES
from jfer.features.gradients import higo_top, hog_top
from jfer.features.lbp import MOST_POINTS, lbp_top, uniform_bins
from jfer.features.temporal import interpolate_natively, magnify_motion
from jfer.media.spans import Span
from jfer.types import Array


class Descriptor(Extractor):
    """The clip from onset to offset, brought to a fixed length, as block histograms.

    Calling it on a gathered clip, (frames, H, W), gives one vector, laid out as `layout` says.

    Args:
        kind: `lbp_top`, `hog_top` or `higo_top`.
        frames: the length to which each clip is interpolated.
        blocks: how many there are along the rows, the columns and time.
        points: for LBP, the number of neighbours.
        radii: for LBP, their distance along the rows, the columns and time.
        bins: for HOG and HIGO, the number of directions.
        magnify: the factor of `magnify_motion`, or 0 for none.

    Example:
        >>> descriptor = Descriptor(kind="hog", blocks=(2, 2, 1))
        >>> descriptor.layout, jax.eval_shape(descriptor, np.zeros((10, 16, 16), np.uint8)).shape
        ((2, 2, 1, 3, 8), (96,))
    """

    kind: Literal["lbp", "hog", "higo"] = "lbp"
    """LBP-TOP, HOG-TOP or HIGO-TOP."""
    frames: int = Field(10, ge=3, le=1000)
    """The clip's length after interpolation."""
    blocks: tuple[PositiveInt, PositiveInt, PositiveInt] = (6, 6, 3)
    """Blocks along rows, columns and time. They need not divide the clip."""
    points: int = Field(8, ge=2, le=MOST_POINTS)
    """The number of LBP's neighbours."""
    radii: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (2.0, 2.0, 1.0)
    """LBP's radii along rows, columns and time."""
    bins: int = Field(8, ge=1, le=64)
    """The number of directions in HOG and HIGO."""
    magnify: NonNegativeFloat = 0.0
    """The factor of Eulerian motion magnification, applied after interpolation; 0 for none."""

    @property
    def layout(self) -> tuple[int, ...]:
        """The features as (rows, columns, time, plane, bin)."""
        bins = uniform_bins(self.points) if self.kind == "lbp" else self.bins
        return (*self.blocks, len(PLANES), bins)

    def pick(self, span: Span) -> Sequence[int]:
        if span.onset == span.offset:
            raise UnusableSampleError("it is a single frame, and the descriptor needs a clip")
        return range(span.onset, span.offset + 1)

    def gather(self, faces: UInt8[Any, "picked H W"]) -> Float[Any, "T H W"]:
        # Apart from the rest, on the host, since every length of clip would be compiled anew.
        return interpolate_natively(faces, self.frames)

    def centre(self, features: Float[np.ndarray, "N ..."]) -> Float[np.ndarray, "N ..."]:
        """Replace the person's mean histogram by a flat one, so that no bin is negative.

        The square roots are moved, since their differences are what the chi-square kernel sees.
        """
        roots = np.sign(features) * np.sqrt(np.abs(features))  # ready features may be signed
        flat = np.sqrt(np.abs(features).mean(dtype=float)) or 1
        return np.square(np.maximum(1 + super().centre(roots) / flat, 0)) / self.layout[-1]

    def __call__(self, faces: Real[Array, "T H W"]) -> Float[jax.Array, " D"]:
        if self.magnify:
            faces = magnify_motion(faces, self.magnify)
        if self.kind == "lbp":
            return lbp_top(faces, self.blocks, points=self.points, radii=self.radii)
        return (hog_top if self.kind == "hog" else higo_top)(faces, self.blocks, bins=self.bins)
