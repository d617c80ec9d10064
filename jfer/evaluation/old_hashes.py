"""Recognising the data of runs and models that jfer 0.2.1 stored.

They hold hashes of files together with the hints that its readers gave. Those readers gave known
datasets no frame rate, and marked folders of small pictures as cropped.
"""

import copy
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from jaxtyping import UInt64

from jfer.datasets.dataset import Dataset
from jfer.datasets.digests import digest_of_parts, digests_with_hints, fingerprint, source_digests
from jfer.extraction.pipeline import Pipeline
from jfer.media.annotations import Hints, KeyFrames
from jfer.runtime import cache_folder
from jfer.storage import digest, load_arrays

_CACHE_REVISION = 2
_USERS_OWN_COLUMNS = ("manifest", "arrays")


def _other_readings(dataset: Dataset) -> Iterator[Dataset]:
    if dataset.layout in _USERS_OWN_COLUMNS:
        return
    bases = [dataset]
    if "fps" in dataset.columns:
        columns = {name: cells for name, cells in dataset.columns.items() if name != "fps"}
        bases.append(copy.replace(dataset, columns=columns))
        yield bases[-1]
    sources = dataset.columns.get("dataset", np.full(len(dataset), ""))
    marks = dataset.columns.get("cropped", np.full(len(dataset), ""))
    choices = [np.ones(len(dataset), bool), *(sources == name for name in set(sources) - {""})]
    for base, rows in itertools.product(bases, choices):
        if (marks[rows] == "").any():
            yield base.with_columns(cropped=np.where(rows, "yes", marks))


def earlier_readings(dataset: Dataset) -> list[tuple[Dataset, dict[str, str]]]:
    """The other ways in which 0.2.1 may have read the same files, with each way's digests."""
    readings = list(_other_readings(dataset))
    contents = list(source_digests(dataset)) if readings else []
    return [(reading, digests_with_hints(reading, contents)) for reading in readings]


def possible_fingerprints(dataset: Dataset) -> UInt64[np.ndarray, "N variants"]:
    """What a model of 0.2.1 may hold for each sample, if its row there had fewer or other hints."""

    def variants(row: int, content: str) -> list[np.uint64]:
        keys, hints = dataset.key_frames(row), dataset.hints(row)
        all_keys = [keys, keys._replace(apex=None), KeyFrames()]
        all_hints = [
            some._replace(cropped=cropped)
            for some in (hints, hints._replace(fps=None), Hints(fps=hints.fps), Hints())
            for cropped in (False, True)
        ]
        pairs = itertools.product(all_keys, all_hints)
        return [fingerprint(digest_of_parts(content, *pair)) for pair in pairs]

    return np.array(list(itertools.starmap(variants, enumerate(source_digests(dataset)))))


def cached_features(
    pipeline: Pipeline, dataset: Dataset, digests: Mapping[str, str]
) -> Iterator[Any | None]:
    """The features that 0.2.1 computed, as a stack of one for each sample; None where gone."""
    kind, keys, *others = pipeline.cache_settings()
    if kind == "VggFrames":
        del keys["fewest_frames"]  # which 0.2.1 did not have
    name = digest([_CACHE_REVISION, [kind, keys, *others]])[:24]
    folder = cache_folder() / "features" / name
    for sample in dataset.ids:
        entry = load_arrays(folder / f"{digests[sample]}.npz")
        yield pipeline.stack([entry["features"]]) if entry else None
