"""A table for people, apart from its format."""

from collections.abc import Sequence
from typing import NamedTuple


class Entry(NamedTuple):
    """A cell: its text, its 95% interval, and how it is marked."""

    text: str
    interval: Sequence[float] | None = None
    is_best: bool = False
    is_significant: bool = False


class Column(NamedTuple):
    """Neighbouring columns of one `group` share that heading."""

    title: str
    entries: Sequence[Entry]
    group: str = ""


class PaperTable(NamedTuple):
    """A table with its caption.

    Attributes:
        caption: a sentence that says what it shows.
        keys: the columns on the left, which say what each row is.
        scores: the others.
        remarks: for each row, what its reader must know, such as that it is not leak-free.
        notes: sentences to put below it.
    """

    caption: str
    keys: Sequence[Column]
    scores: Sequence[Column]
    remarks: Sequence[Sequence[str]]
    notes: Sequence[str] = ()


def text_column(title: str, cells: Sequence[object]) -> Column:
    """A column with no intervals or marks."""
    return Column(title, [Entry(str(cell)) for cell in cells])
