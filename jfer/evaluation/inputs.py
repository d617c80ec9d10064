"""What a run, a test of robustness and a final fit all start with."""

import dataclasses
import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from natsort import natsorted

from jfer import cluster
from jfer.data import detectors
from jfer.data.dataset import Dataset
from jfer.data.digests import sample_digests
from jfer.data.loading import DataLike, load_dataset
from jfer.errors import JferError
from jfer.evaluation import run_folder
from jfer.evaluation.protocols import Plan, plan_folds
from jfer.methods.contract import Fold, Method, Samples, Workspace
from jfer.methods.extraction import Pipeline, extract_features
from jfer.methods.own import code_digest
from jfer.methods.saved import SavedModel, fingerprint, read_model, read_record
from jfer.runtime import configure
from jfer.storage import digest
from jfer.types import Progress


def as_samples(dataset: Dataset, features: Any) -> Samples:
    classes = tuple(natsorted(set(dataset.labels.tolist())))
    labels = np.array([classes.index(label) for label in dataset.labels.tolist()])
    return Samples(features, labels, classes, dataset.ids, dataset.groups, dataset.columns)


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

    @functools.cached_property
    def identity(self) -> dict[str, Any]:
        """Hashes by which a change to anything but the config can be both noticed and named."""
        dataset, start = self.dataset, _starting_folder(self.method)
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
            "content": digest([self.digests[name] for name in dataset.ids]),
            "face model": detectors.identity(self.pipeline.face)["yunet_file"],
            **{name: value for name, value in optional.items() if value},
        }

    @property
    def folder_name(self) -> str:
        return run_folder.folder_name(self.method, self.dataset, self.identity)

    def fingerprints(self, dataset: Dataset) -> np.ndarray:
        return np.array([fingerprint(self.digests[name]) for name in dataset.ids])

    def extract(self, progress: Progress) -> tuple[Dataset, Samples]:
        """The usable samples, and their features."""
        if (count := len(mine := cluster.share(range(len(self.dataset))))) < len(self.dataset):
            others = dict.fromkeys((row for row in range(len(self.dataset)) if row not in mine), "")
            share = self.pipeline.each(self.dataset.without(others), self.digests)
            for done, _ in enumerate(share if self.dataset.has_pixels else (), 1):  # into the cache
                progress("Extracting a share", done, count)
        cluster.wait_for_others()
        dataset, features = extract_features(
            self.method, self.dataset, self.digests, progress, pipeline=self.pipeline
        )
        return dataset, as_samples(dataset, features)

    def plan(self, dataset: Dataset) -> Plan:
        plan = plan_folds(dataset, self.method.protocol, self.method.seed, self.digests)
        if self.start is not None:
            seen = dataset.groups[np.isin(self.fingerprints(dataset), self.start.seen)]
            if len(both := np.intersect1d(seen, dataset.groups[plan.tested])):
                raise JferError(
                    f"train.init_from was trained on '{both[0]}', which is tested here "
                    f"({len(both)} in all), so the score would be inflated. Start from a model "
                    "of other people."
                )
        return plan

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
        folder = Path(out).expanduser() if out else run_folder.DEFAULT_HOME / inputs.folder_name
        inputs.plan(inputs.dataset)  # to refuse before any long work
        run_folder.check(folder, inputs.method, inputs.identity)
        dataset, samples = inputs.extract(progress)
        try:
            return cls(inputs, dataset, samples, inputs.plan(dataset), folder)
        except JferError as error:
            (name, reason), count = dataset.excluded[-1], len(dataset.excluded)
            message = f"{error} {count} samples were left out, such as {name}: {reason}."
            raise JferError(message) from None

    def outcome_path(self, fold: Fold, below: str = "") -> Path:
        """Named by the fold's samples and seed, so that it never stands for another fold."""
        ids = self.samples.ids
        name = digest([ids[fold.test].tolist(), ids[fold.train].tolist()])[:16]
        seed = "" if fold.seed == self.inputs.method.seed else f"-{fold.seed}"
        return self.folder / below / "folds" / f"{name}{seed}.npz"
