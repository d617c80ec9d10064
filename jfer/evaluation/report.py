"""`report.html`: one page that needs no other file, no script and no network."""

import base64
import json
from collections.abc import Sequence

import jinja2

from jfer.evaluation.coverage import coverage_lines
from jfer.evaluation.result import PROTOCOL_NAMES, SCORE_NAMES, Result
from jfer.reports.figures import draw
from jfer.reports.panels import Panel, Table
from jfer.reports.tables import rounded

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("jfer.evaluation", "."),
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


def report_page(result: Result, config: str, panels: Sequence[Panel]) -> str:
    """The page of a run, given its config as TOML and the method's figures."""
    coverage = coverage_lines(result.metrics)
    return _TEMPLATES.get_template("report.html.jinja").render(
        metrics=result.metrics,
        score_names=SCORE_NAMES,
        protocol=PROTOCOL_NAMES[result.metrics["protocol"]],
        figures=[(panel, _content(panel)) for panel in panels],
        coverage=coverage,
        notes=[note for note in result.metrics["notes"] if note not in coverage],
        config=config,
        run=json.loads((result.folder / "run.json").read_bytes()),
    )
