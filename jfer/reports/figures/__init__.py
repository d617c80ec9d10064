"""Panels as matplotlib figures, as files and as numbers. Matplotlib is imported on first use."""

from collections.abc import Callable
from typing import Any

lazy from matplotlib.figure import Figure

from jfer.reports.figures.numbers import figure_numbers
from jfer.reports.panels import Mistakes, Panel, Table
from jfer.reports.tables import csv_text, with_blanks
from jfer.tasks.plots import Plot
lazy from jfer.reports.figures.drawing import DRAWERS
lazy from jfer.reports.figures.style import PRINT, SCREEN, add_warning, saved, styled

_SCREEN_DPI, _PANEL_DPI, _PRINT_DPI = 144, 220, 400


def render(make: Callable[..., Figure], *arguments: Any) -> bytes:
    """The PNG of `make(*arguments)`, for a screen."""
    with styled(SCREEN):
        return saved(make(*arguments), "png", _SCREEN_DPI)


def is_drawn(panel: Panel | Plot) -> bool:
    """Whether a panel is a figure, and not a table."""
    return panel.faces is not None if isinstance(panel, Mistakes) else not isinstance(panel, Table)


def figure(panel: Panel | Plot, warning: str = "") -> Figure:
    """A panel as a figure of a column's width, with any warning along its edge."""
    with styled(PRINT):
        drawn = DRAWERS[type(panel)](panel)
        if warning:
            add_warning(drawn, warning)
    return drawn


def draw(panel: Panel | Plot) -> bytes:
    """The PNG of a panel, for a screen."""
    return saved(figure(panel), "png", _PANEL_DPI)


def figure_names(name: str) -> tuple[str, str, str]:
    """The names of the `figure_files`."""
    return f"{name}.pdf", f"{name}.png", f"{name}.csv"


def figure_files(name: str, panel: Panel | Plot, warning: str = "") -> dict[str, bytes | str]:
    """A panel as PDF and PNG for print, and its numbers as CSV, by their file names."""
    drawn = figure(panel, warning)
    png = saved(drawn, "png", _PRINT_DPI)
    drawn.set_layout_engine("none")  # the layout is half of the work, and is done by now
    contents = saved(drawn, "pdf", _PRINT_DPI), png, csv_text(with_blanks(figure_numbers(panel)))
    return dict(zip(figure_names(name), contents, strict=True))
