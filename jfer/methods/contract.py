"""What a method is: a frozen config and three steps, extract, fit and predict."""

import abc
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import jax
import numpy as np
import pydantic
from jaxtyping import Bool, Float, Int

from jfer.config import ExperimentSettings
from jfer.datasets.dataset import Dataset
from jfer.errors import JferError
from jfer.extraction.extractor import Extractor
from jfer.parallel.mapping import map_samples
from jfer.reports.panels import Panel, spread
from jfer.tasks.registry import DEFAULT_TASK, task_named
from jfer.tasks.task import Task
from jfer.training.batches import Job
from jfer.training.splits import subject_parts
from jfer.types import Array, Columns, Details, Progress, Tree, no_progress


@dataclasses.dataclass(frozen=True, eq=False)
class Samples:
    """All rows of an experiment. A fit may read only those that its fold marks."""

    features: Any  # an array, or `Sequences` if the extractor works per frame
    labels: Int[np.ndarray, " N"]  # indices into `classes`
    classes: tuple[str, ...]
    ids: np.ndarray
    groups: np.ndarray  # subjects, or ids where there are none
    columns: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)  # as text
    identities: np.ndarray | None = None  # as in `Dataset`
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
        groups = self.groups[rows]
        return subject_parts(groups if len(set(groups)) > 1 else self.ids[rows], parts, seed)

    def validation(
        self, mask: Bool[np.ndarray, " N"], share: float, seed: int
    ) -> Bool[np.ndarray, " N"]:
        """Whole subjects with about that share, at most half, of the marked rows."""
        rows, held_out = self.rows(mask), np.zeros(len(mask), bool)
        if share:
            parts = self.inner_parts(rows, max(2, round(1 / share)), seed)
            held_out[rows] = parts == parts.max()
        return held_out

    def job(self, fold: Fold, part: str = "", *, validation: float = 0) -> Job:
        """A network's job on a fold's training rows, of which that share chooses the epoch."""
        held_out = self.validation(fold.train, validation, fold.seed)
        return Job.of(fold.seed, self.ids, fold.train, part, held_out)

    def examples(
        self, folds: Sequence["Fold"], kept: int, count: int
    ) -> list[tuple[int, int, int]]:
        """Up to `count` test samples of varied classes, of which each fold kept a `spread`.

        Each is its row, its fold and its place among those that the fold kept.
        """
        by_class: dict[int, dict[int, tuple[int, int, int]]] = {}
        for index, fold in enumerate(folds):
            rows = np.flatnonzero(fold.test)
            for place, row in enumerate(rows[spread(len(rows), kept)]):
                by_class.setdefault(self.labels[row], {})[row] = row, index, place
        each = max(1, count // len(by_class))
        classes = [list(by_class[label].values()) for label in sorted(by_class)]
        places = [  # staggered, so that the classes show different subjects
            np.unique(spread(len(one), each * len(classes))[index :: len(classes)])
            for index, one in enumerate(classes)
        ]
        return [one[i] for one, some in zip(classes, places, strict=True) for i in some][:count]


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
    """A whole experiment's config. Subclasses add their own tables and the three steps."""

    tasks: ClassVar[tuple[str, ...]] = (DEFAULT_TASK.name,)
    """The values of the config key `task` that the method serves."""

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
        """The samples to work on. It may refuse the dataset, or leave rows out with reasons."""
        return dataset

    @abc.abstractmethod
    def extractor(self) -> Extractor: ...

    @abc.abstractmethod
    def fit(self, samples: Samples, folds: Sequence[Fold], workspace: Workspace) -> Iterator[Tree]:
        """Yield each fold's state, a tree of arrays, in order.

        A state must not depend on rows outside the fold's masks, or on the other folds given.
        """

    @abc.abstractmethod
    def predict(self, features: Array, state: Tree) -> Float[jax.Array, " C"]:
        """One sample's score for each class, as a pure function. The largest wins."""

    def score(self, state: Tree, features: Any, known: Columns) -> Float[np.ndarray, "N C"]:
        """`predict` for many samples, given their `known_columns`."""
        return map_samples(self.predict, features, shared=(state,))

    def annotate(self, state: Tree, features: Any) -> Columns:
        """Columns of text to put beside those samples' predictions."""
        return {}

    def evidence(self, state: Tree, features: Array) -> Mapping[str, Array]:
        """Named maps over one sample's aligned face: heat as (h, w), or flow as (h, w, 2)."""
        return {"Optical flow": features[..., :2]} if self.extractor().yields == "flow" else {}

    def details(self, state: Tree, test_features: Any) -> Details:
        """Small arrays to keep of a fold for `panels`. Scalars also go in the table of folds.

        A sweep reads two of those: `features`, how many the classifier sees, and `inner_uf1`, the
        fitted model's score on splits of the training subjects.
        """
        return {}

    def panels(
        self, samples: Samples, folds: Sequence[Fold], details: Sequence[Details]
    ) -> Sequence[Panel]:
        """The method's own figures for the report."""
        return ()
