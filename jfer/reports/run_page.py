"""`report.html`: one page that needs no other file, no script and no network."""

import base64
import functools
import io
import typing
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
lazy import jinja2
lazy from PIL import Image

from jfer.config import PROTOCOL_NAMES
from jfer.reports.coverage import caveats, coverage_lines, coverage_notes
from jfer.reports.figures import charts, palette
from jfer.reports.intervals import resampled_unit, with_ends
from jfer.reports.panels import Panel, shows_faces
from jfer.reports.tables import TableColumns, rounded
from jfer.tasks.plots import Scores
from jfer.tasks.task import Task
from jfer.types import Columns


def _data_address(pixels: np.ndarray, kind: str) -> str:
    """Pixels from 0 to 255 as an image's `src`, in the format `png` or `jpeg`."""
    content = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(content, kind, quality=90)
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


def _rounded_rows(columns: TableColumns) -> list[list[str]]:
    return [[rounded(cell, "–") for cell in row] for row in zip(*columns.values(), strict=True)]


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("jfer.reports", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(data_address=_data_address, rounded_rows=_rounded_rows)
    templates.globals.update(charts=charts, palette=palette, resampled_unit=resampled_unit)
    return templates


def _drawn(panel: Panel) -> str:
    """A panel as HTML, from the macro that is named for its kind."""
    macros = _templates().get_template("figures/charts.html.jinja").module
    kind = next(kind for kind in typing.get_args(Panel.__value__) if isinstance(panel, kind))
    return getattr(macros, kind.__name__)(panel)


def column_plots(task: type[Task], metrics: Mapping[str, Any]) -> Iterator[Scores]:
    """The report's scores by each of some columns, as figures."""
    for column, groups in metrics.get("per_column", {}).items():
        series = {
            metric.title: np.array([with_ends(scores, metric) for scores in groups.values()])
            for metric in task.plotted_metrics()
        }
        names = [f"{name} ({scores['samples']:,})" for name, scores in groups.items()]
        caption = "In brackets is the number of test samples."
        yield Scores("", "Score, 95% interval", names, series, None, f"Scores by {column}", caption)


def _facts(task: type[Task], metrics: Mapping[str, Any]) -> dict[str, Any]:
    """What the page and the summary both show."""
    coverage = coverage_lines(metrics["coverage"], task) if "coverage" in metrics else []
    return {
        "task": task,
        "metrics": metrics,
        "caveats": caveats(metrics),
        "protocol": PROTOCOL_NAMES[metrics["protocol"]],
        "coverage": coverage,
        "notes": [note for note in metrics["notes"] if note not in coverage],
    }


def summary_html(task: type[Task], metrics: Mapping[str, Any]) -> str:
    """A run's scores and first notes, for a notebook. It has no style of its own, and no faces."""
    return _templates().get_template("summary.html.jinja").render(_facts(task, metrics))


def table_html(columns: Mapping[str, Sequence[Any]], notes: Sequence[str]) -> str:
    """A table and its notes, for a notebook."""
    rows = list(zip(*columns.values(), strict=True))
    return _templates().get_template("cells.html.jinja").module.table(columns, rows, notes)  # type: ignore[attr-defined]


def run_page(
    task: type[Task],
    metrics: Mapping[str, Any],
    predictions: Columns,
    panels: Sequence[Panel],
    *,
    config: str,
    record: Mapping[str, Any],
) -> str:
    """The page of a run, given its figures, the config as TOML and the run's record."""
    sections = task.report_sections.read_text(encoding="utf-8") if task.report_sections else ""
    return (
        _templates()
        .get_template("run_page.html.jinja")
        .render(
            _facts(task, metrics),
            task_sections=_templates().from_string(sections),
            predictions=predictions,
            figures=[(panel, _drawn(panel)) for panel in panels],
            has_faces=any(map(shows_faces, panels)),
            is_partial=bool(coverage_notes(metrics["coverage"], task)),
            config=config,
            run=record,
        )
    )
