"""Tables of scores for a paper, each as CSV, Markdown and LaTeX."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jfer.reports.intervals import ScoreRecord, exact_columns, score_text
from jfer.reports.panels import Mistakes, Table
from jfer.reports.paper.citations import dataset_order, dataset_title
from jfer.reports.paper.latex_table import latex_table
from jfer.reports.paper.layout import Column, Entry, PaperTable, text_column
from jfer.reports.tables import (
    TableColumns,
    csv_text,
    markdown_escape,
    markdown_table,
    rounded,
    with_blanks,
)
from jfer.tasks.task import Metric

_SIGNIFICANT = 0.05
BY_DATASET = "table-by-dataset"

_METRICS_PER_DATASET = 2
_ALL = "Full"


class ScoreRow(NamedTuple):
    """A row of a table of scores.

    Attributes:
        keys: what it is, by the titles of the columns on the left.
        scores: as in `metrics.json`. If it was tested against the first row, it also has the
            `difference`, its `difference_interval` and the adjusted `p`.
        remarks: what its reader must know.
        competes: whether it may be marked as the best.
    """

    keys: Mapping[str, object]
    scores: ScoreRecord
    remarks: Sequence[str] = ()
    competes: bool = True


def _score_column(
    rows: Sequence[ScoreRow], metric: Metric, tested: Metric | None, source: str = ""
) -> Column:
    """A metric's scores, on all samples or on one source's. All that print as the best are bold."""
    records = [row.scores["per_dataset"][source] if source else row.scores for row in rows]
    scores = [record[metric.key] for record in records]
    rivals = [score for score, row in zip(scores, rows, strict=True) if row.competes]
    best = rivals[metric.best(rivals)] if len(rivals) > 1 else None
    entries = [
        Entry(
            score_text(score),
            record["intervals"].get(metric.key),
            is_best=row.competes and best is not None and score_text(score) == score_text(best),
            is_significant=metric == tested and record.get("p", 1) < _SIGNIFICANT,
        )
        for score, record, row in zip(scores, records, rows, strict=True)
    ]
    return Column(metric.title, entries)


def _p_text(p: float) -> str:
    """Three decimals, or more if rounding would carry it across the level of significance."""
    if p < 0.001:
        return "<0.001"
    return f"{p:.3f}" if (round(p, 3) < _SIGNIFICANT) == (p < _SIGNIFICANT) else f"{p:.5f}"


def _test_columns(rows: Sequence[ScoreRow], tested: Metric) -> list[Column]:
    tests = [row.scores if "p" in row.scores else None for row in rows]
    differences = [
        Entry(f"{test['difference']:+z.3f}", test["difference_interval"]) if test else Entry("")
        for test in tests
    ]
    p = [_p_text(test["p"]) if test else "" for test in tests]
    return [Column(f"Δ{tested.title}", differences), text_column("p", p)]


def _table(
    caption: str,
    rows: Sequence[ScoreRow],
    scores: Sequence[Column],
    tested: Metric | None,
    notes: Sequence[str],
) -> PaperTable:
    keys = [text_column(title, [row.keys[title] for row in rows]) for title in rows[0].keys]
    legend = []
    if any(entry.is_best for column in scores for entry in column.entries):
        legend.append("The best of each column is bold.")
    if tested and any("p" in row.scores for row in rows):
        difference = f"difference from the first row in {tested.word} on all samples"
        if any(entry.is_significant for column in scores for entry in column.entries):
            legend.append(f"* marks a {difference} with p < {_SIGNIFICANT}.")
        else:
            legend.append(f"No {difference} has p < {_SIGNIFICANT}.")
    return PaperTable(caption, keys, scores, [row.remarks for row in rows], [*legend, *notes])


def pooled_table(
    caption: str,
    rows: Sequence[ScoreRow],
    metrics: Sequence[Metric],
    notes: Sequence[str],
    tested: Metric | None = None,
) -> PaperTable:
    """A column for each metric, and for the test of `tested` against the first row."""
    scores = [_score_column(rows, metric, tested) for metric in metrics]
    if tested and any("p" in row.scores for row in rows):
        scores += _test_columns(rows, tested)
    return _table(caption, rows, scores, tested, notes)


def _markdown(table: PaperTable) -> str:
    def cell(entry: Entry) -> str:
        text = f"**{entry.text}**" if entry.is_best else markdown_escape(entry.text)
        text += r"\*" * entry.is_significant
        if not entry.interval:
            return text
        low, high = entry.interval
        return f"{text} ({low:z.2f}{' to ' if low < 0 else '–'}{high:z.2f})"

    columns = [*table.keys, *table.scores]
    if any(table.remarks):
        columns.append(text_column("Note", [", ".join(remarks) for remarks in table.remarks]))
    header = [markdown_escape(f"{column.group} {column.title}") for column in columns]
    body = zip(*(map(cell, column.entries) for column in columns), strict=True)
    return markdown_table([header, *body], [table.caption, *table.notes])


def table_names(name: str = "table") -> tuple[str, str, str]:
    """The names of the `table_files`."""
    return f"{name}.csv", f"{name}.md", f"{name}.tex"


def table_files(
    exact: TableColumns, table: PaperTable, kind: str, name: str = "table"
) -> dict[str, str]:
    """One table as CSV for programs, and as Markdown and LaTeX for people, by file name.

    LaTeX's label is `tab:` and the name, with the `kind` of result in place of `table`.
    """
    label = re.sub("^table", kind, name.rpartition("/")[2])
    texts = csv_text(exact), _markdown(table), latex_table(table, name, label)
    return dict(zip(table_names(name), texts, strict=True))


def _keys_and_remarks(rows: Sequence[ScoreRow]) -> dict[str, list[object]]:
    keys = {title.lower(): [row.keys[title] for row in rows] for title in rows[0].keys}
    return keys | {"note": [", ".join(row.remarks) for row in rows]}


def pooled_files(
    name: str, caption: str, rows: Sequence[ScoreRow], metrics: Sequence[Metric], notes: list[str]
) -> dict[str, str]:
    """The files of a `pooled_table` whose CSV needs no further column."""
    exact = _keys_and_remarks(rows) | exact_columns([row.scores for row in rows], metrics)
    return table_files(exact, pooled_table(caption, rows, metrics, notes), "scores", name)


def by_dataset_files(
    kind: str,
    rows: Sequence[ScoreRow],
    metrics: Sequence[Metric],
    notes: Sequence[str],
    tested: Metric | None = None,
) -> dict[str, str]:
    """The field's usual table: the first two metrics on all samples, and on each source dataset's.

    There are no files unless all rows have scores on the same sources, and on several.
    """
    sources = {frozenset(row.scores.get("per_dataset", ())) for row in rows}
    if len(sources) > 1 or len(names := dataset_order(*sources)) < 2:
        return {}
    shown = list(dict.fromkeys([*metrics[:_METRICS_PER_DATASET], tested or metrics[0]]))
    exact = _keys_and_remarks(rows)
    scores = []
    for source in ("", *names):
        group = dataset_title(source) if source else _ALL
        scores += [_score_column(rows, one, tested, source)._replace(group=group) for one in shown]
        records = [row.scores["per_dataset"][source] if source else row.scores for row in rows]
        prefix = f"{source}/" if source else ""
        exact |= {prefix + key: cells for key, cells in exact_columns(records, shown).items()}
    if tested:
        exact["p"] = [row.scores.get("p") for row in rows]
    caption = "Scores on all samples, and on those of each source dataset."
    return table_files(exact, _table(caption, rows, scores, tested, notes), kind, BY_DATASET)


def panel_files(name: str, panel: Table | Mistakes, warning: str = "") -> dict[str, str]:
    """The files of a report's table."""
    first, *others = (
        text_column(title, [rounded(cell, "–") for cell in np.asarray(cells, object)])
        for title, cells in panel.columns.items()
    )
    remarks = [()] * len(first.entries)
    caption = f"{panel.title} ({warning})." if warning else f"{panel.title}."
    table = PaperTable(caption, [first], others, remarks, [panel.caption])
    return table_files(with_blanks(panel.columns), table, "scores", name)
