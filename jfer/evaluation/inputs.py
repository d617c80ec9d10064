"""What a run, a test of robustness and a final fit all start with."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from natsort import natsorted

from jfer.datasets.dataset import Dataset
from jfer.datasets.digests import fingerprint, sample_digests
from jfer.datasets.identity import FrameIndex
from jfer.datasets.loading import DataLike, load_dataset
from jfer.errors import JferError
from jfer.evaluation import old_hashes, resuming
from jfer.evaluation.protocols import Plan, plan_folds
from jfer.extraction.pipeline import Extraction, Pipeline, extract_features
from jfer.faces import detectors
from jfer.methods.contract import Fold, Method, Samples, Workspace
from jfer.methods.saved import SavedModel, read_model
from jfer.parallel import cluster
from jfer.runtime import configure
from jfer.runtime.user_code import code_digest
from jfer.storage import digest
from jfer.store import run_folder
from jfer.store.model_folder import read_record
from jfer.types import Progress

_KNOWS_ONLY_FILES = (
    "The model of train.init_from dates from jfer 0.2.1, and knows its training samples only by "
    "their files. It saw none of the files tested here. Train it again to rule out copies in other "
    "formats too."
)
_FINISHED_EARLIER = (
    "The folds were fitted earlier, all on one set of features, which may differ from today's. "
    "For a run on today's, give another --out."
)
_STARTED_AGAIN = (
    "The run was begun on features that may differ from today's, so all folds were fitted again. "
    "What it held is in earlier/."
)


def _as_named_alone(dataset: Dataset, names: np.ndarray) -> np.ndarray:
    """Ids or subjects, with those of a lone training dataset as they are without `data.test_on`.

    Inner splits and random keys follow from these names, so the fit is then that of `jfer train`.
    """
    if dataset.protocol != "cross":
        return names
    is_training = dataset.columns["split"] == "train"
    if len(set(np.strings.partition(dataset.ids[is_training], "/")[0])) > 1:
        return names
    return np.where(is_training, np.strings.partition(names, "/")[2], names)


def as_samples(dataset: Dataset, features: Any) -> Samples:
    classes = tuple(natsorted(set(dataset.labels.tolist())))
    labels = np.array([classes.index(label) for label in dataset.labels.tolist()])
    ids, groups = _as_named_alone(dataset, dataset.ids), _as_named_alone(dataset, dataset.groups)
    return Samples(features, labels, classes, ids, groups, dataset.columns, dataset.identities)


def _starting_folder(method: Method) -> Path | None:
    given = getattr(getattr(method, "train", None), "init_from", "")
    return Path(given).expanduser() if given else None


def _starting_model(method: Method, pipeline: Pipeline) -> SavedModel | None:
    if not (folder := _starting_folder(method)):
        return None
    if (name := read_record(folder)["config"]["method"]) != method.method:
        raise JferError(
            f"train.init_from is a model of {name}, and this config is {method.method}."
        )
    model = read_model(folder, type(method))
    if model.pipeline.weights_digest != pipeline.weights_digest:
        raise JferError(
            "train.init_from was trained on top of other frozen layers than this config's. "
            f"Use the settings in {folder / 'model.json'}."
        )
    return model


@dataclasses.dataclass(frozen=True, eq=False)
class Inputs:
    """A method with its data and weights, read and hashed but not yet decoded."""

    method: Method
    loaded: Dataset
    dataset: Dataset  # as the method has prepared it
    digests: Mapping[str, str]
    pipeline: Pipeline
    start: SavedModel | None

    @classmethod
    def read(cls, method: Method, data: DataLike, last: Inputs | None = None) -> Inputs:
        """What is unchanged since the `last` inputs of this `data` is not read or hashed again."""
        configure()
        last = last if last and last.method.data == method.data else None
        loaded = last.loaded if last else load_dataset(data, method.data)
        dataset = method.prepare(loaded)
        last = last if last and dataset.shares_samples(last.dataset) else None
        if last and method.extractor() == last.pipeline.extractor:
            pipeline = Pipeline.holding(method, last.pipeline.constants)
        else:
            pipeline = Pipeline.of(method, dataset)
        start = _starting_model(method, pipeline)
        digests = last.digests if last else sample_digests(dataset)
        return cls(method, loaded, dataset, digests, pipeline, start)

    def _hashes_of(self, dataset: Dataset, digests: Mapping[str, str]) -> dict[str, Any]:
        start = _starting_folder(self.method)
        optional = {
            "pretrained network": self.pipeline.weights_digest,
            "method's code": code_digest(self.method),
            "starting model": start and read_record(start)["digest"],
        }
        return {
            "number of samples": len(dataset),
            **{
                f"{name} column": digest(cells.tolist())
                for name, cells in dataset.columns.items()
                if name != "landmarks"  # where they are used, they are the content
            },
            "content": digest([digests[name] for name in dataset.ids]),
            "face model": detectors.identity(self.pipeline.face)["yunet_file"],
            **{name: value for name, value in optional.items() if value},
        }

    @functools.cached_property
    def _hashes(self) -> dict[str, Any]:
        return self._hashes_of(self.dataset, self.digests)

    def data_hashes(self) -> Iterator[dict[str, Any]]:
        """Hashes by which a change to anything but the config can be both noticed and named.

        The first are today's. The others are those that a run of jfer 0.2.1 may hold instead.
        """
        yield self._hashes
        for reading in old_hashes.earlier_readings(self.dataset):
            yield self._hashes_of(reading, sample_digests(reading))

    def folder_in(self, home: Path) -> Path:
        """The folder below `home` that is named for this experiment."""
        names = (
            run_folder.folder_name(self.method, self.dataset, one) for one in self.data_hashes()
        )
        return run_folder.find_folder(home, names)

    def fingerprints(self, dataset: Dataset) -> np.ndarray:
        return np.array([fingerprint(self.digests[name]) for name in dataset.ids])

    def extract(self, progress: Progress) -> Extraction:
        """The usable samples, and their features."""
        if (count := len(mine := cluster.share(range(len(self.dataset))))) < len(self.dataset):
            others = dict.fromkeys((row for row in range(len(self.dataset)) if row not in mine), "")
            share = self.pipeline.each(self.dataset.without(others), self.digests)
            for done, _ in enumerate(share if self.dataset.has_pixels else (), 1):  # into the cache
                progress("Extracting a share", done, count)
        cluster.wait_for_others()
        return extract_features(
            self.method, self.dataset, self.digests, progress, pipeline=self.pipeline
        )

    def _seen_by(self, start: SavedModel, dataset: Dataset) -> np.ndarray:
        """Which samples a model was trained on, wholly or in part."""
        by_frames = FrameIndex.of(dataset.identities, dataset.groups).showing(start.seen)
        if start.card.get("knows_frames"):
            return by_frames | np.isin(self.fingerprints(dataset), start.seen)
        return by_frames | np.isin(old_hashes.possible_fingerprints(dataset), start.seen).any(1)

    def plan(self, dataset: Dataset) -> Plan:
        plan = plan_folds(dataset, self.method.protocol, self.method.seed)
        if self.start is None:
            return plan
        seen = dataset.groups[self._seen_by(self.start, dataset)]
        if len(both := np.intersect1d(seen, dataset.groups[plan.tested])):
            raise JferError(
                f"train.init_from was trained on '{both[0]}', which is tested here "
                f"({len(both)} in all), so the score would be inflated. Start from a model "
                "of other people."
            )
        if not self.start.card.get("knows_frames"):
            plan.notes.append(_KNOWS_ONLY_FILES)
        return plan

    def settle_features(self, folder: Path, found: Extraction, *, is_finished: bool) -> list[str]:
        """Set aside what an unfinished run has fitted on other features. Returns notes."""
        now = resuming.sketch(found.features)

        def unrecorded() -> resuming.Sketch | None:
            if not found.dataset.has_pixels:
                return now  # they are the input, which is known to be the same
            return old_hashes.cached_sketch(self.pipeline, found.dataset, self.digests)

        is_same = resuming.has_same_features(folder, now, unrecorded)
        if is_finished and not is_same:
            return [_FINISHED_EARLIER]
        resuming.record_features(folder, now, is_fresh_start=not is_same)
        return [] if is_same else [_STARTED_AGAIN]

    def workspace(self, folder: Path, progress: Progress) -> Workspace:
        return Workspace(folder / "checkpoints", progress, self.start and self.start.state)


@dataclasses.dataclass(frozen=True, eq=False)
class Experiment:
    """Inputs with their features and folds, ready to be fitted in `folder`."""

    inputs: Inputs
    dataset: Dataset
    samples: Samples
    plan: Plan
    folder: Path

    @classmethod
    def set_up(
        cls, inputs: Inputs, out: str | os.PathLike[str] | None, progress: Progress
    ) -> Experiment:
        folder = Path(out).expanduser() if out else inputs.folder_in(run_folder.DEFAULT_HOME)
        inputs.plan(inputs.dataset)  # to refuse before any long work
        run_folder.check(folder, inputs.method, inputs.data_hashes())
        dataset, features, _ = inputs.extract(progress)
        try:
            return cls(inputs, dataset, as_samples(dataset, features), inputs.plan(dataset), folder)
        except JferError as error:
            if not dataset.excluded:
                raise
            (name, reason), count = dataset.excluded[-1], len(dataset.excluded)
            message = f"{error} {count} samples were left out, such as {name}: {reason}."
            raise JferError(message) from None

    @contextlib.contextmanager
    def claimed(self, outcomes: Iterable[Path]) -> Iterator[list[str]]:
        """Hold the folder, in order to fill in those files. Yields notes on resuming."""
        inputs, notes = self.inputs, []
        with run_folder.claim(self.folder, inputs.method, inputs.data_hashes()):
            if cluster.is_leader():
                is_finished = all(map(run_folder.load_outcome, outcomes))
                found = Extraction(self.dataset, self.samples.features)
                notes = inputs.settle_features(self.folder, found, is_finished=is_finished)
            cluster.wait_for_others()
            yield notes

    def outcome_path(self, fold: Fold, below: str = "") -> Path:
        """Named by the fold's samples and seed, so that it never stands for another fold."""
        ids = self.dataset.ids
        name = digest([ids[fold.test].tolist(), ids[fold.train].tolist()])[:16]
        seed = "" if fold.seed == self.inputs.method.seed else f"-{fold.seed}"
        return self.folder / below / "folds" / f"{name}{seed}.npz"
