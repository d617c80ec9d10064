"""One identity for a person, however their name or number is written.

Spellings that cannot mean two people, such as `S01` and `s_01`, become one. Those that may mean
one person or two, such as `S01` and `1`, are a question for the user.

- One person: `S01`, `s_01`, `S 01` and `'S01`, also with zero-width or full-width characters.
- Refused, with both spellings: `S01` and `1` or `sub-01`; `1` and `01` or `1.00`; `José` and
  `Jose`. Across the sources of a `dataset` column, `data.same_people` settles these.
- Two people: `1_12` and `11_2`; `S1` and `P1`.
"""

import collections
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from jfer.datasets.spellings import one_spelling
from jfer.datasets.tables.cells import visible

# A run of digits with any leading minus sign, or a run of anything else but separators.
_PART = re.compile(r"(?:^-)?\d+|[^\d\s_.,'\u2019#/\\:\-\u2010-\u2015]+")
_ACCENT = re.compile("[\u0300-\u036f]")
_STROKED = str.maketrans("øłđ\N{LATIN SMALL LETTER DOTLESS I}", "oldi")
# Words that stand before a person's number. S1 and P1 may well be a student and a patient.
_TITLES = {
    "s": re.compile(r"s|su|sub|subj|sbj|subject"),
    "p": re.compile(r"p|pp|ppt|part|participant|person"),
    "actor": re.compile(r"actor"),
}
_NUMBER_WORD = re.compile(r"(id|no|nr)$")


class Person(NamedTuple):
    """A subject as one of several sources names them.

    Attributes:
        source: the table or dataset. Its own subjects are taken to be different people.
        name: the subject as that source writes it.
        origin: the known dataset that the source comes from, or blank.
    """

    source: str
    name: str
    origin: str = ""


def _parts(subject: str) -> tuple[str, ...]:
    return tuple(_PART.findall(visible(subject).casefold())) or (subject,)


def one_subject_spelling(subjects: Sequence[str]) -> list[str]:
    """Give one spelling to subjects that differ only in case, separators or invisible characters.

    >>> one_subject_spelling(["S01", "s_01", "1_12", "11_2"])
    ['S01', 'S01', '1_12', '11_2']
    """
    return one_spelling(subjects, _parts)


def _title_and_core(subject: str) -> tuple[str, tuple[str | int, ...]]:
    """`sub-01` is ("s", (1,)), `1.00` is ("", (1,)), and `José` is ("", ("jose",))."""
    text = re.sub(r"(?<=\d)[.,]0+$", "", visible(subject).casefold())
    text = _ACCENT.sub("", unicodedata.normalize("NFD", text)).translate(_STROKED)
    core: list[str | int] = []
    for part in _parts(text):
        if part.removeprefix("-").isdecimal():
            core.append(int(part))
        elif core and isinstance(core[-1], str):
            core[-1] += part
        else:
            core.append(part)
    if len(core) > 1 and isinstance(core[0], str):
        word = _NUMBER_WORD.sub("", core[0])
        title = next((title for title, words in _TITLES.items() if words.fullmatch(word)), "")
        if title or not word:
            return title, tuple(core[1:])
    return "", tuple(core)


def namesakes(
    people: Iterable[Person], may_be_one: Callable[[Person, Person], bool]
) -> Iterator[tuple[Person, Person]]:
    """Each person whose name is an earlier one's in some spelling, after that earlier person.

    Only pairs that `may_be_one` allows are considered.
    """
    earlier: dict[object, list[tuple[str, Person]]] = collections.defaultdict(list)
    for person in dict.fromkeys(people):
        if not person.name:
            continue
        title, core = _title_and_core(person.name)
        for other_title, other in earlier[core]:
            if (title == other_title or "" in (title, other_title)) and may_be_one(other, person):
                yield other, person
                break
        earlier[core].append((title, person))


def subject_faults(
    subjects: Sequence[str], locate: Callable[[int], str], sources: Sequence[str] = ()
) -> Iterator[tuple[str, int]]:
    """A message and a row for each two spellings in a source that may be one person or two."""
    first_row: dict[tuple[str, str], int] = {}
    for row, pair in enumerate(zip(sources or [""] * len(subjects), subjects, strict=True)):
        first_row.setdefault(pair, row)
    people = collections.defaultdict(list)
    for source, subject in first_row:
        people[source].append(Person(source, subject))
    for of_source in people.values():
        for first, second in namesakes(of_source, lambda *_: True):
            row = first_row[second.source, second.name]
            message = (
                f"{locate(row)}: subjects '{first.name}' and "
                f"'{second.name}' differ only in leading or trailing zeros, a prefix, spacing or "
                "accents. Write one person the same way throughout, and give two people "
                "different names."
            )
            yield message, row
