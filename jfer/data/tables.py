"""Reading a table as people save it: CSV with any usual separator, or a spreadsheet."""

import csv
import dataclasses
import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from jfer.data.columns import cell_text
from jfer.errors import JferError

LARGEST_TABLE_BYTES = 2**30
_HEADER_SEARCH_ROWS = 50
_SEPARATORS = ",;\t|"

_Rows = Iterator[Sequence[object]]


@dataclasses.dataclass(frozen=True)
class Table:
    """Text columns under lower-case headers, and each row's number in the file."""

    path: Path
    columns: dict[str, list[str]]
    row_numbers: list[int]

    def locate(self, row: int) -> str:
        return f"{self.path.name}, row {self.row_numbers[row]}"


def _readings(path: Path) -> Iterator[_Rows]:
    """The ways in which the file may hold rows: one for each separator."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise JferError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    for separator in _SEPARATORS:
        yield csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=separator != "\t")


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
        if any(cells) and [cell.casefold() for cell in cells] != header:
            cells += [""] * (len(header) - len(cells))
            table.row_numbers.append(number)
            for index, name in named.items():
                table.columns[name].append(cells[index])
    return table


def read_table(path: Path, required: Sequence[str]) -> Table:
    """Read from the first row that names all `required` columns; rows above it are a title."""
    if path.stat().st_size > LARGEST_TABLE_BYTES:
        raise JferError(f"{path} is over 1 GiB, the limit for a table.")
    absent = list(required)
    try:
        for reading in _readings(path):
            rows = enumerate(reading, start=1)
            for _, row in itertools.islice(rows, _HEADER_SEARCH_ROWS):
                header = [cell_text(cell).casefold() for cell in row]
                absent = min(absent, [name for name in required if name not in header], key=len)
                if not absent:
                    return _below_header(path, header, rows)
    except csv.Error as error:
        raise JferError(f"{path} cannot be read as a table: {error}.") from error
    raise JferError(
        f"{path} has no column named {' or '.join(absent)}. "
        f"Its header row must name {' and '.join(required)}."
    )
