"""`Values`, the task of estimating numbers."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from jaxtyping import Bool, Float

from jfer.config import DataSettings
from jfer.datasets.dataset import Dataset
from jfer.datasets.targets import value_targets
from jfer.errors import JferError
from jfer.tasks.multi_target import MultiTarget, known_mean, ratio
from jfer.tasks.plots import Agreement, Plot
from jfer.tasks.task import Metric
from jfer.types import Array, Columns

_CCC = Metric("ccc", "CCC")
_RMSE = Metric("rmse", "RMSE", higher_is_better=False)
_ICC = Metric("icc", "ICC")
_ROUNDING = 1e-12  # of a variance that is found as a difference of mean squares


class _ValueFacts(pydantic.BaseModel, strict=True):
    """What using a model reads of this task's part of its card."""

    values: list[str] = pydantic.Field(min_length=1)


def _lowest_and_highest(targets: Float[np.ndarray, "N C"]) -> tuple[np.ndarray, np.ndarray]:
    known = ~np.isnan(targets)
    return targets.min(0, where=known, initial=np.inf), targets.max(0, where=known, initial=-np.inf)


class Values(MultiTarget):
    """Targets, outputs and predictions are all numbers on the dataset's own scale.

    Example:
        >>> task, targets = Values(("valence",)), np.array([[-1], [0], [1], [np.nan]])
        >>> scores = task.scores(targets, np.array([[0], [1], [2], [9]]))
        >>> {key: round(float(score), 3) for key, score in scores.items()}
        {'ccc': 0.571, 'rmse': 1.0, 'icc': 1.0}
    """

    name = "values"
    metrics = (_CCC, _RMSE, _ICC)
    headline = _CCC
    plain = _RMSE
    loss_title = "Squared error, standardised"
    names_key = "values"
    names_setting = "values"
    breakdown_key = "per_value"
    trivial_title = "Mean value"
    metrics_explained = (
        "Each score is a mean over the values: Lin's concordance correlation, the root mean "
        "squared error, and ICC(3,1)."
    )
    report_sections = Path(__file__).with_name("sections.html.jinja")
    plotted_title = "Predicted value"
    no_target = "it has none of data.values"
    perfect_output = 0.0
    estimator_kinds = ("regressor",)
    constant_names = ("target_mean", "target_scale")

    # Targets and folds.

    def _settings(self) -> DataSettings:
        return DataSettings(values=self.names)

    @classmethod
    def _read_columns(cls, dataset: Dataset, settings: DataSettings) -> tuple[Self, np.ndarray]:
        values, known = value_targets(dataset, settings.values)
        return cls(settings.values), np.where(known, values, np.nan)

    def _check_dataset(self, dataset: Dataset, targets: Float[np.ndarray, "N C"]) -> None:
        if not self.names:
            raise JferError(
                "task=values needs data.values, the columns to predict, such as "
                "data.values=[valence, arousal]."
            )
        constant = self._named(~self._is_covered(targets))
        if constant:
            raise JferError(
                f"{dataset.name} has fewer than two different values of {constant[0]}. "
                "Fill in that column, or take it out of data.values."
            )

    def training_problem(self, targets: np.ndarray) -> str:
        absent = self._named(np.isnan(targets).all(axis=0))
        if not absent:
            return ""
        return f"no value of {absent[0]} is left to train on. Add some, or change data.values."

    def caption(self, target: np.ndarray) -> str:
        return ", ".join("–" if np.isnan(value) else f"{value:.3g}" for value in target)

    # Training.

    def loss(self, outputs: Float[Array, "*rows C"], targets: Array) -> Float[jax.Array, " *rows"]:
        known = ~jnp.isnan(targets)
        errors = jnp.asarray(outputs, jnp.float32) - jnp.where(known, targets, 0)
        return jnp.square(jnp.where(known, errors, 0)).mean(-1)

    def network_constants(self, targets: np.ndarray, *, balance: bool) -> dict[str, np.ndarray]:
        # A network learns standardised values, so that one learning rate suits any scale.
        mean, scale = self.mean_and_scale(targets)
        return {"target_mean": mean.astype(np.float32), "target_scale": scale.astype(np.float32)}

    def loss_arguments(
        self,
        outputs: Float[jax.Array, "*rows C"],
        targets: jax.Array,
        constants: Mapping[str, Array],
    ) -> tuple[jax.Array, jax.Array, Array]:
        mean, scale = (
            jnp.broadcast_to(constants[key], outputs.shape) for key in self.constant_names
        )
        return super().loss_arguments(outputs, (targets - mean) / scale, constants)

    def network_estimates(
        self, outputs: Float[jax.Array, "*rows C"], constants: Mapping[str, Array]
    ) -> Float[jax.Array, "*rows C"]:
        mean, scale = (
            jnp.broadcast_to(constants[key], outputs.shape) for key in self.constant_names
        )
        return outputs * scale + mean

    # Scoring.

    def decode(self, outputs: Float[np.ndarray, "*rows C"]) -> np.ndarray:
        return np.asarray(outputs)

    def _terms(self, targets: np.ndarray, predicted: np.ndarray) -> Sequence[np.ndarray]:
        # No score changes when both move alike, and near zero their squares keep their digits.
        centre = known_mean(targets)
        true, given = targets - centre, predicted - centre
        return (
            np.ones(true.shape),
            true,
            given,
            true**2,
            given**2,
            true * given,
            (true - given) ** 2,
        )

    def _column_scores(self, totals: Float[np.ndarray, "*batch S"]) -> dict[str, np.ndarray]:
        count, *sums = self._sums(totals)
        true, given, true_square, given_square, product, error = (ratio(one, count) for one in sums)
        true_variance = true_square - true**2
        varies = true_variance > _ROUNDING * true_square
        variances = np.where(varies, true_variance + given_square - given**2, np.nan)
        covariance = product - true * given
        return {
            _CCC.key: ratio(2 * covariance, variances + (true - given) ** 2),
            _RMSE.key: np.sqrt(np.maximum(error, 0)),
            _ICC.key: ratio(2 * covariance, variances),  # what its mean squares come to for two
        }

    def scores_from(self, totals: Float[np.ndarray, "*batch S"]) -> dict[str, np.ndarray]:
        return {key: known_mean(one, axis=-1) for key, one in self._column_scores(totals).items()}

    def trivial_answer(self, targets: np.ndarray) -> np.ndarray:
        return np.broadcast_to(known_mean(targets), targets.shape)

    def error_sizes(
        self, outputs: Float[np.ndarray, "N C"], targets: np.ndarray
    ) -> Float[np.ndarray, " N"]:
        """The largest of a sample's errors, each in standard deviations of its value."""
        _, scale = self.mean_and_scale(targets)
        return np.nan_to_num(abs(outputs - targets) / scale).max(axis=1)

    @classmethod
    def plots(cls, metrics: Mapping[str, Any], predictions: Columns) -> Sequence[Plot]:
        pairs = {}
        for name in metrics[cls.names_key]:
            cells = np.column_stack([predictions[f"true_{name}"], predictions[f"predicted_{name}"]])
            of_first_seed: np.ndarray = cells[: metrics["samples"]]
            is_known = of_first_seed[:, 0] != ""
            pairs[name] = of_first_seed[is_known].astype(float)
        caption = "Right answers lie on the diagonal."
        return [Agreement("Predicted against true values", caption, pairs)]

    def _is_covered(self, targets: Float[np.ndarray, "N C"]) -> Bool[np.ndarray, " C"]:
        lowest, highest = _lowest_and_highest(targets)
        return lowest < highest

    def _no_answer(self, targets: Float[np.ndarray, "N C"]) -> Float[np.ndarray, " C"]:
        return known_mean(targets)

    # Tables of predictions.

    def output_columns(self, outputs: Float[np.ndarray, "N C"]) -> Columns:
        return {}  # they are the predictions

    # Saved models.

    def plotted_columns(self) -> dict[str, str]:
        headers = self.prediction_columns(np.zeros((0, len(self.names))))
        return dict(zip(headers, self.names, strict=True))

    def card_facts(self, targets: np.ndarray) -> dict[str, Any]:
        lowest, highest = _lowest_and_highest(targets)
        return super().card_facts(targets) | {
            "known": (~np.isnan(targets)).sum(0).tolist(),
            "lowest": lowest.tolist(),
            "highest": highest.tolist(),
        }

    @classmethod
    def from_card(cls, card: Mapping[str, Any]) -> Self:
        return cls(tuple(_ValueFacts.model_validate(card).values))

    def card_table(self, card: Mapping[str, Any]) -> dict[str, Sequence[Any]]:
        pairs = zip(card["lowest"], card["highest"], strict=True)
        ranges = [f"{lowest:.4g} to {highest:.4g}" for lowest, highest in pairs]
        return {"Value": self.names, "Training samples": card["known"], "Their range": ranges}
