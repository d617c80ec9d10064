"""Making one dataset of several, in which samples stay distinct and each person has one name."""

import collections
import copy
from collections.abc import Mapping, Sequence

import numpy as np

from jfer.datasets.columns import COLUMNS, check_count
from jfer.datasets.dataset import Dataset, Remark, Stage
from jfer.datasets.origins import OWN_LAYOUTS, origins
from jfer.datasets.people import Person, namesakes
from jfer.datasets.spellings import one_spelling
from jfer.errors import JferError

_JOINED = "joined"


def _named_apart(parts: Sequence[Dataset]) -> list[Dataset]:
    uses: collections.Counter[str] = collections.Counter()
    named = []
    for part in parts:
        uses[part.name] += 1
        clash = uses[part.name] > 1 and part.layout in OWN_LAYOUTS
        named.append(copy.replace(part, name=f"{part.name}-{uses[part.name]}") if clash else part)
    return named


def _prefixed(part: Dataset) -> Dataset:
    if part.layout == _JOINED:
        return part
    columns = {"id": np.strings.add(f"{part.name}/", part.ids)}
    # SMIC's cameras filmed the same people, so a known dataset's subjects go by its layout.
    people = part.name if part.layout in OWN_LAYOUTS else part.layout
    if "subject" in part.columns:
        columns["subject"] = np.strings.add(f"{people}/", part.columns["subject"])
    if "dataset" not in part.columns:
        columns["dataset"] = np.full(len(part), part.name)
    excluded = tuple(Remark(f"{part.name}/{name}", reason) for name, reason in part.excluded)
    unusable = tuple(
        sample._replace(id=f"{part.name}/{sample.id}", group=f"{people}/{sample.group}")
        for sample in part.unusable
    )
    return copy.replace(part.with_columns(**columns), excluded=excluded, unusable=unusable)


def _inputs(parts: Sequence[Dataset]) -> tuple[Stage, np.ndarray]:
    forms = {(part.stage, part.inputs.shape[1:], part.inputs.dtype.kind) for part in parts}
    if len(forms) == 1:
        return parts[0].stage, np.concatenate([part.inputs for part in parts])
    if any(part.stage in ("flow", "features") for part in parts):
        held = (
            f"{part.name} ({part.stage}, {part.inputs.dtype}{list(part.inputs.shape[1:])})"
            for part in parts
        )
        raise JferError(
            f"These cannot be joined: {', '.join(held)}. "
            "Flows and features join only with others of the same shape and type."
        )
    sources = (part.source(row) for part in parts for row in range(len(part)))
    return "files", np.fromiter(sources, object, sum(map(len, parts)))


def _stacked(tables: Sequence[tuple[Mapping[str, np.ndarray], int]]) -> dict[str, np.ndarray]:
    """The columns of tables with so many rows each, blank where a table lacks one."""
    keys = dict.fromkeys(key for columns, _ in tables for key in columns)
    return {
        key: np.concatenate([columns.get(key, np.full(count, "")) for columns, count in tables])
        for key in keys
    }


def _identities(parts: Sequence[Dataset]) -> np.ndarray | None:
    if all(part.identities is None for part in parts):
        return None
    unknown = np.empty(0, np.uint64)
    rows = (
        unknown if part.identities is None else part.identities[row]
        for part in parts
        for row in range(len(part))
    )
    return np.fromiter(rows, object, sum(map(len, parts)))


def _question(first: Person, second: Person) -> str:
    return (
        f"Subject '{first.name}' of {first.source} and subject '{second.name}' of {second.source} "
        "may be one person. Set data.same_people=true if equal names, in any spelling, are the "
        "same people, or data.same_people=false if they are not."
    )


def _first_namesakes(
    people: Sequence[Person], same_people: bool | None
) -> tuple[dict[Person, Person], list[str]]:
    """Who is the same person as one in an earlier source, and what the user has yet to answer.

    A known dataset has the same people wherever it turns up, and two known datasets share none.
    """

    def may_be_one(first: Person, second: Person) -> bool:
        if first.source == second.source:
            return False
        if first.origin and second.origin:
            return first.origin == second.origin
        if first.origin or second.origin:
            return same_people is True
        return same_people is not False

    same: dict[Person, Person] = {}
    questions = []
    for first, second in namesakes(people, may_be_one):
        if same_people or second.origin:
            same[second] = same.get(first, first)
        else:
            questions.append(_question(first, second))
    return same, questions


def with_people_across_sources(dataset: Dataset, same_people: bool | None) -> Dataset:
    """Settle whether `01` of one source in the `dataset` column is `1` of another.

    Names that are spelled alike are one person. For others, an unset `same_people` is a fault.
    """
    if dataset.layout not in OWN_LAYOUTS or not dataset.columns.keys() >= {"dataset", "subject"}:
        return dataset
    sources, subjects = (dataset.columns[key].tolist() for key in ("dataset", "subject"))
    people = list(map(Person, sources, subjects, origins(dataset), strict=True))
    first_use: dict[str, Person] = {}
    for person in people:
        first_use.setdefault(person.name, person)
    same, questions = _first_namesakes(list(first_use.values()), same_people)
    names = {second.name: first.name for second, first in same.items()}
    renamed = dataset.with_columns(subject=[names.get(name, name) for name in subjects])
    return copy.replace(renamed, faults=(*dataset.faults, *questions[:1]))


def _people(part: Dataset) -> list[Person]:
    """Each row's person, without the dataset's name that an earlier join put in front."""
    if "subject" not in part.columns:
        return [Person(part.name, "")] * len(part)
    blank = np.full(len(part), "")
    rows = zip(
        part.columns["subject"].tolist(),
        part.columns.get("dataset", blank).tolist(),
        origins(part),
        strict=True,
    )
    return [
        Person(part.name, subject.removeprefix(f"{origin}/").removeprefix(f"{earlier}/"), origin)
        for subject, earlier, origin in rows
    ]


def _joined_subjects(
    parts: Sequence[Dataset], prefixed: Sequence[str], same_people: bool | None
) -> np.ndarray:
    """The `prefixed` subjects, with each person under the name that their first dataset gives."""
    people = [person for part in parts for person in _people(part)]
    same, questions = _first_namesakes(people, same_people)
    if questions:
        raise JferError(questions[0])
    name_of = dict(zip(reversed(people), reversed(prefixed), strict=True))
    rows = zip(people, prefixed, strict=True)
    return np.array([name_of[same[one]] if one in same else name for one, name in rows], str)


def join(parts: Sequence[Dataset], same_people: bool | None = None) -> Dataset:
    """One dataset of several. Ids and subjects start with their dataset's name.

    A split is kept if all parts have one.

    Args:
        parts: the datasets, in the order of the result's rows.
        same_people: whether equal subject names in the user's own datasets are one person.

    Raises:
        JferError: if the parts' inputs do not fit together, or `same_people` is needed and unset.
    """
    notes = [note for part in parts for note in part.notes]
    named = _named_apart(parts)
    parts = [_prefixed(part) for part in named]
    name = "+".join(part.name for part in parts)
    check_count(name, sum(map(len, parts)))
    columns = _stacked([(part.columns, len(part)) for part in parts])
    columns = {key: columns[key] for key in COLUMNS if key in columns} | columns
    if not all("split" in part.columns for part in parts):
        columns.pop("split", None)
    for key in columns.keys() & {"label", "gender"}:
        columns[key] = np.array(one_spelling(columns[key].tolist()), str)
    ids, uses = np.unique(columns["id"], return_counts=True)
    faults = tuple(fault for part in parts for fault in part.faults)
    if (uses > 1).any() and not faults:
        raise JferError(f"Two of the datasets in {name} hold {ids[uses > 1][0]}. Name each once.")
    stage, inputs = _inputs(parts)
    if "subject" in columns:
        columns["subject"] = _joined_subjects(named, columns["subject"].tolist(), same_people)
    excluded = tuple(remark for part in parts for remark in part.excluded)
    return Dataset(
        name,
        stage,
        inputs,
        columns,
        excluded,
        tuple(notes),
        _JOINED,
        faults=faults,
        identities=_identities(parts),
        unusable=tuple(sample for part in parts for sample in part.unusable),
        other_columns=_stacked([(part.other_columns, len(part)) for part in parts]),
    )


def _all_on(side: str, part: Dataset) -> Dataset:
    unusable = tuple(sample._replace(split=side) for sample in part.unusable)
    return copy.replace(part.with_columns(split=[side] * len(part)), unusable=unusable)


def train_and_test(
    train: Sequence[Dataset], test: Sequence[Dataset], same_people: bool | None = None
) -> Dataset:
    """All samples of `train` for training and all of `test` for testing, whatever their splits."""
    parts = [_all_on("train", part) for part in train] + [_all_on("test", part) for part in test]
    joined = join(parts, same_people)
    name = "-to-".join("+".join(part.name for part in side) for side in (train, test))
    return copy.replace(joined, name=name, protocol="cross")
