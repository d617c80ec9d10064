"""How matplotlib's figures look: the width of a column, small type, and embedded fonts."""

import contextlib
import io
import warnings
from collections.abc import Iterator
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from jfer.reports.figures.palette import COLOURS

COLUMN_INCHES = 3.15
"""8 cm, which fits a column of LaTeX's two-column article, and so those of IEEE, CVPR and ACM."""

_MARKERS = "os^Dv<>PX*"
_DASHES = ("-", "--", "-.", ":")

# Matplotlib's own font lacks Chinese, Japanese and Korean. These come with the usual systems.
_FALLBACK_FONTS = (
    *("Microsoft YaHei", "Malgun Gothic", "Arial Unicode MS", "WenQuanYi Zen Hei"),
    *("WenQuanYi Micro Hei", "Droid Sans Fallback", "Noto Sans CJK JP"),
)
_INSTALLED_FONTS = frozenset(font_manager.get_font_names())

SCREEN: dict[str, Any] = {
    "font.family": ["sans-serif", *(name for name in _FALLBACK_FONTS if name in _INSTALLED_FONTS)],
    "text.parse_math": False,  # a class named $x$ stays text
    "text.usetex": False,
    "font.size": 9,
    "axes.prop_cycle": cycler(linestyle=_DASHES) * cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # TrueType, since publishers refuse matplotlib's usual Type 3
    "ps.fonttype": 42,
}
PRINT = SCREEN | {
    "font.size": 7,
    "axes.titlesize": "medium",
    "axes.linewidth": 0.5,
    "figure.labelsize": "medium",
    "lines.linewidth": 1,
    "lines.markersize": 3,
    "legend.columnspacing": 1,
    "legend.handletextpad": 0.4,
    **{f"{axis}tick.major.width": 0.5 for axis in "xy"},
    **{f"{axis}tick.major.size": 2.5 for axis in "xy"},
}


@contextlib.contextmanager
def styled(style: Any) -> Iterator[None]:
    """Make or save figures in a style, and leave matplotlib's settings as they were."""
    with mpl.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def look(index: int, **changes: Any) -> dict[str, Any]:
    """The colour, marker and dashes of a series, by which it also stands out in grey."""
    return {
        "color": COLOURS[index % len(COLOURS)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "linestyle": _DASHES[index % len(_DASHES)],
        **changes,
    }


class ColumnFigure(Figure):
    """A figure that embeds its fonts when it is saved, and shows itself in a notebook."""

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with styled({key: SCREEN[key] for key in ("pdf.fonttype", "ps.fonttype")}):
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        return saved(self, "png", dpi=200)


def column_figure(height: float) -> Figure:
    """An empty figure of a column's width, and of that height in inches."""
    return ColumnFigure(figsize=(COLUMN_INCHES, height), layout="constrained")


def add_warning(figure: Figure, text: str) -> None:
    """Write a few words, such as that the run is not leak-free, along a figure's right edge."""
    figure.set_layout_engine("constrained", rect=(0, 0, 0.96, 1))
    figure.text(0.995, 0.5, text, rotation=90, ha="right", va="center", color=COLOURS[5], size=6)


def saved(figure: Figure, kind: str, dpi: int) -> bytes:
    """A figure as `png` or `pdf`. It has no date, so that one figure always gives one file."""
    buffer = io.BytesIO()
    metadata = {"Creator": "jfer", "CreationDate": None} if kind == "pdf" else {"Software": "jfer"}
    figure.savefig(buffer, format=kind, dpi=dpi, metadata=metadata)
    return buffer.getvalue()
