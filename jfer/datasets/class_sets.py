"""Choosing, renaming, merging and keeping classes."""

import copy
from collections.abc import Sequence

import numpy as np
from natsort import natsorted

from jfer.config import DataSettings
from jfer.datasets.columns import NO_LABEL_COLUMN, WHY_UNLABELLED
from jfer.datasets.dataset import Dataset, Remark
from jfer.datasets.spellings import label_key, one_spelling
from jfer.datasets.targets import has_targets
from jfer.errors import JferError

OUTSIDE_SET = "it is not in the class set"


def _in_source_order(
    remarks: tuple[Remark, ...], before: Dataset, rows: list[int]
) -> tuple[Remark, ...]:
    """Sort the remarks of `before`, followed by those of its `rows`, as the table lists them."""
    if before.source_rows is None:
        return remarks
    count = len(before.excluded)
    earlier = np.setdiff1d(np.arange(len(before) + count), before.source_rows)[:count]
    order = np.argsort(np.append(earlier, before.source_rows[rows]))
    return tuple(remarks[index] for index in order)


def without_unlabelled(dataset: Dataset) -> Dataset:
    """Leave out the samples that have no label, unless none has and the dataset gives more."""
    if WHY_UNLABELLED not in dataset.other_columns:
        return dataset
    reasons = dataset.other_columns[WHY_UNLABELLED]
    if not any(dataset.labels):
        if dataset.columns.keys() & {"gender", "age"} or has_targets(dataset):
            return dataset
        if NO_LABEL_COLUMN in reasons:
            raise JferError(
                f"{dataset.name} has no column named label. Add one; or add aus for task=units, "
                "or name columns of numbers in data.values for task=values."
            )
    rows = np.flatnonzero((dataset.labels == "") & (reasons != "")).tolist()
    labelled = dataset.without({row: reasons[row] for row in rows}, by_choice=True)
    others = {key: cells for key, cells in labelled.other_columns.items() if key != WHY_UNLABELLED}
    unusable = tuple(sample for sample in labelled.unusable if sample.label)
    excluded = _in_source_order(labelled.excluded, dataset, rows)
    return copy.replace(labelled, other_columns=others, unusable=unusable, excluded=excluded)


def _labelled_by(dataset: Dataset, name: str) -> Dataset:
    labels = dataset.class_sets.get(name)
    if isinstance(labels, str):
        raise JferError(f"The class set '{name}' of {dataset.name} is not available. {labels}")
    if labels is None:
        if name in ("standard", "all"):
            return dataset
        known = ", ".join(sorted({"standard", "all", *dataset.class_sets}))
        raise JferError(f"{dataset.name} has no class set '{name}'. Choose one of: {known}.")
    cells = [labels.get(sample, "") for sample in dataset.ids.tolist()]
    outside = {row: f"{OUTSIDE_SET} '{name}'" for row, cell in enumerate(cells) if not cell}
    classes = set(labels.values())
    chosen = dataset.with_columns(label=cells).without(outside, by_choice=True)
    chosen = chosen.with_unusable_relabelled(
        lambda sample: labels.get(sample.id, sample.label if sample.label in classes else "")
    )
    return copy.replace(chosen, whole=dataset)


def choose_class_set(dataset: Dataset, name: str) -> Dataset:
    """Label a dataset in one of its makers' ways. `standard` leaves an earlier choice as it is."""
    if dataset.whole is None:
        return _labelled_by(dataset, name)
    if name == "standard":
        return dataset
    whole = copy.replace(dataset.whole, notes=dataset.notes)
    dropped = {sample: why for sample, why in dataset.excluded if not why.startswith(OUTSIDE_SET)}
    rows = {
        row: dropped[sample] for row, sample in enumerate(whole.ids.tolist()) if sample in dropped
    }
    return _labelled_by(whole.without(rows), name)


def _spelled(dataset: Dataset, key: str, names: Sequence[str]) -> list[str]:
    """The dataset's own spelling of each class that a config names."""
    labels = [*(sample.label for sample in dataset.unusable), *set(dataset.labels.tolist())]
    classes = {label_key(label): label for label in labels}
    for name in names:
        if label_key(name) not in classes:
            raise JferError(
                f"The config key 'data.{key}' names the class '{name}', which {dataset.name} "
                f"does not have. Its classes are: {', '.join(natsorted(classes.values()))}."
            )
    return [classes[label_key(name)] for name in names]


def _relabel(dataset: Dataset, key: str, pairs: list[tuple[str, str]]) -> Dataset:
    if not pairs:
        return dataset
    new_names: dict[str, str] = {}
    for old, (_, new) in zip(_spelled(dataset, key, [old for old, _ in pairs]), pairs, strict=True):
        if new_names.setdefault(old, new) != new:
            raise JferError(f"The config key 'data.{key}' puts '{old}' in two classes. Choose one.")
    labels = [new_names.get(label, label) for label in dataset.labels.tolist()]
    dataset = dataset.with_unusable_relabelled(lambda one: new_names.get(one.label, one.label))
    return dataset.with_columns(label=one_spelling(labels))


def edit_classes(dataset: Dataset, settings: DataSettings) -> Dataset:
    """Apply the config's `data.rename`, `data.merge` and `data.keep`, in that order."""
    dataset = _relabel(dataset, "rename", list(settings.rename))
    dataset = _relabel(
        dataset, "merge", [(old, new) for new, olds in settings.merge for old in olds]
    )
    if not settings.keep:
        return dataset
    kept = set(_spelled(dataset, "keep", settings.keep))
    others = {
        row: f"its class, {label}, is not in data.keep"
        for row, label in enumerate(dataset.labels.tolist())
        if label not in kept
    }
    dataset = dataset.with_unusable_relabelled(lambda one: one.label if one.label in kept else "")
    return dataset.without(others, by_choice=True)
