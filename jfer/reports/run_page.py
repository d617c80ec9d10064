"""`report.html`: one page that needs no other file, no script and no network."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image
lazy import jinja2

from jfer.config import PROTOCOL_NAMES
from jfer.reports.coverage import caveats, coverage_lines, coverage_notes
from jfer.reports.figures import draw
from jfer.reports.intervals import with_ends
from jfer.reports.panels import Mistakes, Panel, Table, shows_faces
from jfer.reports.tables import rounded
from jfer.tasks.plots import Scores
from jfer.tasks.task import Task
from jfer.types import Columns

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("jfer.reports", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def _jpeg(face: np.ndarray) -> str:
    content = io.BytesIO()
    Image.fromarray(face).save(content, "JPEG", quality=90)
    return base64.b64encode(content.getvalue()).decode()


def _content(panel: Panel) -> dict[str, Any]:
    """A picture in base64, or a table's rows and their faces."""
    if not isinstance(panel, Table | Mistakes):
        return {"picture": base64.b64encode(draw(panel)).decode()}
    rows = [
        [rounded(cell, "–") for cell in row] for row in zip(*panel.columns.values(), strict=True)
    ]
    if isinstance(panel, Mistakes) and panel.faces is not None:
        return {"rows": rows, "faces": list(map(_jpeg, panel.faces))}
    return {"rows": rows}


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
    return _TEMPLATES.get_template("summary.html.jinja").render(_facts(task, metrics))


def table_html(columns: Mapping[str, Sequence[Any]], notes: Sequence[str]) -> str:
    """A table and its notes, for a notebook."""
    rows = list(zip(*columns.values(), strict=True))
    return _TEMPLATES.get_template("cells.html.jinja").module.table(columns, rows, notes)  # type: ignore[attr-defined]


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
    return _TEMPLATES.get_template("run_page.html.jinja").render(
        _facts(task, metrics),
        task_sections=_TEMPLATES.from_string(sections),
        predictions=predictions,
        figures=[(panel, _content(panel)) for panel in panels],
        has_faces=any(map(shows_faces, panels)),
        is_partial=bool(coverage_notes(metrics["coverage"], task)),
        config=config,
        run=record,
    )
