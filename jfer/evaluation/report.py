"""`report.html`: one page that needs no other file, no script and no network."""

import base64
import json
from collections.abc import Sequence

import jinja2

from jfer.evaluation.figures import draw
from jfer.evaluation.result import PROTOCOL_NAMES, SCORE_NAMES, Result
from jfer.evaluation.tables import rounded
from jfer.methods.panels import Panel, Table
from jfer.storage import write_atomically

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


def write_report(result: Result, panels: Sequence[Panel]) -> None:
    page = _TEMPLATES.get_template("report.html.jinja").render(
        metrics=result.metrics,
        score_names=SCORE_NAMES,
        protocol=PROTOCOL_NAMES[result.metrics["protocol"]],
        figures=[(panel, _content(panel)) for panel in panels],
        config=(result.folder / "config.toml").read_text(encoding="utf-8"),
        run=json.loads((result.folder / "run.json").read_bytes()),
    )
    write_atomically(result.folder / "report.html", page)
