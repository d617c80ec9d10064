"""The geometry of the report's charts, which `charts.html.jinja` writes as SVG.

Every run draws these, and matplotlib would add most of a second to it. The browser also has fonts
for any language, and names a sample when one points at it. Lengths are in CSS pixels.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Real
from natsort import natsorted
from numpy.typing import ArrayLike

from jfer.reports.figures.palette import COLOURS
from jfer.reports.panels import Curves, Embedding, Timelines

_MOST_TICKS = 7
_MARGIN = 0.04  # of an axis, beyond the data at each end
_MOST_POINTS = 300  # of a line
_DASHES = ("none", "7 3", "7 3 2 3", "2 3")
_MARKERS = (  # each is drawn around the current point
    "m-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0",
    "m-3-3h6v6h-6z",
    "m0-4l4 7h-8z",
    "m0-4l4 4-4 4-4-4z",
    "m0 4l4-7h-8z",
)


class Look(NamedTuple):
    """How a series is drawn. The dashes and the marker tell it apart without its colour."""

    name: str
    colour: str
    dashes: str
    marker: str


def looks(names: Sequence[str]) -> list[Look]:
    """A look for each of some series."""
    return [
        Look(name, *(kinds[index % len(kinds)] for kinds in (COLOURS, _DASHES, _MARKERS)))
        for index, name in enumerate(names)
    ]


class Axis(NamedTuple):
    """A scale from `low` to `high`, which are logarithms if `is_log`, with its ticks."""

    low: float
    high: float
    length: int
    is_log: bool
    ticks: Sequence[float]

    def place(self, values: ArrayLike) -> np.ndarray:
        """The distance of each value from the axis's start; not finite if it has no place."""
        scaled: np.ndarray = np.asarray(values, float)
        if self.is_log:
            with np.errstate(divide="ignore", invalid="ignore"):
                scaled = np.log10(scaled)
        shares: np.ndarray = (scaled - self.low) / (self.high - self.low)
        return np.round(self.length * shares, 1)


def _even_ticks(low: float, high: float, *, whole: bool) -> list[float]:
    """Multiples of 1, 2 or 5 times a power of ten.

    >>> _even_ticks(0.9, 25.3, whole=True), _even_ticks(1, 2, whole=True)
    ([5.0, 10.0, 15.0, 20.0, 25.0], [1.0, 2.0])
    """
    least = max((high - low) / (_MOST_TICKS - 1), float(whole))
    power = 10.0 ** math.floor(math.log10(least))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
    return [step * count for count in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _log_ticks(low: float, high: float) -> list[float]:
    """1, 2 and 5 times the powers of ten, or fewer of those; even ones on a short stretch."""
    powers = [10.0**power for power in range(math.floor(low), math.ceil(high) + 1)]
    ticks = [factor * power for power in powers for factor in (1, 2, 5)]
    if high - low > _MOST_TICKS / 3:
        ticks = powers[:: math.ceil((high - low) / _MOST_TICKS)]
    ticks = [tick for tick in ticks if low <= math.log10(tick) <= high]
    return ticks if len(ticks) > 1 else _even_ticks(10**low, 10**high, whole=False)


def axis_for(values: Real[np.ndarray, "..."], length: int, *, is_log: bool = False) -> Axis:
    """An axis that holds all of those values that can be drawn."""
    known: np.ndarray = values[np.isfinite(values)].astype(float)
    if is_log:
        known = known[known > 0]
        known = np.log10(known)
    listed: list[float] = known.tolist()
    low, high = min(listed, default=0.0), max(listed, default=1.0)
    margin = _MARGIN * (high - low) or 0.5 * max(1, abs(high) / 1e6)
    low, high, whole = low - margin, high + margin, values.dtype.kind in "iu"
    ticks = _log_ticks(low, high) if is_log else _even_ticks(low, high, whole=whole)
    return Axis(low, high, length, is_log, ticks)


class Line(NamedTuple):
    """The `path` of a line, and that of its markers."""

    look: Look
    path: str
    markers: str = ""
    is_faint: bool = False


class LineChart(NamedTuple):
    """Lines between two axes. y points upwards, so paths have negative y."""

    title: str
    x: Axis
    y: Axis
    lines: Sequence[Line]


def _line(look: Look, xs: np.ndarray, ys: np.ndarray, *, is_faint: bool = False) -> Line:
    known = np.flatnonzero(np.isfinite(xs) & np.isfinite(ys))
    shown = np.union1d(known[:: math.ceil(len(xs) / _MOST_POINTS) or 1], known[-1:])
    points = [f"{x:g} {-y:g}" for x, y in zip(xs[shown].tolist(), ys[shown].tolist(), strict=True)]
    marked = [] if is_faint or len(points) >= 15 else points
    markers = "".join(f"M{point}{look.marker}" for point in marked)
    return Line(look, "M" + "L".join(points) if points else "", markers, is_faint)


def curves_chart(panel: Curves) -> LineChart:
    """Each fold's line, and above them the medians."""
    x = axis_for(np.asarray(panel.x), 440, is_log=panel.log_x)
    if panel.log_x:
        x = x._replace(ticks=panel.x[:: math.ceil(len(panel.x) / _MOST_TICKS)].tolist())
    y = axis_for(np.concatenate(list(panel.series.values())), 230, is_log=panel.log_y)
    xs, faint, medians = x.place(panel.x), [], []
    for look, folds in zip(looks(list(panel.series)), panel.series.values(), strict=True):
        faint += [_line(look, xs, ys, is_faint=True) for ys in y.place(folds)]
        median = np.ma.median(np.ma.masked_invalid(folds), axis=0).filled(np.nan)
        medians.append(_line(look, xs, y.place(median)))
    return LineChart("", x, y, [*faint, *medians])


def timeline_charts(panel: Timelines) -> Iterator[LineChart]:
    """A chart for each clip."""
    for name, (positions, outputs) in panel.clips.items():
        x, y = axis_for(positions, 210), axis_for(np.array(panel.y_range or outputs, float), 120)
        pairs = zip(looks(panel.classes), y.place(outputs.T), strict=True)
        yield LineChart(name, x, y, [_line(look, x.place(positions), ys) for look, ys in pairs])


class Point(NamedTuple):
    """A sample in a picture of embeddings."""

    name: str
    look: Look
    path: str
    is_test: bool


def embedding_points(panel: Embedding, grouping: str, side: int) -> tuple[list[Look], list[Point]]:
    """The looks of a grouping's values, and the points in a square, with the test samples last."""
    groups = panel.groupings[grouping].tolist()
    look_of = {look.name: look for look in looks(natsorted(set(groups)))}
    xs, ys = (axis_for(values, side).place(values).tolist() for values in panel.points[:, :2].T)
    rows = zip(panel.ids.tolist(), groups, xs, ys, panel.is_test.tolist(), strict=True)
    points = [
        Point(name, look_of[group], f"M{x:g} {-y:g}{look_of[group].marker}", is_test)
        for name, group, x, y, is_test in rows
    ]
    return list(look_of.values()), sorted(points, key=lambda point: point.is_test)
