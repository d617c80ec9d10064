"""Gabor magnitudes in boxes of an aligned face."""

from collections.abc import Sequence
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Real
from pydantic import Field

from jfer.config import Settings
from jfer.errors import UnusableSampleError
from jfer.extraction.extractor import Extractor
from jfer.features.gabor import Window, gabor_magnitudes
from jfer.media.spans import Span
from jfer.types import Array

type _Share = Annotated[float, Field(ge=0, le=1)]
type Box = tuple[_Share, _Share, _Share, _Share]
"""Left, top, width and height, as shares of the face's side."""


class GaborSettings(Settings):
    """The bank of filters, the cells that pool it, and the frames that it is run on."""

    scales: int = Field(5, ge=1, le=8)
    """The number of wavelengths, each √2 times the last."""
    directions: int = Field(8, ge=1, le=32)
    """The number of directions at each scale."""
    wavelength: float = Field(4, ge=2, le=64)
    """The shortest, in pixels of the aligned face."""
    cell: int = Field(8, ge=2, multiple_of=2)
    """The side of the squares over which magnitudes are averaged, an even number."""
    relative: bool = False
    """Subtract the onset frame's features. Still images are then left out."""
    intensities: int = Field(1, ge=1, le=10)
    """3 also tests at a third and two thirds of the time from onset to apex, in a table of the
    report. Training and all other scores use the apex."""


class RegionGabor(GaborSettings, Extractor):
    """Each region's magnitudes, joined, for each intensity in turn. The last is the apex."""

    boxes: tuple[Box, ...]
    side: int

    def window(self, box: Box) -> Window:
        """The whole cells in the middle of a box."""
        left, top, width, height = (share * self.side for share in box)
        columns, rows = (int(extent + 1e-6) // self.cell * self.cell for extent in (width, height))
        return round(left + (width - columns) / 2), round(top + (height - rows) / 2), columns, rows

    @property
    def sizes(self) -> list[int]:
        """The number of features in each region."""
        areas = [width * height for *_, width, height in map(self.window, self.boxes)]
        return [self.scales * self.directions * area // self.cell**2 for area in areas]

    def split(self, features: Float[Array, "*N D"]) -> list[Float[Array, "*N intensities d"]]:
        """Each region's features."""
        levels = features.reshape(*features.shape[:-1], self.intensities, -1)
        ends = np.cumsum(self.sizes)
        return [levels[..., end - size : end] for size, end in zip(self.sizes, ends, strict=True)]

    def pick(self, span: Span) -> Sequence[int]:
        rise, levels = span.apex - span.onset, self.intensities
        if self.relative and not rise:
            raise UnusableSampleError(
                "it is a single frame, and gabor.relative needs a neutral one"
            )
        if levels > 1 and rise < levels:
            raise UnusableSampleError(
                f"gabor.intensities={levels} needs {levels + 1} frames from onset to apex, "
                f"and it has {rise + 1}"
            )
        steps = range(0 if self.relative else 1, levels + 1)
        return [span.onset + round(rise * step / levels) for step in steps]

    def _region(self, face: Real[Array, "H W"], box: Box) -> Float[jax.Array, " d"]:
        maps = gabor_magnitudes(
            face,
            scales=self.scales,
            directions=self.directions,
            wavelength=self.wavelength,
            stride=self.cell // 2,
            window=self.window(box),
        )
        cells = maps.reshape(-1, 2, maps.shape[-1] // 2, 2).mean((1, 3)).ravel()
        # Shares, so that contrast plays no part; roots, so that faint wrinkles count beside edges.
        return jnp.sqrt(cells / (cells.mean() + 1e-3))

    def __call__(self, faces: Real[Array, "T H W"]) -> Float[jax.Array, " D"]:
        each = jax.vmap(lambda face: jnp.concatenate([self._region(face, b) for b in self.boxes]))
        features = each(faces)
        return (features[1:] - features[:1] if self.relative else features).ravel()
