"""One spelling for a class, however a table writes it."""

import collections
import decimal
import re
import unicodedata
from collections.abc import Callable, Hashable, Sequence

from jfer.datasets.tables.cells import visible

_FULL_STOP = re.compile(r"(?<=[^\W\d])\.$")
_NUMBER = re.compile(r"[+-]?[0-9]{1,15}([.,][0-9]{1,12})?")


def label_key(label: str) -> str:
    """The same for labels that differ in case, spacing, a full stop or how a number is written.

    >>> label_key("Very  Happy"), label_key("01"), label_key("1.0")
    ('very happy', '1', '1')
    """
    text = " ".join(visible(label).casefold().replace("\N{MINUS SIGN}", "-").split())
    if _NUMBER.fullmatch(text):
        return f"{decimal.Decimal(text.replace(',', '.')).normalize() + 0:f}"
    return _FULL_STOP.sub("", text)


def one_spelling(cells: Sequence[str], key: Callable[[str], Hashable] = label_key) -> list[str]:
    """Give all cells with one `key` the most frequent of their spellings.

    A spelling with no full stop and nothing invisible comes first, and of numbers the plain one.

    >>> one_spelling(["Joy", "joy", "joy", "1.0", "1.0", "1"])
    ['joy', 'joy', 'joy', '1', '1', '1']
    """

    def oddness(cell: str) -> bool:
        if _NUMBER.fullmatch(cell):
            return key is label_key and cell != label_key(cell)
        return cell.endswith(".") or visible(cell) != unicodedata.normalize("NFC", cell)

    by_frequency = [cell for cell, _ in collections.Counter(cells).most_common()]
    usual: dict[Hashable, str] = {}
    spelling = {
        cell: usual.setdefault(key(cell), cell) for cell in sorted(by_frequency, key=oddness)
    }
    return [spelling[cell] for cell in cells]
