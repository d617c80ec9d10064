"""Recognising a known dataset's samples in a manifest or in extracted features."""

import re

from jfer.datasets.dataset import Dataset

OWN_LAYOUTS = ("arrays", "manifest", "class folders", "elan", "boris")

# How a `dataset` column names each known dataset that has subjects, and how its clips are named.
_KNOWN = {
    "casme2": (r"casme(2|ii)", r"\d\d[/_]EP\d\d_\d\d\w*"),
    "casme": (r"casme[1i]?", r"\d\d/EP\d\d_\d\w*"),
    "casme3": (r"cas\(?me\)?\^?[3³]a?", r"spNO\.\d+/\w/\d+"),
    "mmew": (r"mmew", r"S\d\d-\d\d-\d{3}"),
    "4dme": (r"4dme|fourd", r"(?!)"),
    "cremad": (r"cremad", r"\d{4}_[A-Z]{3}_[A-Z]{3}_[A-Z]{1,2}(\.\w+)?"),
    "ravdess": (r"ravdess", r"(0\d-){6}\d\d(\.\w+)?"),
    "samm": (r"samm", r"(?<!\d)(\d{3})[/_]\1_\d+_\d+"),
    "smic": (r"smic(hs|vis|nir)?", r"s\d\d?_(ne|po|sur)_\d+|s(\d\d?)/s\2_n\d+"),
    "ckplus": (r"ck(\+|plus)", r"S\d{3}/0\d\d"),
}


def _by_name(source: str) -> str:
    name = re.sub(r"[\s_-]", "", source)
    return next((key for key, (names, _) in _KNOWN.items() if re.fullmatch(names, name, re.I)), "")


def _by_ids(ids: list[str]) -> str:
    for key, (_, clips) in _KNOWN.items():
        pattern = re.compile(f"(?:{clips})$")
        if all(pattern.search(name) for name in ids):
            return key
    return ""


def origins(dataset: Dataset) -> list[str]:
    """For each row, the known dataset that it comes from, or blank for the user's own data."""
    if dataset.layout in _KNOWN:
        return [dataset.layout] * len(dataset)
    if "dataset" not in dataset.columns:
        return [_by_ids(dataset.ids.tolist())] * len(dataset)
    sources = dataset.columns["dataset"].tolist()
    ids_of: dict[str, list[str]] = {}
    for source, name in zip(sources, dataset.ids.tolist(), strict=True):
        ids_of.setdefault(source, []).append(name)
    found = {source: _by_name(source) or _by_ids(ids) for source, ids in ids_of.items()}
    return [found[source] for source in sources]
