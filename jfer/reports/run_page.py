"""`report.html`: one page that needs no other file, no script and no network."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

lazy import jinja2

from jfer.config import PROTOCOL_NAMES
from jfer.reports.coverage import coverage_lines, coverage_notes
from jfer.reports.panels import Panel, Table
from jfer.reports.tables import rounded
from jfer.tasks.task import Task
from jfer.types import Columns
lazy from jfer.reports.figures import draw

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("jfer.reports", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def _content(panel: Panel) -> str | list[list[str]]:
    """A picture in base64, or a table's rows."""
    if isinstance(panel, Table):
        rows = zip(*panel.columns.values(), strict=True)
        return [[rounded(cell, "–") for cell in row] for row in rows]
    return base64.b64encode(draw(panel)).decode()


def run_page(
    task: type[Task],
    metrics: Mapping[str, Any],
    predictions: Columns,
    panels: Sequence[Panel],
    *,
    config: str,
    record: Mapping[str, Any],
) -> str:
    """The page of a run, given the method's figures, the config as TOML and the run's record."""
    coverage = coverage_lines(metrics["coverage"], task)
    sections = task.report_sections.read_text(encoding="utf-8") if task.report_sections else ""
    return _TEMPLATES.get_template("run_page.html.jinja").render(
        task=task,
        task_sections=_TEMPLATES.from_string(sections),
        metrics=metrics,
        predictions=predictions,
        protocol=PROTOCOL_NAMES[metrics["protocol"]],
        figures=[(panel, _content(panel)) for panel in panels],
        coverage=coverage,
        is_partial=bool(coverage_notes(metrics["coverage"], task)),
        notes=[note for note in metrics["notes"] if note not in coverage],
        config=config,
        run=record,
    )
