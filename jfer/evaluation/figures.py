"""Drawing the report's figures as PNG, without touching matplotlib's global state."""

import io
import warnings
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from jfer.methods.panels import Curves, Gallery, Panel

_STYLE: Any = {
    "text.parse_math": False,  # a class named $x$ stays text
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_DOTS_PER_INCH = 144


def _curves(panel: Curves) -> Figure:
    figure = Figure(figsize=(7, 3.2), layout="constrained")
    axes = figure.subplots()
    for index, (name, lines) in enumerate(panel.series.items()):
        colour = f"C{index}"
        axes.plot(panel.x, lines.T, color=colour, alpha=0.2, linewidth=0.6)
        marker = "o" if len(panel.x) < 15 else None
        axes.plot(panel.x, np.median(lines, 0), color=colour, marker=marker, label=name, zorder=3)
    axes.set(xlabel=panel.x_label, ylabel=panel.y_label)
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
    gap = max(1, images.shape[-1] // 14)
    images = np.pad(images, ((0, 0), (0, 0), (0, gap), (0, gap)), constant_values=np.nan)
    rows, columns, height, width = images.shape
    figure = Figure(figsize=(1 + 0.8 * columns, 0.4 + 0.8 * rows), layout="constrained")
    axes = figure.subplots()
    mosaic = images.transpose(0, 2, 1, 3).reshape(rows * height, columns * width)
    axes.imshow(mosaic, cmap="coolwarm", vmin=0, vmax=1, interpolation="nearest")
    axes.set_xticks((np.arange(columns) + 0.5) * width - gap, [name[:14] for name in panel.columns])
    axes.set_yticks((np.arange(rows) + 0.5) * height - gap, list(panel.rows))
    axes.tick_params(length=0, labeltop=True, labelbottom=False, labelsize=8)
    axes.set_frame_on(False)
    return figure


def draw(panel: Panel) -> bytes:
    buffer = io.BytesIO()
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = _curves(panel) if isinstance(panel, Curves) else _gallery(panel)
        figure.savefig(buffer, format="png", dpi=_DOTS_PER_INCH)
    return buffer.getvalue()
