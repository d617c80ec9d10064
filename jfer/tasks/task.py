"""The contract between a kind of target and the rest of jfer."""

import abc
import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike
lazy from scipy import sparse

from jfer.config import DataSettings
from jfer.datasets.dataset import Dataset, Unusable
from jfer.tasks.plots import Plot
from jfer.tasks.prediction_tables import PredictionTable
from jfer.types import Array, Columns
lazy from jfer.datasets.loading import DataLike, load_dataset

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

    @property
    def word(self) -> str:
        """The title inside a sentence."""
        return self.title if self.title.isupper() else self.title[0].lower() + self.title[1:]

    def merit(self, scores: np.ndarray) -> np.ndarray:
        """The scores, negated if they are errors, so that higher is better."""
        return scores if self.higher_is_better else -scores

    def best(self, scores: Sequence[float | None]) -> int:
        """The index of the first of the best scores. An undefined one is the worst."""
        return int(np.nan_to_num(self.merit(np.array(scores, float)), nan=-np.inf).argmax())


@dataclasses.dataclass(frozen=True)
class Task(abc.ABC):
    """A kind of target, with the `names` that one dataset gives to its classes or columns.

    Three kinds of array pass through a task, each with a row per sample. *Targets* are the truth.
    *Outputs* are what a method returns, a number for each name. *Predictions* are decoded outputs,
    in the form of targets.

    Targets carry their own mask, such as NaN for a unit that was never coded, so it follows any
    choice of rows. `loss` and `statistics` skip what is masked.

    A new task defines the abstract methods, and the class variables that have no value here.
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
    validation_title: ClassVar[str] = "Negative loss"
    names_key: ClassVar[str]
    """What the `names` are, in the plural. It is their key in `metrics.json` and in a card."""
    names_setting: ClassVar[str] = ""
    """The key of the config's `data` table that lists the `names`, if one does."""
    is_multi_target: ClassVar[bool] = False
    """Whether targets have a number for each name, so that a head regresses on each column."""
    has_thresholds: ClassVar[bool] = False
    """Whether a method's estimates become its outputs through `thresholded`."""
    constant_names: ClassVar[tuple[str, ...]] = ("ones",)
    """The keys of `network_constants`. A saved network shows its number of outputs by the first."""
    estimator_kinds: ClassVar[tuple[str, ...]] = ("classifier", "regressor")
    """The kinds of scikit-learn estimator that can learn the targets."""
    trivial_key: ClassVar[str] = "trivial"
    """The key of the `trivial_answer`'s scores in `metrics.json`."""
    trivial_title: ClassVar[str] = "Trivial answer"
    metrics_explained: ClassVar[str] = ""
    """A sentence for the report."""
    report_sections: ClassVar[Path | None] = None
    """A Jinja template for the report. It is given a run's `metrics` and `predictions`."""
    required_columns: ClassVar[tuple[str, ...]] = ()
    """The columns by which the header of a table of predictions is found."""
    is_calibrated: ClassVar[bool] = False
    """Whether a final model's outputs are worth calibrating on held-out subjects."""
    why_no_model: ClassVar[str] = ""
    """Why `jfer train` refuses the task, if it does."""
    plotted_title: ClassVar[str] = "Score"
    plotted_range: ClassVar[tuple[float, float] | None] = None

    @property
    def output_shape(self) -> tuple[int, ...]:
        """That of a method's outputs for one sample."""
        return (len(self.names),)

    # Targets and folds.

    @classmethod
    def load(cls, data: DataLike, settings: DataSettings) -> Dataset:
        """The samples that have targets, from whatever `--data` names."""
        return cls.with_targets(load_dataset(data, settings), settings)

    @classmethod
    @abc.abstractmethod
    def read(cls, dataset: Dataset, settings: DataSettings) -> tuple[Self, np.ndarray]:
        """A dataset's task and targets. It raises `JferError` if they cannot be learned."""

    @classmethod
    def with_targets(cls, dataset: Dataset, settings: DataSettings) -> Dataset:
        """The dataset less the samples whose targets are all masked."""
        return dataset

    @classmethod
    @abc.abstractmethod
    def from_arrays(
        cls, targets: ArrayLike, predictions: Sequence[ArrayLike]
    ) -> tuple[Self, np.ndarray, list[np.ndarray]]:
        """The task of a user's arrays, the targets, and each set of predictions by seed."""

    def training_problem(self, targets: np.ndarray) -> str:
        """Why a fold cannot be fitted on these targets, and the remedy. Empty if it can."""
        return ""

    def is_learnable(self, targets: np.ndarray, training: np.ndarray) -> Bool[np.ndarray, " N"]:
        """Which targets a model could get right, after seeing only those of `training`."""
        return np.ones(len(targets), bool)

    def split_notes(self, training: np.ndarray, test: np.ndarray) -> list[str]:
        """What a reader should know about the targets on the two sides of a fixed split."""
        return []

    def unlearnable_names(self, training: np.ndarray, test: np.ndarray) -> list[str]:
        """The names that a fold is scored on and cannot learn, of which a note should tell."""
        return []

    def caption(self, target: np.ndarray) -> str:
        """One sample's target or prediction in a few characters."""
        return str(target)

    def most_unlike(self, candidates: np.ndarray, targets: np.ndarray) -> int:
        """The index of the candidate that differs from most targets, which the audit gives them."""
        return 0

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

    def mean_and_scale(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What standardises each column of the targets. Masked entries play no part."""
        masked = np.ma.masked_invalid(targets)
        scale = np.ma.filled(masked.std(axis=0), 0)
        return np.ma.filled(masked.mean(axis=0), 0), np.where(scale > 0, scale, 1)

    def network_constants(self, targets: np.ndarray, *, balance: bool) -> dict[str, np.ndarray]:
        """What a network keeps of its training targets: arrays with a float32 for each name.

        Their keys are `constant_names`. `balance` asks that rare names count as much as others.
        """
        return dict.fromkeys(self.constant_names, np.ones(len(self.names), np.float32))

    def loss_arguments(
        self,
        outputs: Float[jax.Array, "*rows C"],
        targets: jax.Array,
        constants: Mapping[str, Array],
    ) -> tuple[jax.Array, jax.Array, Array]:
        """The outputs and the targets as any loss should get them, and each row's weight."""
        return outputs, targets, jnp.ones(outputs.shape[:-1])

    def network_estimates(
        self, outputs: Float[jax.Array, "*rows C"], constants: Mapping[str, Array]
    ) -> Float[jax.Array, "*rows C"]:
        """`activate` for a network that was trained through `loss_arguments`."""
        return self.activate(outputs)

    # Thresholds. They are None unless the task `has_thresholds`.

    def choose_thresholds(self, estimates: np.ndarray, targets: np.ndarray) -> np.ndarray | None:
        """The best thresholds for training rows' held-out estimates, which may be NaN."""
        return self.fixed_thresholds(targets)

    def fixed_thresholds(self, targets: np.ndarray, *, balance: bool = False) -> np.ndarray | None:
        """The thresholds of a fit on these targets that holds nothing out."""
        return None

    @staticmethod
    def thresholded[A: Array](estimates: A, thresholds: Any) -> A:
        """The outputs that `decode` turns into the decisions at those thresholds."""
        return estimates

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
    def numbered(cls, count: int) -> Self:
        """The task of so many outputs, for code in which their names play no part."""
        return cls(tuple(map(str, range(count))))

    @classmethod
    def pooled_metrics(cls) -> tuple[Metric, ...]:
        """The metrics that tables show, and by which runs can be compared."""
        return tuple(metric for metric in cls.metrics if metric.is_pooled)

    @classmethod
    def study_metrics(cls) -> tuple[Metric, ...]:
        """The pooled metrics for a sweep or a test of robustness: `plain`, `headline`, the rest."""
        return tuple(dict.fromkeys([cls.plain, cls.headline, *cls.pooled_metrics()]))

    @classmethod
    def plotted_metrics(cls) -> tuple[Metric, ...]:
        """`plain` and `headline`, or only the latter if they cannot share an axis."""
        are_alike = cls.plain.higher_is_better == cls.headline.higher_is_better
        return tuple(dict.fromkeys([cls.plain, cls.headline] if are_alike else [cls.headline]))

    @classmethod
    def inner_key(cls) -> str:
        """The key under which a method's `details` may give the `headline` on inner splits."""
        return f"inner_{cls.headline.key}"

    def scores(self, targets: np.ndarray, predicted: np.ndarray) -> dict[str, np.ndarray]:
        """The pooled metrics by their keys. Leading axes of `predicted` are those of each score."""
        batch_shape = predicted.shape[: predicted.ndim - targets.ndim]
        totals = [self.totals(targets, one) for one in predicted.reshape(-1, *targets.shape)]
        scores = self.scores_from(np.reshape(totals, (*batch_shape, -1)))
        return {metric.key: scores[metric.key] for metric in self.pooled_metrics()}

    def selection_score(self, targets: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """The `headline` of `scores`, negated if it is an error, so that higher is better."""
        return np.asarray(self.headline.merit(self.scores(targets, predicted)[self.headline.key]))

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

    @abc.abstractmethod
    def trivial_answer(self, targets: np.ndarray) -> np.ndarray:
        """Predictions that ignore the samples, whose scores stand beside a method's."""

    def breakdown(
        self,
        by_seed: Float[np.ndarray, "seeds S"],
        resampled: Float[np.ndarray, "draws seeds S"],
        trivial: Float[np.ndarray, " S"],
    ) -> dict[str, Any]:
        """The task's own entries in `metrics.json`.

        They follow from each seed's totals, their bootstrap, and the `trivial_answer`'s totals.
        """
        return {}

    def covered_names(self, targets: np.ndarray) -> list[str]:
        """The names of which these targets have at least one sample."""
        return list(self.names)

    @abc.abstractmethod
    def with_errors(
        self, targets: np.ndarray, predicted: np.ndarray, unscored: Sequence[Unusable]
    ) -> tuple[Self, np.ndarray, np.ndarray]:
        """The task, targets and each seed's predictions, with unscored samples added as errors."""

    # Reports.

    def error_sizes(
        self, outputs: Float[np.ndarray, "N C"], targets: np.ndarray
    ) -> Float[np.ndarray, " N"]:
        """Above zero for each mistake, and the larger the surer or the worse it is."""
        return np.zeros(len(targets))

    @classmethod
    def plots(cls, metrics: Mapping[str, Any], predictions: Columns) -> Sequence[Plot]:
        """The charts of `report_sections` as data, from `metrics.json` and `predictions.csv`."""
        return ()

    # Tables of predictions.

    @abc.abstractmethod
    def target_columns(self, targets: np.ndarray) -> Columns:
        """Targets as columns of `predictions.csv`."""

    @abc.abstractmethod
    def prediction_columns(self, predicted: np.ndarray) -> Columns:
        """Predictions as columns of `predictions.csv`."""

    def output_columns(self, outputs: Float[np.ndarray, "N C"]) -> Columns:
        """A method's outputs as columns of `predictions.csv`."""
        return {f"score_{name}": outputs[:, index] for index, name in enumerate(self.names)}

    @classmethod
    def answer_header(cls, header: str) -> str:
        """The one of `required_columns` that a table's header stands for, or blank."""
        return header if header in cls.required_columns else ""

    @classmethod
    def is_own_table(cls, headers: Collection[str]) -> bool:
        """Whether a table with these headers is of this task, where no run says which it is."""
        return False

    @classmethod
    def on_same_samples(cls, tables: Sequence[PredictionTable]) -> Sequence[PredictionTable]:
        """The tables, with any samples that another tool's may leave out filled in."""
        return tables

    @classmethod
    def tidy_table(cls, columns: Columns, locate: Callable[[int], str], *, is_run: bool) -> Columns:
        """A file's text columns, checked and with one row for each sample and seed.

        `locate` names a row's place for a message. `is_run` is false for another tool's table.
        """
        return columns

    @classmethod
    @abc.abstractmethod
    def from_tables(
        cls, tables: Sequence[PredictionTable]
    ) -> tuple[Self, np.ndarray, list[np.ndarray]]:
        """The task of tables of the same samples, the targets, and each's predictions by seed."""

    # Saved models.

    def calibrate(
        self, outputs: Float[np.ndarray, "N C"], targets: np.ndarray | None
    ) -> dict[str, Any]:
        """A card's `calibration`. Without held-out targets, the outputs only show their form."""
        return {}

    def calibrated(
        self, outputs: Float[Array, "*rows C"], card: Mapping[str, Any]
    ) -> Float[Array, "*rows C"]:
        """The outputs under a card's `calibration`, as a pure function."""
        return outputs

    def answer_columns(self, outputs: Float[np.ndarray, "N C"], card: Mapping[str, Any]) -> Columns:
        """What `jfer predict` says of some samples."""
        return self.prediction_columns(self.decode(outputs))

    @abc.abstractmethod
    def plotted_columns(self) -> dict[str, str]:
        """Those of the `answer_columns` that pictures and timelines draw, with their captions."""

    def card_facts(self, targets: np.ndarray) -> dict[str, Any]:
        """What a model's card says of its training targets."""
        return {self.names_key: list(self.names), "samples": len(targets)}

    @classmethod
    def from_card(cls, card: Mapping[str, Any]) -> Self:
        """The task of a saved model. A damaged card gives a `KeyError` or a `ValueError`."""
        return cls(tuple(card[cls.names_key]))

    def training_samples(self, card: Mapping[str, Any]) -> int:
        """How many samples a model was trained on."""
        return card["samples"]

    def card_table(self, card: Mapping[str, Any]) -> dict[str, Sequence[Any]]:
        """The columns of the table in a model's README."""
        return {self.names_key.capitalize(): self.names}

    def card_lines(self, card: Mapping[str, Any]) -> list[str]:
        """The task's own sentences in a model's README."""
        return []

    def cautions(self, card: Mapping[str, Any]) -> list[str]:
        """What to bear in mind when reading a model's answers."""
        return []
