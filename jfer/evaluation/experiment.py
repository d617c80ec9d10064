"""An experiment that is ready to be fitted: its samples, their folds and its folder."""

import contextlib
import copy
import dataclasses
import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from jaxtyping import Bool

from jfer.datasets.dataset import Dataset
from jfer.errors import JferError
from jfer.evaluation.inputs import ExperimentInputs
from jfer.evaluation.protocols import Plan
from jfer.evaluation.resuming import settle_features
from jfer.evaluation.runner import Runner, Trial
from jfer.extraction.pipeline import Extraction
from jfer.methods.contract import Fold, Method, Samples
from jfer.parallel import cluster
from jfer.storage import digest
from jfer.store import run_folder
from jfer.tasks.bootstrap import Predictions
from jfer.types import Progress


def folder_for(inputs: ExperimentInputs, out: str | os.PathLike[str] | None) -> Path:
    """A run's folder: `out`, or else the default one."""
    return Path(out).expanduser() if out else inputs.folder_in(run_folder.DEFAULT_HOME)


def pooled_predictions(
    samples: Samples, tested: Bool[np.ndarray, " N"], outputs: np.ndarray, seeds: int
) -> Predictions:
    """The `tested` samples' outputs, seed after seed, decoded and joined with their targets."""
    by_seed = np.stack(np.split(samples.task.decode(outputs), seeds))
    return Predictions(samples.task, samples.labels[tested], by_seed, samples.groups[tested])


@dataclasses.dataclass(frozen=True, eq=False)
class Experiment:
    """Inputs with their features and folds. `dataset` has the usable samples alone."""

    inputs: ExperimentInputs
    dataset: Dataset
    samples: Samples
    plan: Plan
    folder: Path

    @classmethod
    def set_up(
        cls, inputs: ExperimentInputs, out: str | os.PathLike[str] | None, progress: Progress
    ) -> Self:
        """Check the folds and the folder, and then extract the features."""
        folder = folder_for(inputs, out)
        inputs.plan(inputs.dataset, inputs.all_samples)  # to refuse before any long work
        run_folder.check(folder, inputs.method, inputs.data_hashes(folder))
        dataset, features, _ = inputs.extract(progress)
        try:
            samples = inputs.samples(dataset, features)
            return cls(inputs, dataset, samples, inputs.plan(dataset, samples), folder)
        except JferError as error:
            if not dataset.excluded:
                raise
            name, reason = dataset.excluded[-1]
            raise JferError(
                f"{error} {len(dataset.excluded)} samples were left out, such as {name}: {reason}."
            ) from None

    @property
    def method(self) -> Method:
        return self.inputs.method

    @functools.cached_property
    def folds_by_seed(self) -> list[list[Fold]]:
        """The plan's folds, once for each seed."""
        method, folds = self.method, self.plan.folds
        if method.seeds == 1:
            return [folds]
        return [
            [copy.replace(fold, name=f"{fold.name}, seed {seed}", seed=seed) for fold in folds]
            for seed in range(method.seed, method.seed + method.seeds)
        ]

    @property
    def folds(self) -> list[Fold]:
        """All the folds that a run fits."""
        return [fold for folds in self.folds_by_seed for fold in folds]

    def runner(self, progress: Progress, below: str = "") -> Runner:
        """A runner whose checkpoints lie in the folder, or `below` it."""
        workspace = self.inputs.workspace(self.folder / below, progress)
        return Runner(self.method, self.samples, workspace)

    def outcome_path(self, fold: Fold, below: str = "") -> Path:
        """Named by the fold's samples and seed, so that it never stands for another fold."""
        ids = self.dataset.ids
        name = digest([ids[fold.test].tolist(), ids[fold.train].tolist()])[:16]
        seed = "" if fold.seed == self.method.seed else f"-{fold.seed}"
        return self.folder / below / "folds" / f"{name}{seed}.npz"

    @contextlib.contextmanager
    def claimed(self, trials: Iterable[Trial]) -> Iterator[list[str]]:
        """Hold the folder, in order to put the folds to those trials. Yields notes on resuming."""
        notes = []
        with run_folder.claim(self.folder, self.method, self.inputs.data_hashes(self.folder)):
            if cluster.is_leader():
                is_finished = all(trial.stored(fold) for trial in trials for fold in self.folds)
                found = Extraction(self.dataset, self.samples.features)
                notes = settle_features(self.folder, self.inputs, found, is_finished=is_finished)
            cluster.wait_for_others()
            yield notes

    def pool(self, of_each_fold: Sequence[np.ndarray]) -> np.ndarray:
        """What each of `folds` has for its test rows, joined in dataset order, seed after seed."""
        order = np.argsort(np.concatenate([np.flatnonzero(one.test) for one in self.plan.folds]))
        joined = np.concatenate(of_each_fold)
        return np.concatenate([one[order] for one in np.split(joined, self.method.seeds)])

    def predictions(self, pooled_outputs: np.ndarray) -> Predictions:
        """The decoded outputs of all folds, with the targets and groups of the test samples."""
        return pooled_predictions(self.samples, self.plan.tested, pooled_outputs, self.method.seeds)
