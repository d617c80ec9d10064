"""Dividing a dataset into folds in which no subject is on both sides."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from natsort import natsorted

from jfer.config import ProtocolSettings
from jfer.datasets.dataset import Dataset
from jfer.datasets.identity import FrameIndex
from jfer.errors import JferError
lazy from jfer.methods.contract import Fold, Samples
lazy from jfer.training.splits import subject_parts

_MOST_FOLDS = 2000

type _Folds = list[Fold]  # an alias is evaluated late, so `jfer check` imports no JAX


class Plan(NamedTuple):
    """A protocol's folds of one dataset, and what a reader should know about them."""

    protocol: str
    folds: _Folds
    notes: list[str]

    @property
    def tested(self) -> np.ndarray:
        """Which samples some fold tests."""
        return np.any([fold.test for fold in self.folds], axis=0)


def _has_subjects(dataset: Dataset) -> bool:
    """Of joined datasets, some may have subjects and others none."""
    return "subject" in dataset.columns and bool((dataset.columns["subject"] != "").all())


def protocol_kind(dataset: Dataset, settings: ProtocolSettings) -> str:
    """The protocol asked for, or else the dataset's own."""
    if dataset.protocol == "cross":
        if settings.kind not in ("auto", "split"):
            raise JferError(f"data.test_on is one split, so drop protocol.kind={settings.kind}.")
        return "split"
    kind: str = dataset.protocol if settings.kind == "auto" else settings.kind
    if kind == "auto":
        kind = "split" if "split" in dataset.columns else "loso"
    if kind == "lodo":
        return kind
    needed = "split" if kind == "split" else "subject"
    has_needed = "split" in dataset.columns if kind == "split" else _has_subjects(dataset)
    if not has_needed:
        wanted = "'subject' column or a 'split'" if settings.kind == "auto" else f"'{needed}'"
        raise JferError(
            f"{dataset.name} needs a {wanted} column, since splitting at random would put the "
            "same people in training and test. data.subject_pattern takes subjects from file "
            "names, and data.test_on tests on another dataset."
        )
    return kind


def _fixed_split(dataset: Dataset) -> dict[str, np.ndarray]:
    split = dataset.columns["split"]
    name = "test" if "test" in split else "val"
    test = split == name
    if test.all() or not test.any():
        raise JferError(f"The split of {dataset.name} needs both train and test samples.")
    crossing = np.intersect1d(dataset.groups[test], dataset.groups[~test])
    if len(crossing):
        raise JferError(
            f"Subject '{crossing[0]}' is in both training and test ({len(crossing)} in all), "
            "which would inflate the score. Correct the split, or set protocol.kind=loso."
        )
    return {name: test}


def _by_dataset(dataset: Dataset) -> dict[str, np.ndarray]:
    """Test masks: one per source dataset."""
    sources = dataset.columns.get("dataset", np.full(len(dataset), dataset.name))
    if (sources == "").any():
        raise JferError(
            f"protocol.kind=lodo needs every sample's source, and {dataset.ids[sources == ''][0]} "
            "has none. Fill in the 'dataset' column."
        )
    names = natsorted(set(sources.tolist()))
    if len(names) < 2:
        raise JferError(
            f"protocol.kind=lodo leaves one dataset out, and all samples are of '{names[0]}'. Add "
            "others with data.join or a 'dataset' column, or set protocol.kind=loso."
        )
    if len(names) > _MOST_FOLDS:
        raise JferError(
            f"The 'dataset' column has {len(names):,} sources, and the limit is {_MOST_FOLDS:,} "
            "folds. Check that it names datasets."
        )
    return {name: sources == name for name in names}


def _by_subject(dataset: Dataset, parts: int | None, seed: int) -> dict[str, np.ndarray]:
    """Test masks: one per subject, or `parts` of them."""
    subjects = natsorted(set(dataset.groups.tolist()))
    if len(subjects) < 2:
        raise JferError(
            f"{dataset.name} has a single subject, '{subjects[0]}'. "
            "Holding subjects out needs at least two."
        )
    if (parts or len(subjects)) > _MOST_FOLDS:
        raise JferError(
            f"That would be {parts or len(subjects):,} folds, and the limit is {_MOST_FOLDS:,}. "
            "Set protocol.kind=kfold and protocol.folds=10."
        )
    if parts is None:
        return {subject: dataset.groups == subject for subject in subjects}
    if len(subjects) < parts:
        raise JferError(
            f"{dataset.name} has {len(subjects)} subjects, too few for {parts} folds. "
            "Lower protocol.folds, or set protocol.kind=loso."
        )
    part_of = subject_parts(dataset.groups, parts, seed)
    return {f"fold {part + 1}": part_of == part for part in range(parts)}


def _unlearnable_notes(samples: Samples, folds: Sequence[Fold]) -> list[str]:
    task, targets = samples.task, samples.labels
    folds_of: dict[str, list[str]] = {}
    for fold in folds:
        for name in task.unlearnable_names(targets[fold.train], targets[fold.test]):
            folds_of.setdefault(name, []).append(fold.name)
    return [
        f"With '{held_out[0]}' held out, no training sample shows {name}, so that fold misses it."
        for name, held_out in folds_of.items()
    ]


def plan_folds(dataset: Dataset, samples: Samples, settings: ProtocolSettings, seed: int) -> Plan:
    """The folds of a dataset. Once its `identities` are known, none trains on a test frame."""
    task, targets = samples.task, samples.labels
    kind = protocol_kind(dataset, settings)
    if kind == "split":
        tests = _fixed_split(dataset)
    elif kind == "lodo":
        tests = _by_dataset(dataset)
    else:
        tests = _by_subject(dataset, settings.folds if kind == "kfold" else None, seed)

    frames = FrameIndex.of(dataset.identities, dataset.groups).only_shared()
    people, person_of = np.unique(dataset.groups, return_inverse=True)
    folds, withheld, in_several = [], np.zeros(len(dataset), bool), np.zeros(len(people), bool)
    for name, test in tests.items():
        of_test_people = np.isin(person_of, person_of[test])  # beyond `test` only under lodo
        copies = frames.with_copies(test) & ~of_test_people
        train = ~of_test_people & ~copies
        withheld |= copies
        in_several[person_of[of_test_people & ~test]] = True
        if not train.any() and kind == "lodo":
            raise JferError(
                f"With '{name}' held out, nothing is left to train on, since the other datasets "
                "have the same subjects or samples. If those are other people, give them other "
                "names."
            )
        problem = task.training_problem(targets[train])
        if problem:
            also = "and copies of its samples " if copies.any() else ""
            raise JferError(f"With '{name}' {also}held out, {problem}")
        learn = train if settings.is_leak_free else np.ones_like(train)
        folds.append(Fold(name, train, test, learn, seed))

    notes = _unlearnable_notes(samples, folds)
    if withheld.any():
        ids = dataset.ids[withheld]
        notes.append(
            f"{len(ids)} samples, such as {ids[0]}, are copies of test "
            "samples or share frames with them. No fold trains on a frame that it tests."
        )
    if in_several.any():
        notes.append(
            f"Subject '{people[in_several][0]}' occurs in several datasets ({in_several.sum()} in "
            "all do). A fold that tests a subject trains on none of that subject's samples."
        )
    if kind == "split":
        (fold,) = folds
        trained, tested = targets[fold.train], targets[fold.test]
        notes += task.split_notes(trained, tested)
    if not _has_subjects(dataset):
        lack = "Some samples have" if "subject" in dataset.columns else "There are"
        notes.append(
            f"{lack} no subjects, so each sample is its own group for tuning and intervals. "
            "jfer cannot check that the split keeps people apart."
        )
    return Plan(kind, folds, notes)


def plan_without_training(dataset: Dataset, settings: ProtocolSettings, seed: int) -> Plan:
    """One fold with no training rows. It tests the test part of a split, or else every sample."""
    has_split = "split" in dataset.columns and settings.kind in ("auto", "split")
    kind, name, test = "none", "all samples", np.ones(len(dataset), bool)
    if has_split and protocol_kind(dataset, settings) == "split":
        parts = dataset.columns["split"]
        part = "test" if "test" in parts else "val"
        if part in parts:
            kind, name, test = "split", part, parts == part
    nothing = np.zeros_like(test)
    notes = (
        [] if _has_subjects(dataset) else ["Intervals take each sample as a subject of its own."]
    )
    return Plan(kind, [Fold(name, nothing, test, nothing, seed)], notes)
