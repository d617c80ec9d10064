"""Reading a table as people save it: CSV with any usual separator, or a spreadsheet."""

import contextlib
import csv
import dataclasses
import itertools
import zipfile
from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path

import python_calamine

from jfer.data.columns import cell_text, check_count
from jfer.data.files import SPREADSHEET_SUFFIXES, printable, suffix
from jfer.errors import JferError

LARGEST_TABLE_BYTES = 2**30
_HEADER_SEARCH_ROWS = 50
_MOST_CELLS = 2**25  # calamine's own limit, 100 million, takes gigabytes more as Python lists
_SEPARATORS = ",;\t|"

type _Rows = Iterator[Sequence[object]]


@dataclasses.dataclass(frozen=True)
class Table:
    """Text columns under lower-case headers without spaces, and each row's number in the file."""

    path: Path
    columns: dict[str, list[str]]
    row_numbers: list[int]

    def __iter__(self) -> Iterator[tuple[str, dict[str, str]]]:
        """Where each row is, and its cells."""
        for row, cells in enumerate(zip(*self.columns.values(), strict=True)):
            yield self.locate(row), dict(zip(self.columns, cells, strict=True))

    def locate(self, row: int) -> str:
        return f"{printable(self.path.name)}, row {self.row_numbers[row]}"


def _sheet_rows(book: python_calamine.CalamineWorkbook, name: str, has_merges: bool) -> _Rows:
    """A cell merged down several rows, such as a subject, belongs to each of them."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=has_merges)
    height, width = (last + 1 for last in sheet.end or (0, 0))
    if height * width > _MOST_CELLS:
        raise python_calamine.CalamineError(
            f"sheet '{name}' spans {height:,} rows and {width:,} columns, perhaps for a stray value"
        )
    rows = sheet.to_python(skip_empty_area=False)
    for (top, column), (bottom, _) in sheet.merged_cell_ranges if has_merges else ():
        for row in rows[top + 1 : bottom + 1]:
            row[column : column + 1] = rows[top][column : column + 1]
    return (row if row.count("") < len(row) else [] for row in rows)


def _readings(path: Path, separators: str) -> Generator[_Rows]:
    """The ways in which the file may hold rows: one for each sheet or separator."""
    if suffix(path.name) in SPREADSHEET_SUFFIXES:
        with path.open("rb") as file, python_calamine.load_workbook(file) as book:
            for name in book.sheet_names:
                yield _sheet_rows(book, name, has_merges=suffix(path.name) != ".ods")
        return
    for separator in separators:
        with path.open(encoding="utf-8-sig", newline="") as text:
            yield csv.reader(text, delimiter=separator, skipinitialspace=separator != "\t")


def _as_header(row: Sequence[object]) -> list[str]:
    return ["".join(cell_text(cell).casefold().split()) for cell in row]


def _below_header(path: Path, header: list[str], rows: Iterable[tuple[int, Sequence]]) -> Table:
    named = {index: name for index, name in enumerate(header) if name}
    table = Table(path, {name: [] for name in named.values()}, [])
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
def _opened(path: Path, separators: str) -> Iterator[Iterator[_Rows]]:
    try:
        size = path.stat().st_size
        if suffix(path.name) in SPREADSHEET_SUFFIXES and zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                size = sum(member.file_size for member in archive.infolist())
        if size > LARGEST_TABLE_BYTES:
            raise JferError(f"{path} holds over 1 GiB, the limit for a table.")
        with contextlib.closing(_readings(path, separators)) as readings:
            yield readings
    except UnicodeDecodeError as error:
        raise JferError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except (csv.Error, python_calamine.CalamineError, zipfile.BadZipFile) as error:
        raise JferError(
            f"{path} cannot be read as a table: {error}. Save it again as CSV or .xlsx."
        ) from error


def read_table(path: Path, required: Sequence[str]) -> Table:
    """Read from the first row that names all `required` columns; rows above it are a title."""
    absent = list(required)
    with _opened(path, _SEPARATORS) as readings:
        for reading in readings:
            rows = enumerate(reading, start=1)
            for _, row in itertools.islice(rows, _HEADER_SEARCH_ROWS):
                header = _as_header(row)
                absent = min(absent, [name for name in required if name not in header], key=len)
                if not absent:
                    return _below_header(path, header, rows)
    raise JferError(
        f"{path} has no column named {' or '.join(absent)}. "
        f"Its header row must name {' and '.join(required)}."
    )


def read_list(path: Path, names: Sequence[str]) -> Table:
    """Read a table that needs no header, because its makers fixed the order of its columns."""
    with _opened(path, _SEPARATORS + " ") as readings:
        for reading in readings:
            rows = ((number, row) for number, row in enumerate(reading, start=1) if any(row))
            if (first := next(rows, None)) and len(first[1]) >= len(names):
                return _below_header(path, list(names), itertools.chain([first], rows))
    raise JferError(f"{path} must have {len(names)} columns: {', '.join(names)}.")
