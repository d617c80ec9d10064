"""The contract between a kind of target and the rest of jfer."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from jfer.types import Array

type Statistics = np.ndarray | sparse.csr_array
"""A row of numbers for each group. Rows add up: a set of groups has the sum of its rows."""


class Metric(NamedTuple):
    """One of a task's scores.

    Attributes:
        key: its name in `metrics.json` and in the tables for programs.
        title: its name for people.
        higher_is_better: false for an error.
        is_pooled: false for a mean over subjects, which only a run's own summary shows.
    """

    key: str
    title: str
    higher_is_better: bool = True
    is_pooled: bool = True


@dataclasses.dataclass(frozen=True)
class Task(abc.ABC):
    """A kind of target, with the `names` that one dataset gives to its classes or columns.

    Three kinds of array pass through a task, each with a row per sample. *Targets* are the truth.
    *Outputs* are what a method returns, a number for each name. *Predictions* are decoded outputs,
    in the form of targets.
    """

    names: tuple[str, ...]

    name: ClassVar[str]
    """The value of the config key `task`."""
    metrics: ClassVar[tuple[Metric, ...]]
    headline: ClassVar[Metric]
    """The metric by which things are chosen and compared."""
    plain: ClassVar[Metric]
    """The metric that means something even on one subject's few samples."""
    loss_title: ClassVar[str]
    validation_title: ClassVar[str]

    # Training.

    @abc.abstractmethod
    def loss(self, outputs: Float[Array, "*rows C"], targets: Array) -> Float[jax.Array, " *rows"]:
        """The default loss of each row, from a network's raw outputs."""

    def validation_score(
        self, outputs: Float[Array, "*rows C"], targets: Array
    ) -> Float[jax.Array, " *rows"]:
        """A value for each row, from a network's raw outputs. A higher mean is better."""
        return -self.loss(outputs, targets)

    def activate(self, outputs: Float[jax.Array, "*rows C"]) -> Float[jax.Array, "*rows C"]:
        """A method's outputs, from a network's raw ones."""
        return outputs

    # Scoring.

    @abc.abstractmethod
    def decode(self, outputs: Float[np.ndarray, "*rows C"]) -> np.ndarray:
        """The predictions that outputs stand for."""

    @abc.abstractmethod
    def statistics(
        self, targets: np.ndarray, predicted: np.ndarray, group_of: Int[np.ndarray, " N"]
    ) -> Statistics:
        """For each group, numbered from 0, the sums from which every metric follows."""

    @abc.abstractmethod
    def scores_from(self, totals: Float[np.ndarray, "*batch S"]) -> dict[str, np.ndarray]:
        """Every metric by its key, from `statistics` summed over groups. NaN if undefined."""

    def totals(self, targets: np.ndarray, predicted: np.ndarray) -> Float[np.ndarray, " S"]:
        """The `statistics` of all rows as one group."""
        return self.statistics(targets, predicted, np.zeros(len(targets), int)).sum(axis=0)

    @classmethod
    def pooled_metrics(cls) -> tuple[Metric, ...]:
        """The metrics that tables show, and by which runs can be compared."""
        return tuple(metric for metric in cls.metrics if metric.is_pooled)

    def scores(self, targets: np.ndarray, predicted: np.ndarray) -> dict[str, np.ndarray]:
        """The pooled metrics by their keys. Leading axes of `predicted` are those of each score."""
        batch_shape = predicted.shape[: predicted.ndim - targets.ndim]
        totals = [self.totals(targets, one) for one in predicted.reshape(-1, *targets.shape)]
        scores = self.scores_from(np.reshape(totals, (*batch_shape, -1)))
        return {metric.key: scores[metric.key] for metric in self.pooled_metrics()}

    def selection_score(self, targets: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """The `headline` of `scores`, negated if it is an error, so that higher is better."""
        score = self.scores(targets, predicted)[self.headline.key]
        return np.asarray(score if self.headline.higher_is_better else -score)

    def name_scores(self, totals: Float[np.ndarray, "*batch S"]) -> dict[str, np.ndarray]:
        """One telling score for each of the `names`, if the task has such."""
        return {}

    def score_table(
        self, pairs: Sequence[tuple[np.ndarray, np.ndarray]], *, by_name: bool = False
    ) -> dict[str, np.ndarray]:
        """Columns for a panel: the pooled metrics by their titles.

        Args:
            pairs: the targets and the predictions of each row of the table.
            by_name: add the `name_scores`, such as each class's recall.
        """
        totals = np.stack([self.totals(targets, predicted) for targets, predicted in pairs])
        scores = self.scores_from(totals)
        columns = {metric.title: scores[metric.key] for metric in self.pooled_metrics()}
        return columns | self.name_scores(totals) if by_name else columns
