"""Action units (AUs) as coding sheets write them."""

import re

from jfer.datasets.tables.cells import ExplainedCellError

_STRONGEST = 5
_WITH_INTENSITY = re.compile(
    r"(?P<unit>\d+)(?:[A-E]|_[rc])?['\"]?\s*"
    r"(?:[:=]\s*(?P<after>\d+(?:\.\d+)?)|[(\[](?P<inside>\d+(?:\.\d+)?)[)\]])"
)
_MARKED_ABSENT = re.compile(r"\d+[A-E]?\s*\(k\)", re.I)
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
    low = [number for number in numbers if number <= _STRONGEST]
    is_vector = len(numbers) > 1 and (0 in low or len(set(low)) < len(low))
    return len(numbers) if is_vector else 0


def _unit_if_present(match: re.Match[str]) -> str:
    intensity = float(match["after"] or match["inside"])
    if intensity > _STRONGEST:
        raise ValueError
    return f"{match['unit']}+" if intensity else "0+"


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
    if cell == "?":
        return ""
    is_plain = _PLAIN_LIST.fullmatch(cell) is not None
    values = re.findall(r"[\d.]+", cell) if is_plain else []
    like_others = len(values) in vector_lengths and max(map(float, values)) <= _STRONGEST
    if like_others or vector_length(cell):
        raise ExplainedCellError(
            "is a vector, which does not say which units it stands for. Name them, as in 4+12"
        )
    text = _WITH_INTENSITY.sub(_unit_if_present, _MARKED_ABSENT.sub("0", cell))
    text = re.sub(r"\.0+\b", "", _REPEATS.sub("", text))
    numbers = re.findall(r"[0-9]+", text)
    if not numbers or re.search(r"\d\.\d|\d{3}", text) or _MAYBE_INTENSITY.search(text):
        raise ValueError
    return " ".join(map(str, sorted(set(map(int, numbers)) - {0})))
