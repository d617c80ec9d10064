"""The MEGC2019 composite of CASME II, SAMM and SMIC, and MEGC2018's of the first two."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path

from jfer.datasets.dataset import Dataset, Remark
from jfer.datasets.joining import join
from jfer.datasets.readers.entries import named_class
from jfer.datasets.readers.folder_tree import FolderTree
from jfer.datasets.readers.micro.coded_clips import clip_key
from jfer.datasets.tables.sheets import read_list

PARTS = ("casme2", "samm", "smic")

_LIST = r"combined_3class_gt\.csv"
_CLASSES = {"0": "negative", "1": "positive", "2": "surprise"}
_NEGATIVE = {
    "casme2": ("disgust", "repression"),
    "samm": ("anger", "contempt", "disgust", "fear", "sadness"),
    "smic": ("negative",),
}
_OTHERS = {"happiness": "positive", "positive": "positive", "surprise": "surprise"}


def _listed(dataset: Dataset, file: Path) -> tuple[dict[str, str], list[Remark]]:
    """The organisers' labels by id, and the rows of their list that cannot be used."""
    left_out = {remark.id for remark in dataset.excluded}
    ids = {}
    for sample in (*dataset.ids.tolist(), *left_out):
        origin, subject, clip = sample.split("/", 2)
        ids[origin, *clip_key(subject, clip)] = sample
    labels, remarks = {}, []
    for where, row in read_list(file, ("dataset", "subject", "clip", "label")):
        name = ids.get((row["dataset"].casefold(), *clip_key(row["subject"], row["clip"])))
        label, reason = named_class(row["label"], _CLASSES, where)
        if name and label:
            labels[name] = label
        else:
            written = f"{row['dataset']}/{row['subject']}/{row['clip']}"
            remarks.append(Remark(written, reason or f"{where} lists it, but it was not found"))
    return labels, remarks


def _derived(dataset: Dataset) -> dict[str, str]:
    """The organisers' rule, which also leaves out the CASME II clips that have no usable apex."""
    labels = {}
    for row, (name, label) in enumerate(zip(dataset.ids.tolist(), dataset.labels, strict=True)):
        origin, keys = name.split("/")[0], dataset.key_frames(row)
        merged = "negative" if label in _NEGATIVE[origin.split("-")[0]] else _OTHERS.get(label)
        lacks_apex = keys.onset is not None and keys.apex in (None, keys.onset)
        if merged and not (origin == "casme2" and lacks_apex):
            labels[name] = merged
    return labels


def _shared_set(parts: Sequence[Dataset], name: str) -> Mapping[str, str] | str:
    labels: dict[str, str] = {}
    for part in parts:
        found = part.class_sets.get(name, {})
        if isinstance(found, str):
            return found
        labels |= {f"{part.name}/{sample}": label for sample, label in found.items()}
    return labels


def read_composite(tree: FolderTree, parts: Sequence[Dataset]) -> Dataset:
    """Join the datasets found in one folder, with the challenges' labels as class sets."""
    dataset = copy.replace(join(parts), name="megc", protocol="loso")
    sets = {name: _shared_set(parts, name) for name in ("objective", "megc2018")}
    present = {part.name for part in parts}
    absent = [name for name in PARTS if name not in present]
    if absent:
        sets["standard"] = (
            f"MEGC2019 also needs {absent[0]} in {tree.root}. "
            "Add it, give one dataset's own folder, or set data.class_set=megc2018."
        )
        return copy.replace(dataset, class_sets=sets)
    lists = tree.tables(_LIST)
    labels, remarks = _listed(dataset, lists[0]) if lists else (_derived(dataset), [])
    return copy.replace(
        dataset,
        class_sets=sets | {"standard": labels, "all": labels},
        excluded=(*dataset.excluded, *remarks),
    )
