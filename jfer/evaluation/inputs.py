"""Reading what a run, a test of robustness and a final fit all start with."""

import copy
import dataclasses
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import UInt64

from jfer.config import DataSettings
from jfer.datasets.dataset import Dataset
from jfer.datasets.digests import fingerprint
from jfer.datasets.loading import DataLike
from jfer.evaluation import old_hashes
from jfer.evaluation.drawn_weights import WEIGHTS_KEY, earlier_digests
from jfer.evaluation.hashes import run_hashes
from jfer.evaluation.protocols import Plan, plan_folds, plan_without_training
from jfer.evaluation.starting_model import (
    read_starting_model,
    refuse_seen_subjects,
    starting_folder,
)
from jfer.extraction.adaptation import centre_by_person, check_adaptable, people_of
from jfer.extraction.digest_cache import remembered_digests
from jfer.extraction.pipeline import Extraction, Pipeline, extract_features
from jfer.methods.contract import Method, Samples, Workspace
from jfer.methods.saved import SavedModel
from jfer.parallel import cluster
from jfer.runtime import configure
from jfer.store import run_folder
from jfer.tasks.registry import DEFAULT_TASK, refuse_other_tasks_keys
from jfer.tasks.task import Task
from jfer.types import Progress


def _without_source_prefix(dataset: Dataset, names: np.ndarray) -> np.ndarray:
    """Ids or subjects, with those of a lone training dataset as they are without `data.test_on`.

    Inner splits and random keys follow from these names, so the fit is then that of `jfer train`.
    """
    if dataset.protocol != "cross":
        return names
    is_training = dataset.columns["split"] == "train"
    training_sources = set(np.strings.partition(dataset.ids[is_training], "/")[0])
    if len(training_sources) > 1:
        return names
    return np.where(is_training, np.strings.partition(names, "/")[2], names)


def as_samples(
    dataset: Dataset,
    features: Any,
    task_type: type[Task] = DEFAULT_TASK,
    settings: DataSettings = DataSettings(),
) -> Samples:
    """A dataset with its features and targets, as a method's `fit` takes it."""
    task, targets = task_type.read(dataset, settings)
    ids = _without_source_prefix(dataset, dataset.ids)
    groups = _without_source_prefix(dataset, dataset.groups)
    return Samples(
        features, targets, task.names, ids, groups, dataset.columns, dataset.identities, task_type
    )


def _load(method: Method, data: DataLike) -> Dataset:
    refuse_other_tasks_keys(method.task_type, method.data)
    return method.task_type.load(data, method.data)


@dataclasses.dataclass(frozen=True, eq=False)
class ExperimentInputs:
    """A method with its data and weights, read and hashed but not yet decoded.

    Attributes:
        loaded: the dataset as the config's `data` table gives it.
        dataset: the same after the method's `prepare`.
        digests: the hash of each sample's content, by its id.
        pipeline: the extractor, with its detector and weights.
        start: the model of `train.init_from`.
    """

    method: Method
    loaded: Dataset
    dataset: Dataset
    digests: Mapping[str, str]
    pipeline: Pipeline
    start: SavedModel | None

    @classmethod
    def read(cls, method: Method, data: DataLike, previous: Self | None = None) -> Self:
        """Read the data and the weights, less what is as in the `previous` inputs of this data."""
        configure()
        has_same_start = previous and starting_folder(previous.method) == starting_folder(method)
        start = previous.start if previous and has_same_start else None
        if previous and previous.method.data != method.data:
            previous = None
        loaded = previous.loaded if previous else _load(method, data)
        dataset = method.prepare(loaded)
        if method.protocol.adapt == "person":
            check_adaptable(method.extractor(), dataset)
        if previous and not dataset.shares_samples(previous.dataset):
            previous = None
        if previous and method.extractor() == previous.pipeline.extractor:
            pipeline = Pipeline.holding(method, previous.pipeline.constants)
        else:
            pipeline = Pipeline.of(method, dataset)
        start = read_starting_model(method, pipeline, start)
        digests = previous.digests if previous else remembered_digests(dataset)
        return cls(method, loaded, dataset, digests, pipeline, start)

    @functools.cached_property
    def _hashes(self) -> dict[str, Any]:
        return run_hashes(self.method, self.pipeline, self.dataset, self.digests)

    @functools.cached_property
    def _earlier_hashes(self) -> list[dict[str, Any]]:
        readings = old_hashes.earlier_readings(self.dataset)
        return [run_hashes(self.method, self.pipeline, *reading) for reading in readings]

    def data_hashes(self, folder: Path) -> Iterator[dict[str, Any]]:
        """Today's `run_hashes`, and then those that an earlier run in `folder` may hold instead."""
        yield self._hashes  # the others take time to find
        weights = earlier_digests(self.method, self.pipeline, folder)
        yield from (self._hashes | {WEIGHTS_KEY: one} for one in weights)
        for hashes in self._earlier_hashes:
            yield hashes
            yield from (hashes | {WEIGHTS_KEY: one} for one in weights)

    def folder_in(self, home: Path) -> Path:
        """The folder below `home` that is named for this experiment."""
        names = (
            run_folder.folder_name(self.method, self.dataset, one) for one in self.data_hashes(home)
        )
        return run_folder.find_folder(home, names)

    def fingerprints(self, dataset: Dataset) -> UInt64[np.ndarray, " N"]:
        """A short hash of the content of each of these samples, as a saved model keeps it."""
        return np.array([fingerprint(self.digests[name]) for name in dataset.ids])

    def _cache_own_share(self, progress: Progress) -> None:
        """Among several processes, extract this one's share, which the others find in the cache."""
        rows = range(len(self.dataset))
        others = set(rows) - set(cluster.share(rows))
        if others and self.dataset.has_pixels:
            share = self.dataset.without(dict.fromkeys(others, ""), by_choice=True)
            for done, _ in enumerate(self.pipeline.each(share, self.digests), start=1):
                progress("Extracting a share", done, len(share))
        cluster.wait_for_others()

    def extract(self, progress: Progress) -> Extraction:
        """The usable samples, and their features."""
        self.method.check_size(self.dataset)
        self._cache_own_share(progress)
        return extract_features(
            self.method, self.dataset, self.digests, progress, pipeline=self.pipeline
        )

    @functools.cached_property
    def all_samples(self) -> Samples:
        """The `dataset` with the targets of the config's task, and no features yet."""
        return as_samples(self.dataset, None, self.method.task_type, self.method.data)

    def adapted(self, dataset: Dataset, features: Any) -> Any:
        """The features of those samples as the method gets them, under `protocol.adapt`."""
        if self.method.protocol.adapt == "none":
            return features
        return centre_by_person(self.pipeline.extractor, features, people_of(dataset))

    def samples(self, dataset: Dataset, features: Any) -> Samples:
        """The usable samples. Their targets are read again only if some were left out."""
        features = self.adapted(dataset, features)
        if len(dataset) < len(self.dataset):
            return as_samples(dataset, features, self.method.task_type, self.method.data)
        return copy.replace(
            self.all_samples,
            features=features,
            columns=dataset.columns,
            identities=dataset.identities,
        )

    def plan(self, dataset: Dataset, samples: Samples) -> Plan:
        """The folds of those samples, of which a starting model may have seen no test subject."""
        if not self.method.learns:
            return plan_without_training(dataset, self.method.protocol, self.method.seed)
        plan = plan_folds(dataset, samples, self.method.protocol, self.method.seed)
        if self.start is None:
            return plan
        notes = refuse_seen_subjects(self.start, dataset, self.fingerprints(dataset), plan.tested)
        return plan._replace(notes=[*plan.notes, *notes])

    def workspace(self, folder: Path, progress: Progress) -> Workspace:
        """The workspace of fits that save their progress in `folder`."""
        return Workspace(folder / "checkpoints", progress, self.start and self.start.state)
