"""A task's own figures, as data. `jfer.reports.figures` draws them."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float, Int


@dataclasses.dataclass(frozen=True, eq=False)
class Confusion:
    """How often each true class, a row, was given each answer."""

    title: str
    caption: str
    names: Sequence[str]
    counts: Int[np.ndarray, "C C"]


@dataclasses.dataclass(frozen=True, eq=False)
class Agreement:
    """For each named quantity, its true and its predicted values."""

    title: str
    caption: str
    pairs: Mapping[str, Float[np.ndarray, "samples 2"]]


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
    title: str = ""
    caption: str = ""


type Plot = Confusion | Agreement | Scores
