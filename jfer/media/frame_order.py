"""The order that the names of a clip's frames mean, or the reason why they mean none.

The images in a folder must be one series. Padding, letter case and suffix do not count, and hidden
files, `Thumbs.db` and `__MACOSX` are ignored. The names may differ in:

- a number, anywhere in the name: `img9`, `img010`; `f46_cam1`, `f47_cam1`;
- a time: `0.25`, `0.5`, `1`; `12-00-59_500`, `12-01-00_000`;
- a word for a moment: `onset`, `apex`, `offset`; `neutral`, `peak`; `start`, `middle`, `end`;
- a letter, from a onwards: `frame_a`, `frame_b`.

Any other folder is left out, with the cause: two series (`colour_1` and `depth_1`, or `cam0_1` and
`cam1_1`), a number that occurs twice, a copy (`img2 - Copy`), a stray image, or names with no
order.

A frame's number is the last number in its file's name (46 in `reg_img46.jpg`). If that does not
rise, it is the whole number that does (46 in `f46_cam1.png`), or else the frame's position.
"""

import itertools
import re
from collections.abc import Hashable, Sequence
from decimal import Decimal
from typing import NamedTuple

from jfer.errors import UnusableSampleError

# Words that name a moment of an expression, earliest first.
_MOMENTS = (
    "neutral baseline",
    "onset start begin first before",
    "middle mid",
    "apex peak anger angry contempt disgust fear happiness happy sadness sad smile smiling "
    "surprised surprise",
    "offset end last final after",
)
_RANKS = frozendict({word: rank for rank, words in enumerate(_MOMENTS) for word in words.split()})
_MOMENT = re.compile("|".join(sorted(_RANKS, key=len, reverse=True)))
_DIGITS = re.compile(r"[0-9]+")
_DECIMAL = re.compile(r"[0-9]+(?:\.[0-9]+)?")
_HASH = re.compile(r"(?<![0-9a-z])(?=[0-9]*[a-f])[0-9a-f]{16,}(?![0-9a-z])")
_COPY = re.compile(r"copy|copie|kopie|copia|副本|\([0-9]+\)$")
_CLOCK = re.compile(
    r"""(?: (?:19|20)\d\d [-_.]? \d\d [-_.]? \d\d \D{1,4} \d\d \D? \d\d \D? \d\d  # with a date
          | (?<!\d) (?<!\d[-_.:]) \d\d? [-.:] [0-5]\d [-.:] [0-5]\d               # 12-30-59
          | (?:\d+h_?)? \d+m_? \d+s                                               # 1m30s
        ) (?:\D?\d+)? \D* $""",
    re.VERBOSE,
)

type _Column = Sequence[int | Decimal]
"""The number at one place in the names, for each name."""


class Series(NamedTuple):
    """Frames in the order of time.

    Attributes:
        names: the files' names, earliest first.
        counter: each frame's number in that order, where one whole number in the names gives it.
    """

    names: list[str]
    counter: list[int] | None = None


def _refusal(cause: str) -> UnusableSampleError:
    return UnusableSampleError(
        f"its images are not one series of frames: {cause}. "
        "Keep one clip in a folder, with its frames numbered in the order of time"
    )


def _all_differ(values: Sequence[Hashable]) -> bool:
    return len(set(values)) == len(values)


def _all_equal(values: Sequence[Hashable]) -> bool:
    return len(set(values)) == 1


def _argsort(keys: Sequence) -> list[int]:
    return sorted(range(len(keys)), key=keys.__getitem__)


def _evenly_spaced(column: _Column) -> bool:
    return _all_equal([later - earlier for earlier, later in itertools.pairwise(sorted(column))])


def _consecutive(column: _Column) -> bool:
    return _all_differ(column) and max(column) - min(column) == len(column) - 1


def _changing_numbers(stems: Sequence[str], decimal: bool) -> list[_Column]:
    pattern, parse = (_DECIMAL, Decimal) if decimal else (_DIGITS, int)
    columns = zip(*map(pattern.findall, stems), strict=True)
    numbers: list[_Column] = [[parse(text) for text in column] for column in columns]
    return [column for column in numbers if not _all_equal(column)]


def _has_decimals(names: Sequence[str], stems: Sequence[str]) -> bool:
    """Whether a point between digits is a decimal point, as in 0.25, and not as in take1.25."""
    if not all(_DECIMAL.search(stem) for stem in stems) or "." not in "".join(stems):
        return False
    if not _all_equal([_DECIMAL.sub("#", stem) for stem in stems]):
        return False
    for column in zip(*map(_DECIMAL.findall, stems), strict=True):
        wholes, _, fractions = zip(*(text.partition(".") for text in column), strict=True)
        if _all_equal(fractions):
            continue
        if "" in fractions:
            return True
        counts, times = [int(text) for text in fractions], [Decimal(text) for text in column]
        if _all_equal([len(text) for text in fractions]):
            return not _all_equal(wholes)
        if any(len(text) > 1 and text.endswith("0") for text in fractions):
            return False  # nobody writes both 0.5 and 0.10
        if not _all_equal(wholes) or int(wholes[0]) == 0:
            return True
        if _argsort(counts) == _argsort(times):
            return False
        if _evenly_spaced(times) == _evenly_spaced(counts):
            raise _refusal(f"the point in {names[0]} may or may not be a decimal point")
        return _evenly_spaced(times)
    return False


def _refuse_repeats(names: Sequence[str], keys: Sequence[Hashable], cause: str) -> None:
    seen: dict[Hashable, str] = {}
    for name, key in zip(names, keys, strict=True):
        if key in seen:
            raise _refusal(f"{seen[key]} and {name} {cause}")
        seen[key] = name


def _mixed(names: Sequence[str], stems: Sequence[str], forms: Sequence[str]) -> UnusableSampleError:
    """The refusal of names that differ in more than their numbers."""
    other = next(at for at, form in enumerate(forms) if form != forms[0])
    for at in (other, 0):
        if _COPY.search(stems[at]) and not all(map(_COPY.search, stems)):
            return _refusal(f"{names[at]} looks like a copy of a frame")
    if _all_differ(forms) and not any(map(_DIGITS.search, stems)):
        return _refusal(f"names such as {names[0]} and {names[other]} have no order")
    return _refusal(f"{names[0]} and {names[other]} are named as if of different series")


def _letter_places(stems: Sequence[str]) -> list[int] | None:
    """The places in the alphabet, if the names differ only by a letter: a, b, c and so on."""
    if not _all_equal([len(stem) for stem in stems]):
        return None
    changing = [column for column in zip(*stems, strict=True) if not _all_equal(column)]
    if len(changing) != 1:
        return None
    places = [ord(letter) - ord("a") for letter in changing[0]]
    return places if sorted(places) == list(range(len(stems))) else None


def _moment_ranks(names: Sequence[str], stems: Sequence[str]) -> list[int | None]:
    """For each name, the rank of the word such as `apex` that sets it apart, if it has one."""
    words = [_MOMENT.findall(stem) for stem in stems]
    shared = set(words[0]).intersection(*words)
    own = [next((word for word in found if word not in shared), None) for found in words]
    examples = {word: name for word, name in zip(own, names, strict=True) if word}
    ranks = [_RANKS[word] for word in examples]
    _refuse_repeats(list(examples.values()), ranks, "do not say which comes first")
    return [_RANKS[word] if word else None for word in own]


def _time_column(names: Sequence[str], stems: Sequence[str], columns: list[_Column]) -> Sequence:
    """What to sort by, of the numbers that change from name to name."""
    together = list(zip(*columns, strict=True)) or [()] * len(names)
    _refuse_repeats(names, together, "have the same number")
    unique = [column for column in columns if _all_differ(column)]
    if unique and unique[0] is columns[0]:  # the others may be scores, places or random numbers
        return next(filter(_consecutive, unique), unique[0])
    for column in unique:
        if _argsort(column) == _argsort(together):
            return column
    if all(map(_CLOCK.search, stems)) and _all_equal([_CLOCK.sub("", stem) for stem in stems]):
        return together
    other = next(at for at, number in enumerate(columns[0]) if number != columns[0][0])
    raise _refusal(f"more than one number changes, as from {names[0]} to {names[other]}")


def as_series(names: Sequence[str]) -> Series:
    """Put the names of image files in the order that they mean.

    Names may differ in a frame number, a time, a word such as `onset` or a letter from a onwards.
    Padding, letter case and suffix do not count.

    >>> as_series(["apex.png", "offset.png", "onset.png"]).names
    ['onset.png', 'apex.png', 'offset.png']
    >>> as_series(["f10_cam1.png", "F009_cam1.jpg"]).counter
    [9, 10]

    Raises:
        UnusableSampleError: if they are not one series with one order. It names the cause.
    """
    if len(names) < 2:
        return Series(list(names))
    stems = [_HASH.sub("", name.rpartition(".")[0].casefold()) for name in names]
    decimal = _has_decimals(names, stems)
    forms = [(_DECIMAL if decimal else _DIGITS).sub("0", stem) for stem in stems]
    ranks: list[int | None] = []
    if not _all_equal(forms):
        if places := _letter_places(stems):
            return Series([names[at] for at in _argsort(places)])
        if not _all_equal([re.sub(r"[\W_]", "", _MOMENT.sub("", form)) for form in forms]):
            raise _mixed(names, stems, forms)
        ranks = _moment_ranks(names, stems)
        if all(rank is None for rank in ranks):
            raise _mixed(names, stems, forms)

    columns = _changing_numbers(stems, decimal)
    if ranks and not columns and None not in ranks:
        _refuse_repeats(names, ranks, "name the same moment")
        return Series([names[at] for at in _argsort(ranks)])
    times = _time_column(names, stems, columns)
    order = _argsort(times)
    # A face may be neutral again at the end, so rank 0 can stand anywhere.
    marked = [(ranks[at], names[at]) for at in order if ranks and ranks[at]]
    for (rank, name), (next_rank, next_name) in itertools.pairwise(marked):
        if rank and next_rank and rank > next_rank:
            raise _refusal(f"{name} comes before {next_name} by number, and after it by name")
    counter = [times[at] for at in order] if isinstance(times[0], int) else None
    return Series([names[at] for at in order], counter)


def is_one_series(names: Sequence[str]) -> bool:
    """Whether these names of image files are two or more frames of one clip, with one order."""
    try:
        return len(as_series(names).names) > 1
    except UnusableSampleError:
        return False
