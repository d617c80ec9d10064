"""From whatever `--data` names, and the config's `data` table, to a `Dataset`."""

import copy
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jfer.config import DataSettings
from jfer.datasets.class_sets import choose_class_set, edit_classes, without_unlabelled
from jfer.datasets.dataset import Dataset
from jfer.datasets.joining import join, train_and_test, with_people_across_sources
from jfer.datasets.people import one_subject_spelling, subject_faults
from jfer.datasets.readers.arrays import from_arrays
from jfer.datasets.readers.layouts import read_path
from jfer.datasets.readers.micro import cd6me
from jfer.datasets.readers.wild.affectnet import with_stored_affect
from jfer.datasets.recordings import by_recording
from jfer.datasets.targets import with_target_columns
from jfer.errors import JferError

type DataLike = Dataset | Mapping[str, Any] | str | os.PathLike[str]


def _with_subjects(dataset: Dataset, pattern: str) -> Dataset:
    """Where there are no subjects, take them from the ids."""
    if not pattern or "subject" in dataset.columns:
        return dataset
    try:
        search = re.compile(pattern).search
    except re.error as error:
        raise JferError(f"data.subject_pattern is not a regular expression: {error}.") from error
    ids, subjects = dataset.ids.tolist(), []
    for name in ids:
        match = search(name)
        subject = match[1 if match.re.groups else 0] if match else ""
        if not subject:
            raise JferError(f"data.subject_pattern finds no subject in '{name}'. Correct either.")
        subjects.append(subject)
    subjects = one_subject_spelling(subjects)
    sources = dataset.columns["dataset"].tolist() if "dataset" in dataset.columns else []
    found = subject_faults(subjects, ids.__getitem__, sources)
    faults = (*dataset.faults, *(fault for fault, _ in found))
    return copy.replace(dataset.with_columns(subject=subjects), faults=faults)


def _with_targets(dataset: Dataset, settings: DataSettings) -> Dataset:
    """The samples of the class set. Units and values need no label, so by default all serve."""
    if not (settings.units or settings.values):
        return choose_class_set(without_unlabelled(dataset), settings.class_set)
    if settings.class_set not in ("standard", "all"):
        dataset = choose_class_set(dataset, settings.class_set)
    if settings.values:
        dataset = with_stored_affect(dataset)
    return with_target_columns(dataset, settings.units, settings.values)


def read_dataset(data: DataLike, settings: DataSettings = DataSettings()) -> Dataset:
    """One dataset in its chosen class set, with its faults listed and not raised."""
    is_settled = isinstance(data, Dataset) and "subject" in data.columns
    as_cd6me = settings.class_set == cd6me.NAME
    if as_cd6me:  # it chooses datasets and corrects their sheets, and keeps every class
        settings = settings.model_copy(update={"class_set": "all"})
    if isinstance(data, Mapping):
        data = from_arrays(data)
    elif not isinstance(data, Dataset):
        data = read_path(Path(data).expanduser(), as_cd6me=as_cd6me)
    dataset = _with_subjects(_with_targets(data, settings), settings.subject_pattern)
    return dataset if is_settled else with_people_across_sources(dataset, settings.same_people)


def refuse_faults(faults: tuple[str, ...]) -> None:
    """Raise the first of a dataset's faults, if it has any."""
    if faults:
        others = f" `jfer check` lists {len(faults) - 1} more." if faults[1:] else ""
        raise JferError(faults[0] + others)


def _load_one(data: DataLike, settings: DataSettings) -> Dataset:
    dataset = read_dataset(data, settings)
    refuse_faults(dataset.faults)
    if not len(dataset):
        name, reason = dataset.excluded[0]
        raise JferError(
            f"{dataset.name} has no labelled samples to use. The first, {name}: {reason}."
        )
    return dataset


def _with_others(
    data: DataLike, settings: DataSettings, load: Callable[[DataLike, DataSettings], Dataset]
) -> Dataset:
    """The data with those of `data.join` and `data.test_on`."""
    parts = [load(one, settings) for one in (data, *settings.join)]
    if settings.test_on:
        tests = [load(one, settings) for one in settings.test_on]
        return train_and_test(parts, tests, settings.same_people)
    return join(parts, settings.same_people) if settings.join else parts[0]


def _load_events(data: DataLike, settings: DataSettings) -> Dataset:
    if isinstance(data, Dataset | Mapping):  # `load_dataset` has left out the uneventful videos
        raise JferError(
            "task=spotting reads its data itself. Give the path of a table or a folder."
        )
    events = read_path(Path(data).expanduser(), as_recordings=True)
    events = _with_subjects(events, settings.subject_pattern)
    events = with_people_across_sources(events, settings.same_people)
    refuse_faults(events.faults)
    recordings = by_recording(edit_classes(events, settings))
    if not len(recordings):
        name, reason = recordings.excluded[-1]
        raise JferError(f"{events.name} has no recordings to use. The last, {name}: {reason}.")
    return recordings


def load_recordings(data: DataLike, settings: DataSettings) -> Dataset:
    """As `load_dataset`, with a sample for each whole recording, as `by_recording` gives them."""
    if settings.keep or settings.class_set not in ("standard", "all"):
        raise JferError(
            "data.keep and data.class_set would leave events out, and finding one would then "
            "count as a false alarm. Drop that key; data.merge can join classes."
        )
    return _with_others(data, settings, _load_events)


def load_dataset(
    data: DataLike, settings: DataSettings | Mapping[str, Any] = DataSettings()
) -> Dataset:
    """Read a dataset's labels and list its samples, without decoding them.

    Args:
        data: a dataset's own folder, a folder of classes, a manifest, an `.npz` file, or a mapping
            with such a file's arrays. A `Dataset` is taken as read already.
        settings: a config's `data` table, which chooses classes and adds other datasets.

    Returns:
        The samples. Those that cannot be used are in its `excluded`, each with the reason.

    Raises:
        JferError: if the source cannot be read, or has a mistake that could make a score wrong.

    Examples:
        >>> arrays = {"features": [[0], [1], [2]], "label": ["fear", "anger", "joy"]}
        >>> load_dataset(arrays, {"merge": {"bad": ["fear", "anger"]}}).labels.tolist()
        ['bad', 'bad', 'joy']
    """
    settings = DataSettings.model_validate(settings)
    dataset = _with_others(data, settings, _load_one)
    # Always a new value, since what a command reads beside its data is kept as long as that lives.
    return copy.copy(edit_classes(dataset, settings))
