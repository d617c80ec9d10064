"""Figures as data. A method says what to show, and the report draws it."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int, Real, UInt8

from jfer.tasks.plots import Plot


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
class Embedding:
    """Samples in one model's space, coloured in turn by each of some groupings.

    The first two of the `points`' columns are drawn. Samples that `is_test` leaves out are faint.
    """

    title: str
    caption: str
    axis_name: str
    points: Float[np.ndarray, "N D"]
    groupings: Mapping[str, np.ndarray]
    is_test: Bool[np.ndarray, " N"]
    ids: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Mistakes:
    """Wrongly predicted samples, the surest first, perhaps with their faces."""

    title: str
    caption: str
    ids: Sequence[str]
    true: Sequence[str]
    predicted: Sequence[str]
    faces: UInt8[np.ndarray, "N H W"] | None = None

    @property
    def columns(self) -> dict[str, Sequence[str]]:
        return {"Sample": self.ids, "True": self.true, "Predicted": self.predicted}


type Panel = Curves | Gallery | FaceMaps | Timelines | Table | Embedding | Mistakes


def shows_faces(panel: Panel | Plot) -> bool:
    """Whether people can be recognised in a panel."""
    if isinstance(panel, Mistakes):
        return panel.faces is not None
    return isinstance(panel, Gallery) and panel.shows_faces


def without_faces(panels: Sequence[Panel]) -> list[Panel]:
    """The panels less all pictures of people. Mistakes are still listed."""
    kept = [copy.replace(one, faces=None) if isinstance(one, Mistakes) else one for one in panels]
    return [panel for panel in kept if not shows_faces(panel)]


def spread(length: int, count: int) -> Int[np.ndarray, " count"]:
    """Evenly spaced indices, which repeat if there are too few."""
    return np.linspace(0, length - 1, count).round().astype(int)
