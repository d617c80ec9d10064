"""Figures as data. A method says what to show, and the report draws it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
from jaxtyping import Float, Real


@dataclasses.dataclass(frozen=True, eq=False)
class Curves:
    """For each named series, one faint line per fold and their median."""

    title: str
    caption: str
    x_label: str
    y_label: str
    x: Real[np.ndarray, " points"]
    series: Mapping[str, Float[np.ndarray, "folds points"]]
    log_x: bool = False
    log_y: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class Gallery:
    """A grid of images in [0, 1]: one named row per kind of image, one column per sample."""

    title: str
    caption: str
    columns: Sequence[str]
    rows: Mapping[str, Float[np.ndarray, "columns H W"]]


@dataclasses.dataclass(frozen=True, eq=False)
class FaceMaps:
    """Named heat maps on one scale, each over the blocks of an aligned face."""

    title: str
    caption: str
    unit: str
    maps: Mapping[str, Float[np.ndarray, "rows columns"]]


@dataclasses.dataclass(frozen=True, eq=False)
class Scores:
    """Scores with their intervals at some positions, for each named series.

    Numbers as positions give lines, and text gives rows of points.
    """

    position_label: str
    score_label: str
    positions: Sequence[float] | Sequence[str]
    series: Mapping[str, Float[np.ndarray, "positions 3"]]  # score, low, high
    reference: tuple[str, float] | None = None


Panel: TypeAlias = Curves | Gallery | FaceMaps
