"""Action units (AUs) as coding sheets write them."""

import math
import re
import statistics
from collections.abc import Mapping
from typing import NamedTuple

from jfer.datasets.tables.cells import ExplainedCellError, visible

WRITTEN_UNITS = "aus_as_written"
"""The column that keeps the cells of `aus` with their intensities and marks."""
STRONGEST = 5

_NO_UNIT = ("none", "neutral")
_LETTERS = "ABCDE"
# `12B`, `10A/B` and `4(B/C)`. In `12B+A14` and `ref(7)A12`, the A says that the next is asymmetric.
_UNIT = re.compile(r"([0-9]+)(?:\(?([A-E](?:/[A-E])?)(?![a-z0-9]))?", re.I)
_UNKNOWN_UNIT = re.compile(r"(^|[+,;])\s*\?")
_WITH_INTENSITY = re.compile(
    r"(?P<unit>\d+)(?:[A-E]|_[rc])?['\"]?\s*"
    r"(?:[:=]\s*(?P<after>\d+(?:\.\d+)?)|[(\[](?P<inside>\d+(?:\.\d+)?)[)\]])"
)
_MARKED_ABSENT = re.compile(r"(\d+)[A-E]?\s*\(k\)", re.I)
_REPEATS = re.compile(r"\b\d+x\b|\bx\d+\b")
_PLAIN_LIST = re.compile(r"[\d\s.,;|()\[\]]+")
# In `AU6 2 AU12 4` and `6-2, 12-4`, every second number may be an intensity.
_MAYBE_INTENSITY = re.compile(
    r"\d[-_][0-5][\s,;+]|[\s,;+](AU)?\d+[-_][0-5]\b|AU\d+ [0-5]\b.*AU", re.I
)


def vector_length(cell: str) -> int:
    """The length of a vector such as `0 0 1 0`, or 0 if the cell is not one.

    A list of units holds no 0, and names no low unit twice.
    """
    if not _PLAIN_LIST.fullmatch(cell) or _WITH_INTENSITY.search(cell):
        return 0
    numbers = [float(number) for number in re.findall(r"\d+(?:\.\d*)?", cell)]
    low = [number for number in numbers if number <= STRONGEST]
    is_vector = len(numbers) > 1 and (0 in low or len(set(low)) < len(low))
    return len(numbers) if is_vector else 0


class Coding(NamedTuple):
    """What a cell says of action units.

    Attributes:
        intensities: for each unit that it names, 0 if absent, up to 5, or NaN if just present.
        is_complete: whether units that it does not name are absent.
    """

    intensities: Mapping[int, float]
    is_complete: bool


def _letter_intensity(letters: str) -> float:
    """1 to 5 for A to E, and halfway for a coder's `B/C`."""
    levels = [_LETTERS.index(letter) + 1 for letter in letters.upper().split("/") if letter]
    return statistics.fmean(levels) if levels else math.nan


def _coding(cell: str) -> Coding:
    if cell.casefold() in (*_NO_UNIT, "?"):
        return Coding({}, is_complete=cell != "?")
    absent = {int(unit): 0.0 for unit in _MARKED_ABSENT.findall(cell)}
    text = _MARKED_ABSENT.sub("0", cell)
    pairs = _WITH_INTENSITY.findall(text)
    numbered = sorted((int(unit), float(after or inside)) for unit, after, inside in pairs)
    text = re.sub(r"\.0+\b", "", _REPEATS.sub("", _WITH_INTENSITY.sub("0+", text)))
    lettered = {int(unit): _letter_intensity(letters) for unit, letters in _UNIT.findall(text)}
    is_unclear = re.search(r"\d\.\d|\d{3}", text) or _MAYBE_INTENSITY.search(text)
    is_too_large = any(unit > 99 or level > STRONGEST for unit, level in numbered)
    if not lettered or is_unclear or is_too_large:
        raise ValueError
    # A unit may be absent on one side of the face and present on the other.
    named = absent | dict(numbered) | lettered
    named.pop(0, None)
    return Coding(named, is_complete=not _UNKNOWN_UNIT.search(cell))


def read_coding(cell: str) -> Coding:
    """The units that a cell names. A blank or unreadable cell says nothing of any.

    >>> read_coding("R12B+4+7(k)")
    Coding(intensities={7: 0.0, 12: 2.0, 4: nan}, is_complete=True)
    """
    try:
        return _coding(visible(cell))
    except ValueError:
        return Coding({}, is_complete=False)


def action_units(cell: str, vector_lengths: frozenset[int] = frozenset()) -> str:
    """The numbers of the units that are present, without side or intensity.

    Args:
        cell: the units as a coder wrote them. `0` is no unit, and `?` that the coder cannot tell.
        vector_lengths: of vectors in the same column, which show that `1 2 3` is one too.

    Raises:
        ValueError: if the cell names no unit, or some of its numbers may not be units.

    >>> action_units("R12B+4"), action_units("AU1=0; AU6=2")
    ('4 12', '6')
    """
    is_plain = _PLAIN_LIST.fullmatch(cell) is not None
    values = re.findall(r"[\d.]+", cell) if is_plain else []
    like_others = len(values) in vector_lengths and max(map(float, values)) <= STRONGEST
    if like_others or vector_length(cell):
        raise ExplainedCellError(
            "is a vector, which does not say which units it stands for. Name them, as in 4+12"
        )
    present = [unit for unit, level in _coding(cell).intensities.items() if level != 0]
    return " ".join(map(str, sorted(present)))
