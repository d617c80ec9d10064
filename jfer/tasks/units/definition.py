"""`Units`, the task of finding action units."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from jaxtyping import Bool, Float
lazy import optax

from jfer.config import DataSettings
from jfer.datasets.dataset import Dataset
from jfer.datasets.targets import known_units, unit_targets
from jfer.errors import JferError
from jfer.tasks.multi_target import MultiTarget, known_mean, ratio
from jfer.tasks.plots import Plot, Scores
from jfer.tasks.task import Metric
from jfer.tasks.units.thresholds import EVEN, NEVER, best_threshold, shifted
from jfer.types import Array, Columns

F1 = Metric("f1", "F1")
_OVERALL_F1 = Metric("overall_f1", "Overall F1")
_PREFIX = "AU"
_FACIAL_ACTIONS = frozenset(range(1, 47)) - {3, 40}  # of FACS; higher codes are of head and eyes


class _UnitFacts(pydantic.BaseModel, strict=True):
    """What using a model reads of this task's part of its card."""

    units: list[str] = pydantic.Field(min_length=1)
    present: list[int]


class Units(MultiTarget):
    """Targets and predictions are 1 for a unit that is present, and 0 for one that is absent.

    Outputs run from 0 to 1, and a unit is predicted from one half. A method that chooses its
    thresholds moves them to one half with `thresholded`.

    Example:
        >>> task = Units(("AU4", "AU12"))
        >>> targets = np.array([[1, 0], [1, np.nan], [0, 1]])
        >>> predicted = task.decode(np.array([[0.9, 0.1], [0.2, 0.8], [0.1, 0.6]]))
        >>> round(float(task.scores(targets, predicted)["f1"]), 3)
        0.833
    """

    name = "units"
    metrics = (F1, _OVERALL_F1)
    headline = F1
    plain = _OVERALL_F1
    loss_title = "Binary cross-entropy"
    names_key = "units"
    names_setting = "units"
    breakdown_key = "per_unit"
    trivial_title = "Always present"
    metrics_explained = (
        "F1 is the mean of the units' binary F1. Overall F1 counts all units' decisions together."
    )
    report_sections = Path(__file__).with_name("sections.html.jinja")
    plotted_title = "Score (present from 0.5)"
    plotted_range = (0, 1)
    has_thresholds = True
    constant_names = ("offset",)
    no_target = "none of data.units is coded for it"
    perfect_output = -30.0

    # Targets and folds.

    @property
    def numbers(self) -> list[str]:
        """The units' numbers, as an `aus` cell writes them."""
        return [name.removeprefix(_PREFIX) for name in self.names]

    def _settings(self) -> DataSettings:
        return DataSettings.model_validate({"units": self.numbers})

    @classmethod
    def _read_columns(cls, dataset: Dataset, settings: DataSettings) -> tuple[Self, np.ndarray]:
        present, known = unit_targets(dataset, settings.units)
        task = cls(tuple(f"{_PREFIX}{unit}" for unit in settings.units))
        return task, np.where(known, present, np.nan)

    def _check_dataset(self, dataset: Dataset, targets: Float[np.ndarray, "N C"]) -> None:
        is_coded = ~np.isnan(targets).all(axis=0)
        pairs = zip(self.numbers, is_coded, strict=True)
        unknown = [unit for unit, coded in pairs if not coded and int(unit) not in _FACIAL_ACTIONS]
        if self._is_covered(targets).any() and not unknown:
            return
        coded = ", ".join(map(str, known_units(dataset)))
        if not coded:
            raise JferError(
                f"task=units needs action units, and {dataset.name} has none. List each sample's "
                "in a column named aus, as in 4+12."
            )
        if not self.names:
            problem = "task=units needs data.units, such as data.units=[4, 12]"
        elif unknown:
            problem = f"data.units has {unknown[0]}, which is no known action unit"
        else:
            problem = "No sample shows any of data.units"
        raise JferError(f"{problem}. The units of {dataset.name} are: {coded}.")

    def _check_range(self, values: np.ndarray, what: str) -> None:
        if not np.isin(values, (0, 1)).all():
            raise JferError(f"The {what} must be 1 for a unit that is present, and else 0.")

    def training_problem(self, targets: np.ndarray) -> str:
        if self._is_covered(targets).any():
            return ""
        return "no sample is left that shows any of data.units. Add subjects that show them."

    def unlearnable_names(self, training: np.ndarray, test: np.ndarray) -> list[str]:
        return self._named(self._is_covered(test) & ~self._is_covered(training))

    def caption(self, target: np.ndarray) -> str:
        present = (unit for unit, value in zip(self.numbers, target, strict=True) if value == 1)
        return "+".join(present) or "none"

    # Training.

    def loss(self, outputs: Float[Array, "*rows C"], targets: Array) -> Float[jax.Array, " *rows"]:
        logits, known = jnp.asarray(outputs, jnp.float32), ~jnp.isnan(targets)
        losses = optax.sigmoid_binary_cross_entropy(logits, jnp.where(known, targets, 0))
        return jnp.where(known, losses, 0).mean(-1)

    def activate(self, outputs: Float[jax.Array, "*rows C"]) -> Float[jax.Array, "*rows C"]:
        return jax.nn.sigmoid(outputs)

    def _shares(self, targets: np.ndarray) -> Float[np.ndarray, " C"]:
        """How often each unit is present, kept off 0 and 1."""
        return ((targets == 1).sum(0) + 0.5) / ((~np.isnan(targets)).sum(0) + 1)

    def network_constants(self, targets: np.ndarray, *, balance: bool) -> dict[str, np.ndarray]:
        # With the units' log odds added, a network need not learn how rare each is. That balances
        # any loss (Menon and others, "Long-tail learning via logit adjustment", 2021).
        shares = self._shares(targets) if balance else np.full(len(self.names), EVEN)
        return {"offset": np.log(shares / (1 - shares)).astype(np.float32)}

    def loss_arguments(
        self,
        outputs: Float[jax.Array, "*rows C"],
        targets: jax.Array,
        constants: Mapping[str, Array],
    ) -> tuple[jax.Array, jax.Array, Array]:
        logits = outputs + jnp.broadcast_to(constants["offset"], outputs.shape)
        return super().loss_arguments(logits, targets, constants)

    def network_estimates(
        self, outputs: Float[jax.Array, "*rows C"], constants: Mapping[str, Array]
    ) -> Float[jax.Array, "*rows C"]:
        return self.activate(outputs + jnp.broadcast_to(constants["offset"], outputs.shape))

    def choose_thresholds(
        self, estimates: Float[np.ndarray, "N C"], targets: np.ndarray
    ) -> Float[np.ndarray, " C"]:
        known = ~np.isnan(targets) & ~np.isnan(estimates)
        columns = zip(estimates.T, targets.T == 1, known.T, strict=True)
        chosen = [best_threshold(one[rows], present[rows]) for one, present, rows in columns]
        was_held_out = (known & (targets == 1)).any(axis=0)
        return np.where(was_held_out, chosen, self.fixed_thresholds(targets)).astype(np.float32)

    def fixed_thresholds(
        self, targets: np.ndarray, *, balance: bool = False
    ) -> Float[np.ndarray, " C"]:
        usual = self._shares(targets) if balance else EVEN
        return np.where(self._is_covered(targets), usual, NEVER).astype(np.float32)

    @staticmethod
    def thresholded(estimates: Any, thresholds: Any) -> Any:
        return shifted(estimates, thresholds)

    # Scoring.

    def decode(self, outputs: Float[np.ndarray, "*rows C"]) -> np.ndarray:
        return np.asarray(outputs >= EVEN, np.int8)

    def _terms(self, targets: np.ndarray, predicted: np.ndarray) -> Sequence[np.ndarray]:
        return np.ones(targets.shape), targets, predicted, targets * predicted

    def _counts(self, totals: Float[np.ndarray, " S"]) -> dict[str, np.ndarray]:
        keys = "samples", "present", "predicted", "hits"
        return dict(zip(keys, self._sums(totals), strict=True))

    def _column_scores(self, totals: Float[np.ndarray, "*batch S"]) -> dict[str, np.ndarray]:
        _, present, predicted, hits = self._sums(totals)
        return {
            F1.key: ratio(2 * hits, np.where(present > 0, present + predicted, 0)),
            "recall": ratio(hits, present),
            "precision": ratio(hits, predicted),
        }

    def scores_from(self, totals: Float[np.ndarray, "*batch S"]) -> dict[str, np.ndarray]:
        _, present, predicted, hits = self._sums(totals).sum(axis=-1)
        return {
            F1.key: known_mean(self._column_scores(totals)[F1.key], axis=-1),
            _OVERALL_F1.key: ratio(2 * hits, present + predicted),
        }

    def trivial_answer(self, targets: np.ndarray) -> np.ndarray:
        return np.ones(targets.shape, np.int8)

    def error_sizes(
        self, outputs: Float[np.ndarray, "N C"], targets: np.ndarray
    ) -> Float[np.ndarray, " N"]:
        """How far beyond their thresholds the outputs of the wrong units lie, added up."""
        is_wrong = self.decode(outputs) == 1 - targets  # never where a target is masked
        return np.where(is_wrong, abs(outputs - EVEN), 0).sum(axis=1, dtype=float)

    @classmethod
    def plots(cls, metrics: Mapping[str, Any], predictions: Columns) -> Sequence[Plot]:
        units, key = metrics[cls.breakdown_key], F1.key
        ours = [(one[key], *(one["intervals"][key] or (None, None))) for one in units.values()]
        trivial = [(one[cls.trivial_key][key], None, None) for one in units.values()]
        series = {"Method": np.array(ours, float), cls.trivial_title: np.array(trivial, float)}
        caption = "Each unit counts only the samples for which it is coded."
        return [Scores("", "F1, 95% interval", list(units), series, None, "Action units", caption)]

    def _is_covered(self, targets: Float[np.ndarray, "N C"]) -> Bool[np.ndarray, " C"]:
        return np.asarray((targets == 1).any(axis=0))

    def _no_answer(self, targets: Float[np.ndarray, "N C"]) -> Float[np.ndarray, " C"]:
        return np.zeros(len(self.names))

    # Saved models.

    def answer_columns(self, outputs: Float[np.ndarray, "N C"], card: Mapping[str, Any]) -> Columns:
        found = np.array([self.caption(row) for row in self.decode(outputs)], str)
        return {"predicted": found, **self.output_columns(outputs)}

    def plotted_columns(self) -> dict[str, str]:
        return {f"score_{name}": name for name in self.names}

    def card_facts(self, targets: np.ndarray) -> dict[str, Any]:
        return super().card_facts(targets) | {"present": (targets == 1).sum(0).tolist()}

    @classmethod
    def from_card(cls, card: Mapping[str, Any]) -> Self:
        return cls(tuple(_UnitFacts.model_validate(card).units))

    def card_table(self, card: Mapping[str, Any]) -> dict[str, Sequence[Any]]:
        return {"Unit": self.names, "Training samples that show it": card["present"]}

    def card_lines(self, card: Mapping[str, Any]) -> list[str]:
        return ["A unit is predicted from a score of 0.5. The scores are not probabilities."]

    def cautions(self, card: Mapping[str, Any]) -> list[str]:
        unseen = self._named(np.equal(card["present"], 0))
        return [f"No training sample showed {' or '.join(unseen)}."] if unseen else []
