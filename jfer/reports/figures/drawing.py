"""Each kind of panel as a figure of a column's width."""

import math
import textwrap
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Ellipse
from matplotlib.ticker import LogLocator, MaxNLocator
from natsort import natsorted

from jfer.reports.figures.palette import COLOURS, FACE_SKETCH, GREY, MOST_IN_LEGEND, coloured
from jfer.reports.figures.style import COLUMN_INCHES, column_figure, look
from jfer.reports.panels import Curves, Embedding, FaceMaps, Gallery, Mistakes, Timelines
from jfer.tasks.plots import Agreement, Confusion, Scores

_LETTERS_ACROSS = 52  # of a column
_LINE_INCHES = 0.14
_SMALL = 6  # points
_MOST_NUMBERED_CLASSES, _MOST_NAMED_CLASSES = 12, 30
_TALLEST_INCHES = 60
_LOG_RATIO = 50  # of the last position to the first, from which an axis is logarithmic


def _short(text: str, letters: int) -> str:
    """Text on one line, with its middle cut out if it is too long."""
    text, half = " ".join(text.split()), letters // 2
    return text if len(text) <= letters else f"{text[: letters - half - 1]}…{text[-half:]}"


def _wrapped(text: str, letters: int) -> str:
    return "\n".join(textwrap.fill(_short(line, 2 * letters), letters) for line in text.split("\n"))


def _legend_above(figure: Figure, handles: list[Any], names: Iterable[str]) -> None:
    """Add a legend in as many columns as fit, and make the figure taller by its height."""
    labels = [_wrapped(name, _LETTERS_ACROSS - 8) for name in names]
    if not labels or len(labels) > 4 * MOST_IN_LEGEND:
        return
    columns = max(1, _LETTERS_ACROSS // (max(map(len, labels)) + 7))
    figure.legend(handles, labels, loc="outside upper center", ncols=columns, borderpad=0)
    lines = math.ceil(len(labels) / columns) + sum(label.count("\n") for label in labels)
    figure.set_figheight(figure.get_figheight() + _LINE_INCHES * lines)


def _grid(count: int, columns: int, row_inches: float, extra: float) -> tuple[Figure, list[Axes]]:
    """A figure with so many axes, in rows of up to so many columns."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = column_figure(extra + rows * row_inches)
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def _curves(panel: Curves) -> Figure:
    figure = column_figure(1.9)
    axes, medians = figure.subplots(), []
    for index, lines in enumerate(panel.series.values()):
        style = look(index) if len(panel.x) < 15 else look(index, marker=None)
        axes.plot(panel.x, lines.T, "-", color=style["color"], alpha=0.2, linewidth=0.4)
        medians += axes.plot(panel.x, np.nanmedian(lines, 0), zorder=3, **style)
    axes.set(xlabel=panel.x_label, ylabel=_wrapped(panel.y_label, 30))
    if np.asarray(panel.x).dtype.kind in "iu":
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    if panel.log_x:
        axes.set_xscale("log")
        ticks = panel.x[:: math.ceil(len(panel.x) / 7)]
        axes.set_xticks(ticks, map(str, ticks))
        axes.tick_params(axis="x", which="minor", bottom=False, labelbottom=False)
    if panel.log_y:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
    _legend_above(figure, medians, panel.series)
    return figure


def _gallery(panel: Gallery) -> Figure:
    """One mosaic on one axes, which draws far faster than a grid of axes."""
    images = coloured(panel)
    gap = max(1, images.shape[3] // 14)
    below = images.shape[2] // 2 if panel.notes else gap
    images = np.pad(images, ((0, 0), (0, 0), (0, below), (0, gap), (0, 0)), constant_values=1)
    rows, columns, height, width, _ = images.shape
    titles = [_short(name, 14) for name in panel.columns]
    above = 0.1 + 0.045 * max(map(len, titles))
    figure = column_figure(above + min((COLUMN_INCHES - 0.6) / columns, 1) * rows * height / width)
    axes = figure.subplots()
    mosaic = images.transpose(0, 2, 1, 3, 4).reshape(rows * height, columns * width, 3)
    axes.imshow(mosaic, interpolation="none")
    for row, name in enumerate(panel.rows):
        for column, note in enumerate(panel.notes.get(name, ())):
            x, y = (column + 0.5) * width - gap / 2, (row + 1) * height - below / 2 - 0.5
            axes.text(x, y, note, ha="center", va="center", fontsize=_SMALL - (columns > 9))
    axes.tick_params(length=0, labeltop=True, labelbottom=False, labelsize=_SMALL)
    axes.set_xticks((np.arange(columns) + 0.5) * width - gap, titles, rotation=90)
    axes.set_yticks(np.arange(rows) * height + (height - below) / 2, list(panel.rows))
    axes.set_frame_on(False)
    return figure


def _timelines(panel: Timelines) -> Figure:
    figure, all_axes = _grid(len(panel.clips), 2, 1.1, extra=0.2)
    for axes, (name, (x, outputs)) in zip(all_axes, panel.clips.items(), strict=True):
        if panel.y_range:
            axes.set_ylim(panel.y_range[0] - 0.03, panel.y_range[1] + 0.03)
        few = {} if len(x) < 12 else {"marker": None}
        lines = [axes.plot(x, one, **look(index, **few))[0] for index, one in enumerate(outputs.T)]
        axes.set_title(_wrapped(name, 24), fontsize=_SMALL)
    figure.supxlabel(panel.x_label)
    figure.supylabel(panel.y_label)
    _legend_above(figure, lines, panel.classes)
    return figure


def _face_maps(panel: FaceMaps) -> Figure:
    figure, all_axes = _grid(len(panel.maps), 3, 1.25, extra=0.5)
    top = max(values.max() for values in panel.maps.values())
    for axes, (name, values) in zip(all_axes, panel.maps.items(), strict=True):
        edges = (np.linspace(0, 1, count + 1) for count in reversed(values.shape))
        mesh = axes.pcolormesh(*edges, values, cmap="Oranges", vmin=0, vmax=top)
        for centre, width, height in FACE_SKETCH:
            axes.add_patch(Ellipse(centre, width, height, fill=False, color="black", lw=0.6))
        axes.set(title=_wrapped(name, 16), xticks=[], yticks=[], ylim=(1, 0), aspect=1)
        axes.set_frame_on(False)
    figure.colorbar(mesh, ax=all_axes, label=panel.unit, location="bottom", shrink=0.8)
    return figure


def _score_rows(panel: Scores) -> Figure:
    names = [_wrapped(str(name), 24) for name in panel.positions]
    lines = max(name.count("\n") + 1 for name in names)
    row_inches = 0.05 + max(0.06 * len(panel.series), 0.11 * lines)
    figure = column_figure(min(0.6 + len(names) * row_inches, _TALLEST_INCHES))
    axes = figure.subplots()
    for index, (name, values) in enumerate(panel.series.items()):
        score, low, high = values.T
        rows = np.arange(len(names)) + 0.7 * ((index + 0.5) / len(panel.series) - 0.5)
        axes.hlines(rows, low, high, color=look(index)["color"], alpha=0.6)
        axes.plot(score, rows, label=name, **look(index, linestyle=""))
    axes.set_yticks(range(len(names)), names)
    axes.set(ylabel=_wrapped(panel.position_label, 24), ylim=(len(names) - 0.5, -0.5))
    axes.set_xlabel(_wrapped(panel.score_label, 28))
    if panel.reference:
        axes.axvline(panel.reference[1], color=GREY, ls=":", label=panel.reference[0])
    return figure


def _score_lines(panel: Scores) -> Figure:
    figure = column_figure(2)
    axes = figure.subplots()
    for index, (name, values) in enumerate(panel.series.items()):
        score, low, high = values.T
        axes.fill_between(panel.positions, low, high, color=look(index)["color"], alpha=0.1, lw=0)
        axes.plot(panel.positions, score, label=name, **look(index))
    positions = np.array(panel.positions, float)
    if 0 < _LOG_RATIO * positions.min() <= positions.max():
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
    axes.set(xlabel=_wrapped(panel.position_label, 48), ylabel=_wrapped(panel.score_label, 30))
    if panel.reference:
        axes.axhline(panel.reference[1], color=GREY, ls=":", label=panel.reference[0])
    return figure


def _scores(panel: Scores) -> Figure:
    figure = _score_rows(panel) if isinstance(panel.positions[0], str) else _score_lines(panel)
    named = [line for line in figure.axes[0].lines if not str(line.get_label()).startswith("_")]
    _legend_above(figure, named, [str(line.get_label()) for line in named])
    return figure


def _confusion(panel: Confusion) -> Figure:
    count = len(panel.names)
    totals: np.ndarray = panel.counts.sum(axis=1, keepdims=True)
    shares = panel.counts / totals.clip(1)
    figure = column_figure(2.3 if count < 5 else 3)
    axes, edges = figure.subplots(), np.arange(count + 1) - 0.5
    is_named = count <= _MOST_NAMED_CLASSES
    axes.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=1, rasterized=not is_named)
    if count <= _MOST_NUMBERED_CLASSES:
        size = 7 if count < 7 else _SMALL if count < 9 else 5
        for (row, column), share in np.ndenumerate(shares):
            text = f"{panel.counts[row, column]}" + (f"\n{share:.0%}" if count < 9 else "")
            colour = "white" if share > 0.6 else "black"
            axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=size)
    if is_named:
        names = [_short(name, 16) for name in panel.names]
        fit_across = count * (max(map(len, names)) + 2) <= 36
        turned: Any = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        axes.set_xticks(range(count), names, **({} if fit_across else turned))
        axes.set_yticks(range(count), names)
    axes.set(xlabel="Predicted", ylabel="True", ylim=(count - 0.5, -0.5), aspect=1, frame_on=False)
    axes.tick_params(length=0, labelsize=7 if count <= _MOST_NUMBERED_CLASSES else 5)
    return figure


def _agreement(panel: Agreement) -> Figure:
    row_inches = 1.45 if len(panel.pairs) > 1 else 2.4
    figure, all_axes = _grid(len(panel.pairs), 2, row_inches, extra=0.2)
    for axes, (name, pairs) in zip(all_axes, panel.pairs.items(), strict=True):
        true, given = pairs.T
        axes.scatter(
            true, given, s=4, color=COLOURS[0], alpha=0.4, lw=0, rasterized=len(pairs) > 5000
        )
        ends = [pairs.min(), pairs.max()] if len(pairs) else []
        axes.plot(ends, ends, color=GREY, linewidth=0.6)
        axes.set(title=_short(name, 24), aspect=1)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.yaxis.set_major_locator(MaxNLocator(4))
    figure.supxlabel("True")
    figure.supylabel("Predicted")
    return figure


def _points(axes: Axes, panel: Embedding, groups: np.ndarray) -> None:
    """Draw the points in their groups' colours, with a legend if there are few groups."""
    names, handles = natsorted(set(groups.tolist())), []
    index_of = {name: index for index, name in enumerate(names)}
    looks = np.array([index_of[name] for name in groups.tolist()]) % 70  # after which they repeat
    for index in np.unique(looks).tolist():
        style = look(index, linestyle="", markeredgewidth=0)
        handles.append(Line2D([], [], markersize=4, **style))
        training, test = (panel.points[(looks == index) & (panel.is_test == x)] for x in (0, 1))
        axes.plot(training[:, 0], training[:, 1], alpha=0.4, markersize=2.6, **style)
        if not panel.is_test.all():
            style |= {"markeredgewidth": 0.4, "markeredgecolor": "black", "markersize": 3.6}
        axes.plot(test[:, 0], test[:, 1], zorder=3, **style)
    if len(names) <= MOST_IN_LEGEND:
        labels = [_short(name, 12) for name in names]
        options: Any = {
            "ncols": 2 if len(names) > 2 else 1,
            "fontsize": _SMALL,
            "handlelength": 0.8,
        }
        axes.legend(handles, labels, loc="upper center", bbox_to_anchor=(0.5, -0.1), **options)


def _embedding(panel: Embedding) -> Figure:
    counts = [len(np.unique(groups)) for groups in panel.groupings.values()]
    in_legend = max([count for count in counts if count <= MOST_IN_LEGEND], default=0)
    row_inches = 1.75 if len(counts) > 1 else 2.6
    figure, all_axes = _grid(len(counts), 2, row_inches, extra=0.12 * math.ceil(in_legend / 2))
    for axes, (name, groups) in zip(all_axes, panel.groupings.items(), strict=True):
        _points(axes, panel, groups)
        axes.set(title=f"By {name}", xticks=[], yticks=[])
        axes.set_xlabel(f"{panel.axis_name} 1", fontsize=_SMALL, labelpad=2)
    all_axes[0].set_ylabel(f"{panel.axis_name} 2", fontsize=_SMALL, labelpad=2)
    if not panel.is_test.all():
        dot: Any = {"marker": "o", "linestyle": "", "color": GREY}
        tested = Line2D([], [], markersize=3.6, markeredgecolor="black", mew=0.4, **dot)
        trained = Line2D([], [], markersize=2.6, alpha=0.4, mew=0, **dot)
        _legend_above(figure, [tested, trained], ["Test samples", "Training samples"])
    return figure


def _mistakes(panel: Mistakes) -> Figure:
    assert panel.faces is not None
    figure, all_axes = _grid(len(panel.faces), 4, 1.02, extra=0)
    for axes, face, true, given in zip(
        all_axes, panel.faces, panel.true, panel.predicted, strict=True
    ):
        axes.imshow(face, cmap="gray", vmin=0, vmax=255, interpolation="none")
        axes.set(xticks=[], yticks=[], frame_on=False)
        axes.set_xlabel(f"{_short(true, 14)}\nas {_short(given, 11)}", fontsize=_SMALL, labelpad=2)
    return figure


DRAWERS: dict[type, Callable[[Any], Figure]] = {
    Agreement: _agreement,
    Confusion: _confusion,
    Curves: _curves,
    Embedding: _embedding,
    FaceMaps: _face_maps,
    Gallery: _gallery,
    Mistakes: _mistakes,
    Scores: _scores,
    Timelines: _timelines,
}
