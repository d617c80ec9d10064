"""A table as LaTeX that needs only booktabs and graphicx, and fits one column or two.

Widths are estimated, in points, to choose a layout that stays legible. LaTeX itself then shrinks
a table that is still too wide.
"""

import itertools
import math
import re
import string
from collections.abc import Iterator, Sequence

from jfer.reports.paper.latex_text import escape
from jfer.reports.paper.layout import Column, Entry, PaperTable

_COLUMN, _PAGE = 229, 345  # the widths of the article class with `twocolumn`, and without
_LEAST_SCALE = 0.85
_WIDEST_BAND = 400  # so a table is rather shrunk a little further than divided
_LETTER, _SMALL_LETTER, _PADDING, _LINE = 4.6, 3.1, 8, 11
_MOST_LINES = 34  # of rows in one float
_WIDEST_TEXT, _LONGEST_TEXT = 24, 120  # letters on a line of a cell, and in all
_LONGEST_NOTES = 900
_FLOATS_AT_ONCE = 10  # LaTeX holds only so many back

_INLINE = r"\def\score#1#2{#1\enspace{\scriptsize#2}}"
_STACKED = (
    r"\def\score#1#2{\begin{tabular}[t]{@{}c@{}}#1\\[-3pt]{\scriptsize#2}\\[1pt]\end{tabular}}"
)
_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"


def _interval(entry: Entry) -> str:
    """Two decimals without the zero before the point, as in `[.67, .80]`."""
    ends = (re.sub(r"\b0\.", ".", f"{end:z.2f}") for end in entry.interval or ())
    return f"[{', '.join(ends)}]" if entry.interval else ""


def _width(column: Column, *, stacked: bool) -> float:
    widths = [_LETTER * min(len(column.title), _WIDEST_TEXT)]
    for entry in column.entries:
        text = _LETTER * min(len(entry.text), _WIDEST_TEXT)
        interval = _SMALL_LETTER * len(_interval(entry))
        widths.append(max(text, interval) if stacked else text + 1.1 * interval)
    return max(widths) + _PADDING


def _fits(columns: Sequence[Column], room: float, *, stacked: bool) -> bool:
    return _LEAST_SCALE * sum(_width(column, stacked=stacked) for column in columns) <= room


def _groups(columns: Sequence[Column]) -> Iterator[list[Column]]:
    """The columns that share a heading together, and each other one alone."""
    for name, alike in itertools.groupby(columns, lambda column: column.group):
        group = list(alike)
        yield from [group] if name else ([column] for column in group)


def _bands(table: PaperTable) -> list[list[Column]]:
    """The score columns, divided among as few tables as fit the page."""
    groups = list(_groups(table.scores))
    for count in range(1, len(groups)):
        batches = itertools.batched(groups, math.ceil(len(groups) / count), strict=False)
        bands = [list(itertools.chain(*batch)) for batch in batches]
        if all(_fits([*table.keys, *band], _WIDEST_BAND, stacked=True) for band in bands):
            return bands
    return [list(table.scores)]  # the keys alone are too wide, so dividing gains nothing


def _text(text: str, align: str = "t") -> str:
    if len(text) <= _WIDEST_TEXT:
        return escape(text)
    if len(text) > _LONGEST_TEXT:
        text = f"{text[: _LONGEST_TEXT // 2]}…{text[-_LONGEST_TEXT // 2 :]}"
    width = round(_LETTER * _WIDEST_TEXT)
    return rf"\parbox[{align}]{{{width}pt}}{{\raggedright {escape(text)}\strut}}"


def _score(entry: Entry) -> str:
    text = _text(re.sub(r"^-(?=[\d.]+$)", "−", entry.text))
    if entry.is_best:
        text = rf"\textbf{{{text}}}"
    if entry.is_significant:
        text += r"\rlap{$^*$}"
    if not entry.interval:
        return text
    return rf"\score{{{text}}}{{{_interval(entry).replace('-', '$-$')}}}"


def _header(keys: Sequence[Column], band: Sequence[Column]) -> Iterator[str]:
    if any(column.group for column in band):
        headings, rules = [""] * len(keys), []
        last = len(keys)
        for group in _groups(band):
            first, last = last + 1, last + len(group)
            headings.append(rf"\multicolumn{{{len(group)}}}{{c}}{{{_text(group[0].group, 'b')}}}")
            rules.append(rf"\cmidrule(lr){{{first}-{last}}}" if group[0].group else "")
        yield " & ".join(headings) + r" \\"
        yield "".join(rules)
    yield " & ".join(_text(column.title, "b") for column in (*keys, *band)) + r" \\"


def _letters(table: PaperTable) -> dict[str, str]:
    """The letter that stands for each remark: a to z, then aa, ab and so on."""
    names = (itertools.product(string.ascii_lowercase, repeat=size) for size in itertools.count(1))
    letters = map("".join, itertools.chain.from_iterable(names))
    return dict(zip(dict.fromkeys(itertools.chain(*table.remarks)), letters, strict=False))


def _tabular(table: PaperTable, band: Sequence[Column], rows: Sequence[int]) -> Iterator[str]:
    letters = _letters(table)
    yield _FIT
    yield rf"\begin{{tabular}}{{{'l' * len(table.keys)}{'c' * len(band)}}}"
    yield from (r"\toprule", *_header(table.keys, band), r"\midrule")
    for row in rows:
        keys = [_text(column.entries[row].text) for column in table.keys]
        if marks := ",".join(letters[remark] for remark in table.remarks[row]):
            keys[0] += rf"\textsuperscript{{{marks}}}"
        yield " & ".join([*keys, *(_score(column.entries[row]) for column in band)]) + r" \\"
    yield from (r"\bottomrule", r"\end{tabular}}\par\smallskip")


def _notes(table: PaperTable, rows: Sequence[int], name: str) -> str:
    """The remarks of those rows, and as many of the notes as leave room for the table."""
    letters = _letters(table)
    remarks = dict.fromkeys(remark for row in rows for remark in table.remarks[row])
    parts = [rf"\textsuperscript{{{letters[one]}}}{escape(one)}." for one in remarks]
    lengths = itertools.accumulate(map(len, table.notes))
    shown = [note for note, end in zip(table.notes, lengths, strict=True) if end <= _LONGEST_NOTES]
    if len(shown) < len(table.notes):
        shown.append(f"{name}.md has {len(table.notes) - len(shown)} more notes.")
    return " ".join([*parts, *map(escape, shown)])


def _blocks(table: PaperTable, bands: int, *, stacked: bool) -> list[list[int]]:
    """The rows of each float, so that none is taller than a page."""
    blocks: list[list[int]] = [[]]
    lines, room = 0.0, max(_MOST_LINES / bands - 3, 8)
    for row in range(len(table.remarks)):
        longest = max(len(column.entries[row].text) for column in (*table.keys, *table.scores))
        wrapped = math.ceil(min(longest, _LONGEST_TEXT) / (0.8 * _WIDEST_TEXT))
        height = max(1.8 if stacked else 1, wrapped if longest > _WIDEST_TEXT else 1)
        if lines + height > room:
            blocks.append([])
            lines = 0
        blocks[-1].append(row)
        lines += height
    return blocks


def latex_table(table: PaperTable, name: str, label: str) -> str:
    """The content of `NAME.tex`. A table that needs both columns of a page is a `table*`."""
    columns = [*table.keys, *table.scores]
    has_intervals = any(entry.interval for column in table.scores for entry in column.entries)
    is_narrow = _fits(columns, _COLUMN, stacked=True)
    stacked = has_intervals and not _fits(columns, _COLUMN if is_narrow else _PAGE, stacked=False)
    kind, bands = "table" if is_narrow else "table*", _bands(table)
    batches = list(itertools.batched(bands, 3, strict=False))
    floats = itertools.product(_blocks(table, len(batches[0]), stacked=stacked), batches)

    lines = [r"% Needs \usepackage{booktabs,graphicx}."]
    for number, (rows, some_bands) in enumerate(floats):
        if number and not number % _FLOATS_AT_ONCE:
            lines.append(r"\clearpage")
        caption = escape(table.caption) + " (Continued.)" * (number > 0)
        lines += [rf"\begin{{{kind}}}", r"\centering", rf"\caption{{{caption}}}\smallskip"]
        lines += [rf"\label{{tab:{label}}}"] * (number == 0)
        lines += [r"\small\setlength{\tabcolsep}{4pt}", _STACKED if stacked else _INLINE]
        for band in some_bands:
            lines += _tabular(table, band, rows)
        lines += [rf"{{\footnotesize\raggedright {_notes(table, rows, name)}\par}}"]
        lines += [rf"\end{{{kind}}}"]
    return "\n".join(lines) + "\n"
