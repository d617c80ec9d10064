"""Figures as data. A method says what to show, and the report draws it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int, Real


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
    """A grid of images in [0, 1]: one named row per kind of image, one column per sample.

    `colours` is a matplotlib colour map, which RGB images ignore. `notes` has, for some rows, a
    short text to put under each image. `shows_faces` must be set if people can be recognised.
    """

    title: str
    caption: str
    columns: Sequence[str]
    rows: Mapping[str, Float[np.ndarray, "columns H W ..."]]
    colours: str = "coolwarm"
    notes: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    shows_faces: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class Timelines:
    """For each named clip, where its windows lie and each output's value in them."""

    title: str
    caption: str
    x_label: str
    classes: Sequence[str]
    clips: Mapping[str, tuple[Real[np.ndarray, " windows"], Float[np.ndarray, "windows C"]]]
    y_label: str = "Probability"
    y_range: tuple[float, float] | None = (0, 1)


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """Named columns of text or numbers. Floats get three decimals, and NaN a dash."""

    title: str
    caption: str
    columns: Mapping[str, Sequence[Any] | np.ndarray]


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


type Panel = Curves | Gallery | FaceMaps | Timelines | Table


def spread(length: int, count: int) -> Int[np.ndarray, " count"]:
    """Evenly spaced indices, which repeat if there are too few."""
    return np.linspace(0, length - 1, count).round().astype(int)
