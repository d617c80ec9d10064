"""Making one dataset of several, in which their samples and subjects stay distinct."""

import collections
import copy
from collections.abc import Sequence

import numpy as np

from jfer.data.columns import COLUMNS, check_count, one_spelling
from jfer.data.dataset import Dataset, Remark, Stage
from jfer.errors import JferError

_JOINED = "joined"
_OWN_DATA = ("arrays", "manifest", "class folders")


def _named_apart(parts: Sequence[Dataset]) -> list[Dataset]:
    uses: collections.Counter[str] = collections.Counter()
    named = []
    for part in parts:
        uses[part.name] += 1
        clash = uses[part.name] > 1 and part.layout in _OWN_DATA
        named.append(copy.replace(part, name=f"{part.name}-{uses[part.name]}") if clash else part)
    return named


def _prefixed(part: Dataset) -> Dataset:
    if part.layout == _JOINED:
        return part
    columns = {"id": np.strings.add(f"{part.name}/", part.ids)}
    if "subject" in part.columns:
        # SMIC's cameras filmed the same people, so a known dataset's subjects go by its layout.
        people = part.name if part.layout in _OWN_DATA else part.layout
        columns["subject"] = np.strings.add(f"{people}/", part.columns["subject"])
    if "dataset" not in part.columns:
        columns["dataset"] = np.full(len(part), part.name)
    excluded = tuple(Remark(f"{part.name}/{name}", reason) for name, reason in part.excluded)
    return copy.replace(part.with_columns(**columns), excluded=excluded)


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


def _namesakes(parts: Sequence[Dataset]) -> list[str]:
    """Two sheets of the user's own may well list the same people."""
    own = [
        set(part.groups.tolist())
        for part in parts
        if part.layout in _OWN_DATA and "subject" in part.columns
    ]
    uses = collections.Counter(subject for subjects in own for subject in subjects)
    if not (shared := sorted(subject for subject, count in uses.items() if count > 1)):
        return []
    return [
        f"{len(shared)} subject names, such as '{shared[0]}', are in more than one dataset and "
        "count as different people. If they are the same people, list them in one manifest."
    ]


def join(parts: Sequence[Dataset]) -> Dataset:
    """Ids and subjects start with their dataset's name. A split is kept if all have one."""
    notes = [note for part in parts for note in part.notes] + _namesakes(parts)
    parts = [_prefixed(part) for part in _named_apart(parts)]
    name = "+".join(part.name for part in parts)
    check_count(name, sum(map(len, parts)))
    columns = {
        key: np.concatenate([part.columns.get(key, np.full(len(part), "")) for part in parts])
        for key in COLUMNS
        if (all if key == "split" else any)(key in part.columns for part in parts)
    }
    columns["label"] = np.array(one_spelling(columns["label"].tolist()), str)
    ids, uses = np.unique(columns["id"], return_counts=True)
    faults = tuple(fault for part in parts for fault in part.faults)
    if (uses > 1).any() and not faults:
        raise JferError(f"Two of the datasets in {name} hold {ids[uses > 1][0]}. Name each once.")
    stage, inputs = _inputs(parts)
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
    )


def train_and_test(train: Sequence[Dataset], test: Sequence[Dataset]) -> Dataset:
    """All samples of `train` for training and all of `test` for testing, whatever their splits."""
    sides = [(part, "train") for part in train] + [(part, "test") for part in test]
    joined = join([part.with_columns(split=[side] * len(part)) for part, side in sides])
    name = "-to-".join("+".join(part.name for part in side) for side in (train, test))
    return copy.replace(joined, name=name, protocol="cross")
