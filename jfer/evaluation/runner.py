"""The one fit-and-score runner, behind runs, sweeps, tests of robustness and final models."""

import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jfer.errors import JferError
from jfer.methods.contract import Fold, Method, Samples, Workspace, known_columns
from jfer.store import run_folder
from jfer.store.run_folder import Outcome
from jfer.types import Tree


class Trial(NamedTuple):
    """One way of testing each fitted fold.

    Attributes:
        path: where a fold's outcome is stored, and found again. With None, it is not stored.
        features: what stands in for the features of a fold's test samples, if anything.
        has_details: whether to keep the method's `details` and annotations too.
        embedded: other rows to embed with a fold's model. With None, no embedding is kept at all.
    """

    path: Callable[[Fold], Path] | None = None
    features: Callable[[Fold], Any] | None = None
    has_details: bool = False
    embedded: Callable[[Fold], np.ndarray] | None = None

    def stored(self, fold: Fold) -> Outcome | None:
        """The fold's outcome, if an earlier call has stored it."""
        return run_folder.load_outcome(self.path(fold)) if self.path else None


class FoldOutcomes(NamedTuple):
    """For each trial, each fold's outcome; and the state of the last fold that was fitted."""

    outcomes: list[dict[Fold, Outcome]]
    last_state: Tree


@dataclasses.dataclass(frozen=True, eq=False)
class Runner:
    """Fits a method on folds of some samples, and scores each fold's test samples."""

    method: Method
    samples: Samples
    workspace: Workspace

    def fit(self, folds: Sequence[Fold]) -> Iterator[tuple[Fold, Tree]]:
        """Each fold with its state. The method gets all in one call, to fit them at once."""
        if not folds:
            return
        count = 0
        for count, state in enumerate(self.method.fit(self.samples, folds, self.workspace), 1):
            if count > len(folds):
                break
            yield folds[count - 1], state
        if count != len(folds):
            many = "few" if count < len(folds) else "many"
            raise JferError(f"The method's fit gave too {many} states. Yield one for each fold.")

    def outputs(self, fold: Fold, state: Tree, features: Any) -> Float[np.ndarray, "test ..."]:
        """The method's outputs for a fold's test samples, given their features."""
        return self.method.score(state, features, known_columns(self.samples.columns, fold.test))

    def _embedded(
        self, fold: Fold, state: Tree, features: Any, others: np.ndarray
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The `outputs`, with the embeddings of the test samples and of some other rows."""
        columns = self.samples.columns
        scores, vectors = self.method.outputs(state, features, known_columns(columns, fold.test))
        if not len(others):
            return scores, {"test": vectors}
        known = known_columns(columns, others)
        _, of_others = self.method.outputs(state, self.samples.features[others], known)
        return scores, {"test": vectors, "others": of_others, "other rows": others}

    def _outcome(self, fold: Fold, state: Tree, trial: Trial) -> Outcome:
        features = trial.features(fold) if trial.features else self.samples.features[fold.test]
        if trial.embedded:
            scores, embeddings = self._embedded(fold, state, features, trial.embedded(fold))
        else:
            scores, embeddings = self.outputs(fold, state, features), {}
        wanted = len(features), *self.samples.task.output_shape
        if scores.shape != wanted:
            raise JferError(f"The method gave scores of shape {scores.shape}, not {wanted}.")
        if not np.isfinite(scores).all():
            raise JferError(f"The method gave NaN or infinite scores in fold '{fold.name}'.")
        if not trial.has_details:
            return Outcome(scores, {}, {}, seconds=0)
        details = self.method.details(state, features)
        arrays = {name: np.asarray(value) for name, value in details.items()}
        return Outcome(scores, arrays, self.method.annotate(state, features), 0, embeddings)

    def run(self, folds: Sequence[Fold], trials: Sequence[Trial], stage: str) -> FoldOutcomes:
        """Put each fold to each trial. A fold is fitted only if one of its outcomes is not stored.

        `stage` is the name under which progress is shown.
        """
        cases = [(fold, trial) for fold in folds for trial in trials]
        stored = {(fold, trial): trial.stored(fold) for fold, trial in cases}
        done = {case: outcome for case, outcome in stored.items() if outcome}
        pending = [fold for fold in folds if any((fold, trial) not in done for trial in trials)]
        state, started = None, time.monotonic()
        for fold, state in self.fit(pending):
            for trial in trials:
                if (fold, trial) in done:
                    continue
                outcome = self._outcome(fold, state, trial)
                finished = time.monotonic()
                done[fold, trial] = outcome._replace(seconds=finished - started)
                if trial.path:
                    run_folder.save_outcome(trial.path(fold), done[fold, trial])
                self.workspace.progress(stage, len(done), len(cases))
                started = finished
        return FoldOutcomes([{fold: done[fold, one] for fold in folds} for one in trials], state)
