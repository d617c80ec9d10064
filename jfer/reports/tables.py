"""One table as CSV, Markdown or LaTeX, in all of which users' text stays text."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

type TableColumns = Mapping[str, Sequence[Any] | np.ndarray]

TABLE_FILES = ("table.csv", "table.md", "table.tex")

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_LATEX = str.maketrans(
    {
        **{special: f"\\{special}" for special in "#$%&_{}"},
        **{bracket: f"{{{bracket}}}" for bracket in "[]*"},  # or the `\\` before would take them
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def rounded(cell: Any, missing: str = "") -> str:
    """A cell for people to read."""
    if isinstance(cell, float | np.floating):
        return missing if np.isnan(cell) else f"{cell:.3f}"
    return str(cell)


def _rows(columns: TableColumns) -> list[Sequence[Any]]:
    return [list(columns), *zip(*columns.values(), strict=True)]


def _one_line(cell: Any) -> str:
    return " ".join(str(cell).split())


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


def markdown_text(columns: TableColumns, notes: Sequence[str] = ()) -> str:
    def escape(cell: Any) -> str:
        return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", _one_line(cell))

    header, *body = (f"| {' | '.join(map(escape, row))} |" for row in _rows(columns))
    table = "\n".join([header, "|---" * len(columns) + "|", *body])
    return "\n\n".join([table, *map(escape, notes)]) + "\n"


def latex_text(columns: TableColumns, notes: Sequence[str] = ()) -> str:
    """A `table` that needs no package, with the notes as its caption."""

    def escape(cell: Any) -> str:
        return _one_line(cell).translate(_LATEX)

    header, *body = (" & ".join(map(escape, row)) + r" \\" for row in _rows(columns))
    lines = [
        r"\begin{table}",
        rf"\caption{{{escape(' '.join(notes))}}}",
        rf"\begin{{tabular}}{{{'l' * len(columns)}}}",
        *(r"\hline", header, r"\hline", *body, r"\hline"),
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def table_files(
    exact: TableColumns, readable: TableColumns, notes: Sequence[str]
) -> dict[str, str]:
    """One table as `table.csv` for programs, and as `table.md` and `table.tex` for people."""
    texts = csv_text(exact), markdown_text(readable, notes), latex_text(readable, notes)
    return dict(zip(TABLE_FILES, texts, strict=True))
