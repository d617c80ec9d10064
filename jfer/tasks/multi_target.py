"""What `units` and `values` share: a sample has a number for each name, and any may be masked."""

import abc
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from jfer.config import DataSettings
from jfer.datasets.dataset import Dataset, Unusable
from jfer.datasets.tables.cells import header_key, is_missing, number
from jfer.errors import JferError
from jfer.tasks.bootstrap import defined, interval
from jfer.tasks.prediction_tables import PredictionTable
from jfer.tasks.task import Task
from jfer.types import Array, Columns

_TRUE, _PREDICTED = "true_", "predicted_"
_ROUNDING = 1e-4  # another tool may have written the true values with fewer digits


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """`part / whole`, and NaN where the whole is not above zero."""
    divisor = np.where(whole > 0, whole, np.nan)
    return part / divisor


def known_mean(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """The mean of the values that are not NaN; NaN, with no warning, if there are none."""
    return ratio(np.nansum(values, axis), np.sum(~np.isnan(values), axis))


def _numbers(table: PredictionTable, header: str) -> Float[np.ndarray, "seeds N"]:
    """A column's numbers, with NaN for a blank. `true` and `false` are 1 and 0."""
    cells, of_row = np.unique(table.columns[header], return_inverse=True)
    parsed = np.full(len(cells), np.nan)
    for index, cell in enumerate(cells.tolist()):
        try:
            if not is_missing(cell, header):
                parsed[index] = number({"true": "1", "false": "0"}.get(cell.casefold(), cell))
        except ValueError:
            sample = table.ids[np.argmax((of_row == index).any(axis=0))]
            raise JferError(
                f"{table.name}: {header} of '{sample}' is '{cell[:40]}', which is not a number."
            ) from None
    return parsed[of_row]


def _names_in(table: PredictionTable) -> list[str]:
    return [header.removeprefix(_TRUE) for header in table.columns if header.startswith(_TRUE)]


def _agreed_targets(tables: Sequence[PredictionTable], name: str) -> Float[np.ndarray, " N"]:
    """One name's true values, on which all tables that give them must agree."""
    first, *others = (table for table in tables if _TRUE + name in table.columns)
    ours = _numbers(first, _TRUE + name)[0]
    for other in others:
        theirs = _numbers(other, _TRUE + name)[0]
        differs = ~np.isclose(ours, theirs, rtol=_ROUNDING, atol=_ROUNDING, equal_nan=True)
        if differs.any():
            row = differs.argmax()
            raise JferError(
                f"The {_TRUE}{name} of '{first.ids[row]}' is {ours[row]:g} in {first.name} and "
                f"{theirs[row]:g} in {other.name}. Only runs on the same samples can be compared."
            )
    return ours


def _as_dataset(unscored: Sequence[Unusable], names: Sequence[str]) -> Dataset:
    """Samples without inputs. The names' columns are blank where the samples do not have them."""
    headers = {*map(header_key, names), *(header for one in unscored for header in one.cells)}
    columns = {key: np.array([one.cells.get(key, "") for one in unscored]) for key in headers}
    columns["id"] = np.array([one.id for one in unscored])
    return Dataset("the samples left out", "files", columns["id"], columns)


class MultiTarget(Task):
    """Targets and predictions are floats with a column for each name. NaN masks a target.

    A group's statistics are some sums for each name, and a metric is a mean over the names.
    """

    is_multi_target = True
    required_columns = (f"{_PREDICTED}NAME",)
    breakdown_key: ClassVar[str]
    """The key of each name's own scores in `metrics.json`."""
    no_target: ClassVar[str]
    """Why a sample whose targets are all masked is left out."""
    perfect_output: ClassVar[float]
    """A network's raw output whose loss is nil for a target of zero."""

    # Targets and folds.

    @classmethod
    @abc.abstractmethod
    def _read_columns(cls, dataset: Dataset, settings: DataSettings) -> tuple[Self, np.ndarray]:
        """The task that the settings name, and the dataset's targets, unchecked."""

    @abc.abstractmethod
    def _check_dataset(self, dataset: Dataset, targets: Float[np.ndarray, "N C"]) -> None:
        """Raise `JferError` if nothing can be learned from a dataset's targets."""

    def _check_range(self, values: np.ndarray, what: str) -> None:
        """Raise `JferError` for numbers that cannot be targets or predictions."""

    @classmethod
    def read(cls, dataset: Dataset, settings: DataSettings) -> tuple[Self, np.ndarray]:
        task, targets = cls._read_columns(dataset, settings)
        task._check_dataset(dataset, targets)
        return task, targets

    @classmethod
    def with_targets(cls, dataset: Dataset, settings: DataSettings) -> Dataset:
        _, targets = cls.read(dataset, settings)
        blank = np.flatnonzero(np.isnan(targets).all(axis=1)).tolist()
        return dataset.without(dict.fromkeys(blank, cls.no_target), by_choice=True)

    @classmethod
    def from_arrays(
        cls, targets: ArrayLike, predictions: Sequence[ArrayLike]
    ) -> tuple[Self, np.ndarray, list[np.ndarray]]:
        try:
            true, *predicted = (np.asarray(one, float) for one in (targets, *predictions))
        except TypeError, ValueError:
            raise JferError(f"For task={cls.name}, give arrays of numbers.") from None
        if true.ndim not in (1, 2) or not true.size:
            raise JferError(f"Give targets of shape (samples, {cls.names_key}), not {true.shape}.")
        for one in predicted:
            if true.shape not in (one.shape, one.shape[1:]):
                raise JferError(
                    f"The targets have shape {true.shape}, and the predictions {one.shape}. "
                    "Give one for each target."
                )
        true = true.reshape(len(true), -1)
        task = cls.numbered(true.shape[1])
        by_seed = [task._checked(true, one.reshape(-1, *true.shape), "") for one in predicted]
        return task, true, by_seed

    def _checked(
        self, targets: np.ndarray, by_seed: np.ndarray, source: str
    ) -> Float[np.ndarray, "seeds N C"]:
        """The predictions, which may be missing only where a target is masked."""
        known, place = ~np.isnan(targets), f" in {source}" if source else ""
        if not np.isfinite(by_seed[:, known]).all() or np.isinf(targets).any():
            raise JferError(
                f"A prediction{place} is missing, or a number is infinite. Only a target may be "
                "missing, which masks it."
            )
        self._check_range(targets[known], "targets")
        self._check_range(by_seed[:, known], f"predictions{place}")
        return by_seed

    def most_unlike(self, candidates: np.ndarray, targets: np.ndarray) -> int:
        distances = np.nan_to_num(abs(candidates - known_mean(targets)))
        return int(distances.sum(axis=1).argmax())

    # Training.

    def loss_arguments(
        self,
        outputs: Float[jax.Array, "*rows C"],
        targets: jax.Array,
        constants: Mapping[str, Array],
    ) -> tuple[jax.Array, jax.Array, Array]:
        # A masked entry gets a perfect answer, so that any loss skips it and none meets a NaN.
        known = ~jnp.isnan(targets)
        outputs = jnp.where(known, outputs, self.perfect_output)
        return outputs, jnp.where(known, targets, 0), jnp.ones(outputs.shape[:-1])

    # Scoring.

    @abc.abstractmethod
    def _terms(self, targets: np.ndarray, predicted: np.ndarray) -> Sequence[np.ndarray]:
        """The terms, each of shape (N, C), whose sums give the scores. The first is all ones."""

    @abc.abstractmethod
    def _column_scores(self, totals: Float[np.ndarray, "*batch S"]) -> dict[str, np.ndarray]:
        """Scores with a last axis for the names, among them the `headline`. NaN if undefined."""

    def _sums(self, totals: Float[np.ndarray, "*batch S"]) -> Float[np.ndarray, "terms *batch C"]:
        terms = totals.shape[-1] // len(self.names)
        return np.moveaxis(totals.reshape(*totals.shape[:-1], terms, len(self.names)), -2, 0)

    def _counts(self, totals: Float[np.ndarray, " S"]) -> dict[str, np.ndarray]:
        """What `metrics.json` says of each name beside its scores."""
        return {"samples": self._sums(totals)[0]}

    def _known_terms(self, targets: np.ndarray, predicted: np.ndarray) -> list[np.ndarray]:
        known = ~np.isnan(targets)
        return [np.where(known, term, 0.0) for term in self._terms(targets, predicted)]

    def statistics(
        self, targets: np.ndarray, predicted: np.ndarray, group_of: Int[np.ndarray, " N"]
    ) -> Float[np.ndarray, "groups S"]:
        terms = self._known_terms(targets, predicted)
        return np.column_stack([np.bincount(group_of, one) for term in terms for one in term.T])

    def totals(self, targets: np.ndarray, predicted: np.ndarray) -> Float[np.ndarray, " S"]:
        return np.concatenate([term.sum(axis=0) for term in self._known_terms(targets, predicted)])

    def name_scores(self, totals: Float[np.ndarray, "*batch S"]) -> dict[str, np.ndarray]:
        scores = self._column_scores(totals)[self.headline.key]
        return {name: scores[..., index] for index, name in enumerate(self.names)}

    def breakdown(
        self,
        by_seed: Float[np.ndarray, "seeds S"],
        resampled: Float[np.ndarray, "draws seeds S"],
        trivial: Float[np.ndarray, " S"],
    ) -> dict[str, Any]:
        def mean_over_seeds(totals: np.ndarray) -> dict[str, np.ndarray]:
            return {key: known_mean(one, -2) for key, one in self._column_scores(totals).items()}

        scores, spread = mean_over_seeds(by_seed), mean_over_seeds(resampled)
        counts, trivial_scores = self._counts(by_seed.mean(axis=0)), self._column_scores(trivial)
        by_name = {
            name: {
                **{key: round(values[index]) for key, values in counts.items()},
                **{key: defined(values[index]) for key, values in scores.items()},
                "intervals": {key: interval(values[:, index]) for key, values in spread.items()},
                self.trivial_key: {key: defined(one[index]) for key, one in trivial_scores.items()},
            }
            for index, name in enumerate(self.names)
        }
        return {self.breakdown_key: by_name}

    @abc.abstractmethod
    def _is_covered(self, targets: Float[np.ndarray, "N C"]) -> Bool[np.ndarray, " C"]:
        """For which names these targets give a score."""

    def _named(self, mask: Bool[np.ndarray, " C"]) -> list[str]:
        return [self.names[index] for index in np.flatnonzero(mask)]

    def covered_names(self, targets: np.ndarray) -> list[str]:
        return self._named(self._is_covered(targets))

    @abc.abstractmethod
    def _no_answer(self, targets: Float[np.ndarray, "N C"]) -> Float[np.ndarray, " C"]:
        """The prediction with which an unscored sample counts."""

    @abc.abstractmethod
    def _settings(self) -> DataSettings:
        """The settings that name this task's targets."""

    def with_errors(
        self, targets: np.ndarray, predicted: np.ndarray, unscored: Sequence[Unusable]
    ) -> tuple[Self, np.ndarray, np.ndarray]:
        _, lost = self._read_columns(_as_dataset(unscored, self.names), self._settings())
        all_targets = np.concatenate([targets, lost])
        errors = np.broadcast_to(self._no_answer(all_targets), (len(predicted), *lost.shape))
        return self, all_targets, np.concatenate([predicted, errors], axis=1)

    # Tables of predictions.

    def _by_name(self, prefix: str, values: np.ndarray) -> dict[str, np.ndarray]:
        return {prefix + name: values[:, index] for index, name in enumerate(self.names)}

    def target_columns(self, targets: np.ndarray) -> Columns:
        return self._by_name(_TRUE, targets)

    def prediction_columns(self, predicted: np.ndarray) -> Columns:
        return self._by_name(_PREDICTED, predicted)

    @classmethod
    def answer_header(cls, header: str) -> str:
        return cls.required_columns[0] if re.match(r"(predicted|score)_.", header) else ""

    def _predictions_in(self, table: PredictionTable, name: str) -> Float[np.ndarray, "seeds N"]:
        """A table's predictions for one name; failing those, its decoded outputs."""
        key = header_key(name)
        if _PREDICTED + key in table.columns:
            return _numbers(table, _PREDICTED + key)
        if f"score_{key}" not in table.columns:
            raise JferError(
                f"{table.name} has no column {_PREDICTED}{name}. Only runs on the same "
                f"{self.names_key} can be compared."
            )
        outputs = _numbers(table, f"score_{key}")
        return np.where(np.isnan(outputs), np.nan, self.decode(outputs))

    @classmethod
    def from_tables(
        cls, tables: Sequence[PredictionTable]
    ) -> tuple[Self, np.ndarray, list[np.ndarray]]:
        names = tuple(dict.fromkeys(name for table in tables for name in _names_in(table)))
        if not names:
            raise JferError(f"No table has columns such as {_TRUE}NAME. Give a run as well.")
        task = cls(names)
        by_seed = [
            np.stack([task._predictions_in(table, name) for name in names], axis=-1)
            for table in tables
        ]
        targets = np.column_stack([_agreed_targets(tables, name) for name in names])
        pairs = zip(by_seed, tables, strict=True)
        return task, targets, [task._checked(targets, one, table.name) for one, table in pairs]
