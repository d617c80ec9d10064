"""Reading a table as people save it: CSV with any usual separator, or a spreadsheet.

A table is an `.xlsx`, `.xls` or `.ods` file, or UTF-8 text separated by commas, semicolons, tabs or
bars. Of a spreadsheet, the visible sheet with a `path` column is read, and two such sheets are
refused. In Excel files, a cell merged down several rows belongs to each.

A byte-order mark, a title above the header, a row of units below it, a last row of totals, empty
rows, stray spaces and backslashes make no difference. Full Windows paths also work on another
machine, if the files lie below the manifest's folder.
"""

import contextlib
import csv
import dataclasses
import functools
import itertools
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import python_calamine

from jfer.datasets.columns import check_count
from jfer.datasets.tables.cells import cell_text, header_key
from jfer.errors import JferError
from jfer.media.files import SPREADSHEET_SUFFIXES, printable, suffix

LARGEST_TABLE_BYTES = 2**30
_HEADER_SEARCH_ROWS = 50
_MOST_CELLS = 2**25  # calamine's own limit, 100 million, takes gigabytes more as Python lists
_SEPARATORS = ",;\t|"

type _Rows = Iterator[Sequence[object]]


@dataclasses.dataclass(frozen=True)
class Sheet:
    """Text columns under lower-case headers without spaces, and each row's number in the file."""

    path: Path
    columns: dict[str, list[str]]
    row_numbers: list[int]
    separator: str = ""  # blank for a spreadsheet

    def __iter__(self) -> Iterator[tuple[str, dict[str, str]]]:
        """Where each row is, and its cells."""
        for row, cells in enumerate(zip(*self.columns.values(), strict=True)):
            yield self.locate(row), dict(zip(self.columns, cells, strict=True))

    def only(self, rows: Sequence[int]) -> Sheet:
        """The table with just these rows, counted from 0."""
        columns = {header: [cells[row] for row in rows] for header, cells in self.columns.items()}
        numbers = [self.row_numbers[row] for row in rows]
        return dataclasses.replace(self, columns=columns, row_numbers=numbers)

    def locate(self, row: int) -> str:
        return f"{printable(self.path.name)}, row {self.row_numbers[row]}"


class _Reading(NamedTuple):
    """One way in which a file may hold rows: as one of its sheets, or with one separator."""

    rows: Callable[[int | None], _Rows]  # the first so many, or all
    separator: str = ""
    sheet: str = ""
    hidden: bool = False


def _sheet_rows(
    load: Callable[[str], python_calamine.CalamineSheet],
    name: str,
    has_merges: bool,
    count: int | None,
) -> _Rows:
    """A cell merged down several rows, such as a subject, belongs to each of them."""
    sheet = load(name)
    height, width = (last + 1 for last in sheet.end or (0, 0))
    if min(height, count or height) * width > _MOST_CELLS:
        raise python_calamine.CalamineError(
            f"sheet '{name}' spans {height:,} rows and {width:,} columns, perhaps for a stray value"
        )
    rows: Sequence[list[Any]] = sheet.to_python(
        skip_empty_area=False, nrows=count, preserve_errors=True
    )
    for (top, column), (bottom, _) in (sheet.merged_cell_ranges or ()) if has_merges else ():
        for row in rows[top + 1 : bottom + 1]:
            row[column : column + 1] = rows[top][column : column + 1]
    for row in rows:
        if row.count("") == len(row):
            yield []
        else:
            yield [cell.value if type(cell) is python_calamine.CellError else cell for cell in row]


def _text_rows(path: Path, separator: str, count: int | None) -> _Rows:
    with path.open(encoding="utf-8-sig", newline="") as text:
        rows = csv.reader(text, delimiter=separator, skipinitialspace=separator != "\t")
        yield from itertools.islice(rows, count)


@contextlib.contextmanager
def _readings(path: Path, separators: str) -> Iterator[list[_Reading]]:
    if suffix(path.name) not in SPREADSHEET_SUFFIXES:
        yield [_Reading(functools.partial(_text_rows, path, one), one) for one in separators]
        return
    has_merges = suffix(path.name) != ".ods"
    with path.open("rb") as file, python_calamine.load_workbook(file) as book:
        load = functools.cache(
            functools.partial(book.get_sheet_by_name, load_merged_cells=has_merges)
        )
        yield [
            _Reading(
                functools.partial(_sheet_rows, load, sheet.name, has_merges),
                sheet=sheet.name,
                hidden=sheet.visible != python_calamine.SheetVisibleEnum.Visible,
            )
            for sheet in book.sheets_metadata
            if sheet.typ == python_calamine.SheetTypeEnum.WorkSheet
        ]


def _as_header(row: Sequence[object]) -> list[str]:
    return [header_key(cell_text(cell)) for cell in row]


def _below_header(
    path: Path, header: list[str], rows: Iterable[tuple[int, Sequence]], separator: str
) -> Sheet:
    named = {index: name for index, name in enumerate(header) if name}
    table = Sheet(path, {name: [] for name in named.values()}, [], separator)
    if len(table.columns) < len(named):
        repeated = next(name for name in named.values() if header.count(name) > 1)
        raise JferError(f"{path.name} has two columns named '{repeated}'. Rename or remove one.")
    for number, row in rows:
        cells = [cell_text(cell) for cell in row]
        if any(cells[len(header) :]):
            raise JferError(
                f"{path.name}, row {number}: more cells than the header has. "
                "Put quotes around a cell that holds the separator."
            )
        if any(cells) and not (_as_header(cells[:1]) == header[:1] and _as_header(cells) == header):
            cells += [""] * (len(header) - len(cells))
            table.row_numbers.append(number)
            check_count(path, len(table.row_numbers))
            for index, name in named.items():
                table.columns[name].append(cells[index])
    return table


@contextlib.contextmanager
def _opened(path: Path, separators: str) -> Iterator[list[_Reading]]:
    try:
        size = path.stat().st_size
        if suffix(path.name) in SPREADSHEET_SUFFIXES and zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                size = sum(member.file_size for member in archive.infolist())
        if size > LARGEST_TABLE_BYTES:
            raise JferError(f"{path} holds over 1 GiB, the limit for a table.")
        with _readings(path, separators) as readings:
            yield readings
    except UnicodeDecodeError as error:
        raise JferError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except (csv.Error, python_calamine.CalamineError, zipfile.BadZipFile) as error:
        raise JferError(
            f"{path} cannot be read as a table: {error}. Save it again as CSV or .xlsx."
        ) from error


class _Header(NamedTuple):
    """A row that may be the header, and the columns that it names."""

    reading: _Reading
    number: int
    cells: list[str]
    columns: set[str]


def _likeliest_header(
    reading: _Reading, required: Sequence[str], column_of: Callable[[str], str]
) -> _Header:
    """Of the upper rows, the first that names the most required columns, and then most others."""
    headers = [_Header(reading, 0, [], set())]
    # A wrong separator can turn a stray quote into an endless cell. With the right one, the error
    # comes again when the rows are read.
    with contextlib.suppress(csv.Error):
        for number, row in enumerate(reading.rows(_HEADER_SEARCH_ROWS), start=1):
            cells = _as_header(row)
            headers.append(_Header(reading, number, cells, set(map(column_of, cells)) - {""}))
    return max(headers, key=functools.partial(_fit, required))


def _fit(required: Sequence[str], header: _Header) -> tuple[int, int]:
    return len(header.columns.intersection(required)), len(header.columns)


def _table_under(path: Path, header: _Header) -> Sheet:
    rows = itertools.islice(enumerate(header.reading.rows(None), start=1), header.number, None)
    return _below_header(path, header.cells, rows, header.reading.separator)


def _only_sheet(path: Path, headers: Sequence[_Header]) -> Sheet:
    """The one table in the sheets that fit. Empty sheets and exact copies do not count."""
    tables = {header.reading.sheet: _table_under(path, header) for header in headers}
    filled = {name: table for name, table in tables.items() if table.row_numbers} or tables
    (first, table), *others = filled.items()
    for name, other in others:
        if other.row_numbers and other.columns != table.columns:
            raise JferError(
                f"{path} has two sheets that may be the table, '{first}' and '{name}'. "
                "Hide or delete one, or put all rows in one sheet."
            )
    return table


def read_table(
    path: Path, required: Sequence[str], column_of: Callable[[str], str] | None = None
) -> Sheet:
    """Read the table under the row that names all `required` columns; rows above it are a title.

    Args:
        path: a text file or a workbook, of which only the visible sheets count.
        required: headers in lower case and without spaces.
        column_of: gives the column that a header stands for, or blank. It serves to find the
            header row, and the table keeps the headers as they are written.

    Raises:
        JferError: if the file cannot be read, or holds no such table, or two.
    """
    column_of = column_of or (lambda header: header if header in required else "")
    with _opened(path, _SEPARATORS) as readings:

        def headers(*, hidden: bool) -> list[_Header]:
            chosen = (reading for reading in readings if reading.hidden == hidden)
            found = (_likeliest_header(reading, required, column_of) for reading in chosen)
            return sorted(found, key=functools.partial(_fit, required), reverse=True)

        shown = headers(hidden=False)
        fitting = [header for header in shown if header.columns.issuperset(required)]
        if fitting and fitting[0].reading.separator:
            return _table_under(path, fitting[0])
        if fitting:  # a sheet that names nothing but the required columns is a list of notes
            fuller = [header for header in fitting if len(header.columns) > len(required)]
            return _only_sheet(path, fuller or fitting)
        for header in headers(hidden=True):
            if header.columns.issuperset(required):
                raise JferError(
                    f"{path} has its table only in the hidden sheet '{header.reading.sheet}'. "
                    "Unhide that sheet if it is the one to read."
                )
    absent = [name for name in required if not shown or name not in shown[0].columns]
    raise JferError(
        f"{path} has no column named {' or '.join(absent)}. "
        f"Its header row must name {' and '.join(required)}."
    )


def read_list(path: Path, names: Sequence[str]) -> Sheet:
    """Read a table that needs no header, because its makers fixed the order of its columns."""
    with _opened(path, _SEPARATORS + " ") as readings:
        for reading in (reading for reading in readings if not reading.hidden):
            rows = ((number, row) for number, row in enumerate(reading.rows(None), 1) if any(row))
            first = next(rows, None)
            if first and len(first[1]) >= len(names):
                rest = itertools.chain([first], rows)
                return _below_header(path, list(names), rest, reading.separator)
    raise JferError(f"{path} must have {len(names)} columns: {', '.join(names)}.")


def read_tabs(path: Path) -> list[dict[int, list[str]]]:
    """Each sheet of a workbook whose makers fixed their order: its filled rows by their numbers."""
    with _opened(path, ",") as readings:
        tabs = (enumerate(reading.rows(None), start=1) for reading in readings)
        return [{number: [*map(cell_text, row)] for number, row in tab if row} for tab in tabs]
