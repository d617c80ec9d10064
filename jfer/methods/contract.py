"""What a method is: a frozen config and three steps, extract, fit and predict."""

import abc
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
import pydantic
from jaxtyping import Bool, Float, Int, Shaped

from jfer.config import ExperimentSettings
from jfer.datasets.dataset import Dataset
from jfer.errors import JferError
from jfer.extraction.extractor import Extractor
from jfer.methods.embeddings import as_vectors
from jfer.parallel.mapping import map_samples
from jfer.reports.panels import Panel, spread
from jfer.store.traces import stored
from jfer.tasks.registry import DEFAULT_TASK, task_named
from jfer.tasks.task import Task
from jfer.training.batches import Job
from jfer.training.splits import inner_parts, validation_part
from jfer.types import Array, Columns, Details, Progress, Tree, no_progress

SAMPLE_TASKS: tuple[str, ...] = ("classes", "units", "values")
"""The tasks in which each sample has one answer."""


class Example(NamedTuple):
    """A test sample to show: its row, its fold, and its place among those that the fold kept."""

    row: int
    fold: int
    place: int


class Outputs(NamedTuple):
    """What a fitted method makes of some samples.

    Attributes:
        scores: each sample's outputs, as `Method.score` gives them.
        embeddings: each sample as a vector. Where that is learned, each fold has its own space.
    """

    scores: Float[np.ndarray, "N ..."]
    embeddings: Float[np.ndarray, "N E"]


@dataclasses.dataclass(frozen=True, eq=False)
class Samples:
    """All rows of an experiment. A fit may read only those that its fold marks.

    Attributes:
        features: an array, or `Sequences` if the extractor works per frame.
        labels: the task's targets. For `classes`, they are indices into `classes`. For `units`
            and `values`, they have a column for each of `classes`, with NaN where masked.
        classes: the task's names, one for each of a method's outputs.
        ids: each sample's name.
        groups: subjects, or ids where there are none.
        columns: the dataset's columns, as text.
        identities: as in `Dataset`.
    """

    features: Any
    labels: Shaped[np.ndarray, "N ..."]
    classes: tuple[str, ...]
    ids: np.ndarray
    groups: np.ndarray
    columns: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    identities: np.ndarray | None = None
    task_type: type[Task] = DEFAULT_TASK

    @property
    def task(self) -> Task:
        """The loss, the decoding and the scores that suit `labels`."""
        return self.task_type(self.classes)

    def rows(self, mask: Bool[np.ndarray, " N"]) -> Int[np.ndarray, " n"]:
        """The marked rows in the order of their ids, so that dataset order changes no fit."""
        return np.flatnonzero(mask)[np.argsort(self.ids[mask])]

    def inner_parts(self, rows: np.ndarray, parts: int, seed: int) -> Int[np.ndarray, " n"]:
        """Subject-wise parts of `rows` for tuning; sample-wise if they are all one subject's."""
        return inner_parts(self.groups[rows], self.ids[rows], parts, seed)

    def validation(
        self, mask: Bool[np.ndarray, " N"], share: float, seed: int
    ) -> Bool[np.ndarray, " N"]:
        """Whole subjects with about that share, at most half, of the marked rows."""
        rows, held_out = self.rows(mask), np.zeros(len(mask), bool)
        held_out[rows] = validation_part(self.groups[rows], self.ids[rows], share, seed)
        return held_out

    def job(self, fold: Fold, part: str = "", *, validation: float = 0) -> Job:
        """A network's job on a fold's training rows, of which that share chooses the epoch."""
        held_out = self.validation(fold.train, validation, fold.seed)
        return Job.of(fold.seed, self.ids, fold.train, part, held_out)

    def examples(self, folds: Sequence[Fold], kept: int, count: int) -> list[Example]:
        """Up to `count` test samples of varied targets, of which each fold kept a `spread`."""
        by_target: dict[bytes, dict[int, Example]] = {}
        for index, fold in enumerate(folds):
            rows = np.flatnonzero(fold.test)
            for place, row in enumerate(rows[spread(len(rows), kept)]):
                alike = by_target.setdefault(self.labels[row].tobytes(), {})
                alike[row] = Example(row, index, place)
        kinds = [list(by_target[target].values()) for target in sorted(by_target)]
        of_each_kind = max(1, count // len(kinds))
        chosen = []
        for index, examples in enumerate(kinds):
            # Each kind starts at another place, so that they show different subjects.
            places = spread(len(examples), of_each_kind * len(kinds))[index :: len(kinds)]
            chosen += [examples[place] for place in np.unique(places)]
        return chosen[:count]


@dataclasses.dataclass(frozen=True, eq=False)
class Fold:
    """Masks over the rows of `Samples`."""

    name: str
    train: Bool[np.ndarray, " N"]
    test: Bool[np.ndarray, " N"]
    learn: Bool[np.ndarray, " N"]
    """Where features are learned or selected: `train`, unless `protocol.fit_on` is `"all"`."""
    seed: int = 0
    """For everything random in the fit. With `seeds`, a fold comes once for each."""


@dataclasses.dataclass(frozen=True)
class Workspace:
    """Where a long fit saves and shows its progress, and the saved state that it starts from."""

    checkpoints: Path | None = None
    progress: Progress = no_progress
    start: Tree = None  # of the model that `train.init_from` names


def known_columns(columns: Columns, rows: np.ndarray | slice) -> Columns:
    """What a method may know of samples that it scores: their attributes, if the data has any."""
    return {name: columns[name][rows] for name in ("gender", "age") if name in columns}


class Method(ExperimentSettings, abc.ABC):
    """A whole experiment's config. Subclasses add their own keys and the three steps.

    The steps are `extractor`, which sees one sample and no label; `fit`, which reads training rows
    only; and `predict`, a pure function. The other methods are optional hooks.

    Example:
        >>> import jfer, tempfile
        >>> class NearestMean(jfer.Method):
        ...     def extractor(self):
        ...         return jfer.Descriptor()
        ...     def fit(self, samples, folds, workspace):
        ...         for fold in folds:
        ...             features, labels = samples.features[fold.train], samples.labels[fold.train]
        ...             yield np.stack([features[labels == c].mean(0) for c in (0, 1)])
        ...     def predict(self, features, state):
        ...         return -abs(state - features).sum(1)
        >>> label, subject = np.arange(12) % 2, np.arange(12) // 4
        >>> data = {"features": np.eye(2)[label], "label": label, "subject": subject}
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     jfer.evaluate(NearestMean(method="mine"), data, out=folder).metrics["uf1"]
        1.0
    """

    tasks: ClassVar[tuple[str, ...]] = (DEFAULT_TASK.name,)
    """The values of the config key `task` that the method serves."""
    learns: ClassVar[bool] = True
    """False for a model that was trained elsewhere, on data that jfer cannot know."""

    @pydantic.field_validator("task")
    @classmethod
    def _served_task(cls, name: str) -> str:
        name = task_named(name.strip().casefold()).name
        if name not in cls.tasks:
            raise JferError(
                f"{cls.__name__} does not serve task={name}. Set task={' or '.join(cls.tasks)}, "
                "or take another method."
            )
        return name

    @property
    def task_type(self) -> type[Task]:
        """The task that the config names."""
        return task_named(self._served_task(self.task))  # pydantic does not check a default

    def prepare(self, dataset: Dataset) -> Dataset:
        """Choose the samples to work on, before any is decoded.

        Args:
            dataset: the data, as the config's `data` table gives it.

        Returns:
            That dataset, perhaps with rows left out by `Dataset.without`.

        Raises:
            JferError: the method cannot work on this data.
        """
        return dataset

    def check_size(self, dataset: Dataset) -> None:
        """Refuse data that is too large to fit on, before any of it is decoded.

        Args:
            dataset: what `prepare` gave.

        Raises:
            JferError: a fit would need more memory than the machine has.
        """

    @abc.abstractmethod
    def extractor(self) -> Extractor:
        """The method's first step.

        Returns:
            What turns one sample's aligned faces into its features, which are cached.
        """

    @abc.abstractmethod
    def fit(self, samples: Samples, folds: Sequence[Fold], workspace: Workspace) -> Iterator[Tree]:
        """Yield each fold's state, a tree of arrays, in order.

        A state must not depend on rows outside the fold's masks, or on the other folds given.

        Args:
            samples: the features and targets of all rows.
            folds: masks over those rows, each with its seed.
            workspace: where a long fit may save and show its progress.

        Yields:
            The state of each fold: numeric arrays in dicts, lists, tuples and NamedTuples.
        """

    @abc.abstractmethod
    def predict(self, features: Array, state: Tree) -> Float[jax.Array, " C"]:
        """One sample's outputs, as a pure function. Of classes, the largest wins.

        An action unit is predicted from an output of 0.5, and a value is its output.

        Args:
            features: what the extractor gave for the sample.
            state: what `fit` gave for the fold.

        Returns:
            A number for each of the task's names.
        """

    def score(self, state: Tree, features: Any, known: Columns) -> Float[np.ndarray, "N C"]:
        """Run `predict` on many samples, over all devices.

        Args:
            state: what `fit` gave for the fold.
            features: the samples' features, with a row for each.
            known: their `gender` and `age` columns, where the data has them.

        Returns:
            A row of outputs for each sample.
        """
        return map_samples(stored(self.predict), features, shared=(state,))

    def outputs(self, state: Tree, features: Any, known: Columns) -> Outputs:
        """Give the scores of many samples together with their embeddings.

        By default a sample's embedding is its features, laid flat. A method that learns a
        representation gives that instead, with the same length in every fold.

        Args:
            state: what `fit` gave for the fold.
            features: the samples' features, with a row for each.
            known: as for `score`.

        Returns:
            What `score` gives, and a row of float32 values for each sample.
        """
        return Outputs(self.score(state, features, known), as_vectors(features))

    def annotate(self, state: Tree, features: Any) -> Columns:
        """Add columns to the table of predictions.

        Args:
            state: what `fit` gave for the fold.
            features: the samples' features, with a row for each.

        Returns:
            Columns of text by name, with an entry for each sample.
        """
        return {}

    def evidence(self, state: Tree, features: Array) -> Mapping[str, Array]:
        """Show what a prediction rests on, for `jfer predict --pictures`.

        Args:
            state: what `fit` gave.
            features: one sample's features.

        Returns:
            Maps over the aligned face by title: heat as (h, w), or flow as (h, w, 2).
        """
        return {"Optical flow": features[..., :2]} if self.extractor().yields == "flow" else {}

    def details(self, state: Tree, test_features: Any) -> Details:
        """Small arrays to keep of a fold for `panels`. Scalars also go in the table of folds.

        A sweep reads two of those: `features`, how many the classifier sees, and the fitted
        model's score on splits of the training subjects: `inner_uf1`, `inner_f1` or `inner_ccc`,
        by the task. Without that score, a sweep makes inner fits of its own.

        Args:
            state: what `fit` gave for the fold.
            test_features: the features of the fold's test samples.

        Returns:
            Arrays by name.
        """
        return {}

    def panels(
        self, samples: Samples, folds: Sequence[Fold], details: Sequence[Details]
    ) -> Sequence[Panel]:
        """Describe the method's own figures for the report.

        Args:
            samples: all rows of the run.
            folds: the folds of the first seed.
            details: what `details` gave for each of those folds.

        Returns:
            Figures and tables as data, from `jfer.reports.panels`.
        """
        return ()
