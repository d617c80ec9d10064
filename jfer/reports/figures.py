"""Drawing the report's figures as PNG, without touching matplotlib's global state."""

import io
import math
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse
from matplotlib.ticker import LogLocator

from jfer.faces.alignment import EYES
from jfer.reports.panels import Curves, FaceMaps, Gallery, Panel, Scores, Timelines

_STYLE: Any = {
    "text.parse_math": False,  # a class named $x$ stays text
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_DOTS_PER_INCH = 144
# Eyes, nose and mouth of a usual aligned face: centre, width and height.
_SKETCH = [
    *(((x, y), 0.15, 0.06) for x, y in EYES.tolist()),
    ((0.5, 0.55), 0.16, 0.05),
    ((0.5, 0.73), 0.28, 0.09),
]


def _curves(panel: Curves) -> Figure:
    figure = Figure(figsize=(7, 3.2), layout="constrained")
    axes = figure.subplots()
    for index, (name, lines) in enumerate(panel.series.items()):
        colour = f"C{index}"
        axes.plot(panel.x, lines.T, color=colour, alpha=0.2, linewidth=0.6)
        marker = "o" if len(panel.x) < 15 else None
        axes.plot(
            panel.x, np.nanmedian(lines, 0), color=colour, marker=marker, label=name, zorder=3
        )
    axes.set(xlabel=panel.x_label, ylabel=panel.y_label)
    if panel.log_x:
        axes.set_xscale("log")
        axes.set_xticks(panel.x, map(str, panel.x))
        axes.tick_params(axis="x", which="minor", bottom=False, labelbottom=False)
    if panel.log_y:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
    axes.legend()
    return figure


def _gallery(panel: Gallery) -> Figure:
    """One mosaic on one axes, which draws far faster than a grid of axes."""
    images = np.stack(list(panel.rows.values())).astype(float)
    if images.ndim == 4:
        images = mpl.colormaps[panel.colours](images)[..., :3]
    gap = max(1, images.shape[3] // 14)
    below = images.shape[2] // 4 if panel.notes else gap
    images = np.pad(
        images.clip(0, 1), ((0, 0), (0, 0), (0, below), (0, gap), (0, 0)), constant_values=1
    )
    rows, columns, height, width, _ = images.shape
    size = (1 + 0.8 * columns, 0.4 + 0.8 * rows * height / width)
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots()
    mosaic = images.transpose(0, 2, 1, 3, 4).reshape(rows * height, columns * width, 3)
    axes.imshow(mosaic, interpolation="nearest")
    for row, name in enumerate(panel.rows):
        for column, note in enumerate(panel.notes.get(name, ())):
            x, y = (column + 0.5) * width - gap / 2, (row + 1) * height - below / 2 - 0.5
            axes.text(x, y, note, ha="center", va="center", fontsize=8)
    axes.set_xticks((np.arange(columns) + 0.5) * width - gap, [name[:14] for name in panel.columns])
    axes.set_yticks((np.arange(rows) + 0.5) * height - gap, list(panel.rows))
    axes.tick_params(length=0, labeltop=True, labelbottom=False, labelsize=8)
    axes.set_frame_on(False)
    return figure


def _timelines(panel: Timelines) -> Figure:
    columns = min(3, len(panel.clips))
    rows = math.ceil(len(panel.clips) / columns)
    figure = Figure(figsize=(8.5, 1.2 + 2 * rows), layout="constrained")
    for index, (name, (x, probabilities)) in enumerate(panel.clips.items()):
        axes = figure.add_subplot(rows, columns, index + 1)
        if panel.y_range:
            axes.set_ylim(panel.y_range[0] - 0.03, panel.y_range[1] + 0.03)
        lines = axes.plot(x, probabilities, marker="." if len(x) < 40 else None)
        axes.set_title(name, fontsize=8)
    figure.supxlabel(panel.x_label, fontsize=9)
    figure.supylabel(panel.y_label, fontsize=9)
    figure.legend(lines, panel.classes, loc="outside upper center", ncols=7)
    return figure


def _face_maps(panel: FaceMaps) -> Figure:
    figure = Figure(figsize=(1 + 2.3 * len(panel.maps), 2.6), layout="constrained")
    top = max(values.max() for values in panel.maps.values())
    all_axes = figure.subplots(1, len(panel.maps), squeeze=False)[0]
    for axes, (name, values) in zip(all_axes, panel.maps.items(), strict=True):
        image = axes.imshow(values, cmap="Oranges", vmin=0, vmax=top, extent=(0, 1, 1, 0))
        for centre, width, height in _SKETCH:
            axes.add_patch(Ellipse(centre, width, height, fill=False, edgecolor="#1c2430"))
        axes.set(title=name, xticks=[], yticks=[], frame_on=False)
    figure.colorbar(image, ax=all_axes, label=panel.unit, shrink=0.8)
    return figure


def _scores(panel: Scores) -> Figure:
    named = isinstance(panel.positions[0], str)
    count, series_count = len(panel.positions), len(panel.series)
    height = 1 + count * (0.2 + 0.1 * series_count) if named else 3.6
    figure = Figure(figsize=(7.5, min(height, 60)), layout="constrained")
    axes = figure.subplots()
    for index, (name, values) in enumerate(panel.series.items()):
        score, low, high = values.T
        style: Any = {"color": f"C{index}", "marker": "o", "label": name or None}
        if named:
            rows = np.arange(count) + 0.7 * ((index + 0.5) / series_count - 0.5)
            axes.hlines(rows, low, high, color=style["color"], alpha=0.5)
            axes.plot(score, rows, linestyle="", **style)
        else:
            axes.fill_between(panel.positions, low, high, color=style["color"], alpha=0.1, lw=0)
            axes.plot(panel.positions, score, **style)
    if named:
        axes.set_yticks(range(count), map(str, panel.positions))
        axes.set(xlabel=panel.score_label, ylabel=panel.position_label, ylim=(count - 0.5, -0.5))
    else:
        axes.set(xlabel=panel.position_label, ylabel=panel.score_label)
    if panel.reference:
        name, value = panel.reference
        draw_line = axes.axvline if named else axes.axhline
        draw_line(value, color="#525d6d", linestyle="--", label=name)
    if axes.get_legend_handles_labels()[0]:
        figure.legend(loc="outside upper center", ncols=2)
    return figure


_DRAWERS: dict[type, Callable[[Any], Figure]] = {
    Curves: _curves,
    Gallery: _gallery,
    FaceMaps: _face_maps,
    Timelines: _timelines,
    Scores: _scores,
}


def render(make: Callable[..., Figure], *arguments: Any) -> bytes:
    """The PNG of `make(*arguments)`."""
    buffer = io.BytesIO()
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        make(*arguments).savefig(
            buffer, format="png", dpi=_DOTS_PER_INCH, metadata={"Software": "jfer"}
        )
    return buffer.getvalue()


def draw(panel: Panel | Scores) -> bytes:
    """The PNG of a panel."""
    return render(_DRAWERS[type(panel)], panel)
