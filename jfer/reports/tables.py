"""One table as CSV or Markdown, in both of which users' text stays text."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

type TableColumns = Mapping[str, Sequence[Any] | np.ndarray]

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def rounded(cell: Any, missing: str = "") -> str:
    """A cell for people to read."""
    if isinstance(cell, float | np.floating):
        return missing if np.isnan(cell) else f"{cell:.3f}"
    return str(cell)


def _rows(columns: TableColumns) -> list[Sequence[Any]]:
    return [list(columns), *zip(*columns.values(), strict=True)]


def _inert(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    risky = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if risky else cell


def as_written(cell: str) -> str:
    """A cell of `csv_text` without the apostrophe that made it inert."""
    return cell[1:] if _inert(cell[1:]) == cell else cell


def with_blanks(columns: TableColumns) -> TableColumns:
    """The columns with a blank in place of each NaN."""

    def blank_if_nan(cell: Any) -> Any:
        return "" if isinstance(cell, np.floating) and np.isnan(cell) else cell

    return {name: list(map(blank_if_nan, cells)) for name, cells in columns.items()}


def csv_text(columns: TableColumns) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([map(_inert, row) for row in _rows(columns)])
    return text.getvalue()


def markdown_escape(cell: Any) -> str:
    """Text on one line, in which nothing is markup."""
    return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", " ".join(str(cell).split()))


def markdown_table(rows: Sequence[Sequence[str]], notes: Sequence[str] = ()) -> str:
    """A table of cells that are Markdown already, the first row as its header, and notes below."""
    header, *body = (f"| {' | '.join(row)} |" for row in rows)
    table = "\n".join([header, "|---" * len(rows[0]) + "|", *body])
    return "\n\n".join([table, *map(markdown_escape, notes)]) + "\n"


def markdown_text(columns: TableColumns, notes: Sequence[str] = ()) -> str:
    return markdown_table([list(map(markdown_escape, row)) for row in _rows(columns)], notes)
