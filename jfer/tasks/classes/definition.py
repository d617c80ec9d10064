"""`Classes`, the task in which each sample has one label."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from jaxtyping import Bool, Float, Int
from natsort import natsorted
from numpy.typing import ArrayLike
lazy import optax
lazy from scipy import sparse

from jfer.config import DataSettings
from jfer.datasets.dataset import Dataset, Unusable
from jfer.datasets.spellings import label_key
from jfer.errors import JferError
from jfer.tasks.bootstrap import defined, interval
from jfer.tasks.classes import calibration, labels
from jfer.tasks.classes.confusion import class_scores, confusion_matrix, overall_scores
from jfer.tasks.plots import Confusion, Plot
from jfer.tasks.prediction_tables import PredictionTable
from jfer.tasks.task import Metric, Task
from jfer.types import Array, Columns

UF1 = Metric("uf1", "UF1")
UAR = Metric("uar", "UAR")
_ACCURACY = Metric("accuracy", "Accuracy")
_SUBJECT_ACCURACY = Metric("mean_subject_accuracy", "Mean per-subject accuracy", is_pooled=False)


class _CalibrationFacts(pydantic.BaseModel, strict=True, allow_inf_nan=False):
    logarithm: bool
    factor: pydantic.PositiveFloat
    samples: int


class _ClassFacts(pydantic.BaseModel, strict=True):
    """What using a model reads of this task's part of its card."""

    classes: list[str] = pydantic.Field(min_length=2)
    calibration: _CalibrationFacts


class Classes(Task):
    """Targets and predictions are indices into `names`, and the largest output wins.

    A group's statistics are its confusion matrix laid flat, then its accuracy, then a one.
    """

    name = "classes"
    metrics = (UF1, UAR, _ACCURACY, _SUBJECT_ACCURACY)
    headline = UF1
    plain = _ACCURACY
    loss_title = "Cross-entropy"
    validation_title = "Accuracy"
    names_key = "classes"
    estimator_kinds = ("classifier",)
    constant_names = ("class_weights",)
    trivial_key = "majority"
    trivial_title = "Majority class"
    metrics_explained = "UF1 and UAR are the means of F1 and recall over classes."
    report_sections = Path(__file__).with_name("sections.html.jinja")
    required_columns = ("predicted",)
    is_calibrated = True
    plotted_title = "Probability"
    plotted_range = (0, 1)

    # Targets and folds.

    @classmethod
    def read(cls, dataset: Dataset, settings: DataSettings) -> tuple[Self, np.ndarray]:
        names = tuple(natsorted(set(dataset.labels.tolist()) - {""}))
        if len(names) < 2:
            found = f"a single class, '{names[0]}'" if names else "no labelled samples"
            raise JferError(f"{dataset.name} has {found}. Recognition needs at least two classes.")
        unlabelled = dataset.ids[dataset.labels == ""]
        if len(unlabelled):
            raise JferError(f"{unlabelled[0]} has no label. Join only labelled datasets.")
        return cls(names), labels.indices(dataset.labels, names)

    @classmethod
    def from_arrays(
        cls, targets: ArrayLike, predictions: Sequence[ArrayLike]
    ) -> tuple[Self, np.ndarray, list[np.ndarray]]:
        names, numbered_targets, numbered = labels.of_arrays(targets, predictions)
        return cls(names), numbered_targets, numbered

    def training_problem(self, targets: np.ndarray) -> str:
        if len(np.unique(targets)) > 1:
            return ""
        return (
            "fewer than two classes are left to train on. Add subjects that show the other classes."
        )

    def is_learnable(self, targets: np.ndarray, training: np.ndarray) -> Bool[np.ndarray, " N"]:
        return np.isin(targets, training)

    def split_notes(self, training: np.ndarray, test: np.ndarray) -> list[str]:
        unseen = [self.names[index] for index in np.setdiff1d(test, training)]
        if not unseen:
            return []
        return [
            f"No training sample has the class {' or '.join(unseen)}, so those test samples "
            "count as wrong. data.rename and data.keep match the classes up."
        ]

    def caption(self, target: np.ndarray) -> str:
        return self.names[target]

    def most_unlike(self, candidates: np.ndarray, targets: np.ndarray) -> int:
        return int(np.bincount(targets, minlength=len(self.names))[candidates].argmin())

    # Training.

    def loss(self, outputs: Float[Array, "*rows C"], targets: Array) -> Float[jax.Array, " *rows"]:
        logits = jnp.asarray(outputs, jnp.float32)
        return optax.softmax_cross_entropy_with_integer_labels(logits, targets)

    def validation_score(
        self, outputs: Float[Array, "*rows C"], targets: Array
    ) -> Float[jax.Array, " *rows"]:
        return jnp.asarray(outputs.argmax(-1) == targets, jnp.float32)

    def activate(self, outputs: Float[jax.Array, "*rows C"]) -> Float[jax.Array, "*rows C"]:
        return jax.nn.softmax(outputs)

    def network_constants(self, targets: np.ndarray, *, balance: bool) -> dict[str, np.ndarray]:
        """Weights with a mean of one over the samples; if balanced, with one sum for each class."""
        weights = np.ones(len(self.names))
        if balance:
            counts = np.bincount(targets, minlength=len(self.names))
            weights = len(targets) / np.count_nonzero(counts) / np.maximum(counts, 1)
        return {"class_weights": weights.astype(np.float32)}

    def loss_arguments(
        self,
        outputs: Float[jax.Array, "*rows C"],
        targets: jax.Array,
        constants: Mapping[str, Array],
    ) -> tuple[jax.Array, jax.Array, Array]:
        return outputs, targets, constants["class_weights"][targets]

    # Scoring.

    def decode(self, outputs: Float[np.ndarray, "*rows C"]) -> np.ndarray:
        return np.asarray(outputs.argmax(-1))

    def statistics(
        self, targets: np.ndarray, predicted: np.ndarray, group_of: Int[np.ndarray, " N"]
    ) -> sparse.csr_array:
        count = len(self.names)
        accuracy = np.bincount(group_of, targets == predicted) / np.bincount(group_of)
        confusions = sparse.csr_array(  # sparse, since every sample may be a group of its own
            (np.ones(len(targets)), (group_of, targets * count + predicted)),
            shape=(len(accuracy), count**2),
        )
        last_two = sparse.csr_array(np.column_stack([accuracy, np.ones_like(accuracy)]))
        return sparse.hstack([confusions, last_two], format="csr")

    def totals(self, targets: np.ndarray, predicted: np.ndarray) -> Float[np.ndarray, " S"]:
        # Grid searches call this thousands of times, and a sparse matrix is slow to build.
        confusion = confusion_matrix(targets, predicted, len(self.names))
        return np.append(confusion, [confusion.trace() / len(targets), 1])

    def _confusion(self, totals: Float[np.ndarray, "*batch S"]) -> Float[np.ndarray, "*batch C C"]:
        return totals[..., :-2].reshape(*totals.shape[:-1], len(self.names), len(self.names))

    def scores_from(self, totals: Float[np.ndarray, "*batch S"]) -> dict[str, np.ndarray]:
        sum_of_accuracies, groups = totals[..., -2], totals[..., -1]
        pooled = overall_scores(self._confusion(totals))
        return pooled | {_SUBJECT_ACCURACY.key: sum_of_accuracies / groups}

    def name_scores(self, totals: Float[np.ndarray, "*batch S"]) -> dict[str, np.ndarray]:
        recalls = class_scores(self._confusion(totals))["recall"]
        return {name: recalls[..., index] for index, name in enumerate(self.names)}

    def trivial_answer(self, targets: np.ndarray) -> np.ndarray:
        return np.full_like(targets, np.bincount(targets).argmax())

    def breakdown(
        self,
        by_seed: Float[np.ndarray, "seeds S"],
        resampled: Float[np.ndarray, "draws seeds S"],
        trivial: Float[np.ndarray, " S"],
    ) -> dict[str, Any]:
        confusions = self._confusion(by_seed).astype(int)
        scores = class_scores(confusions.sum(0))
        spread = class_scores(self._confusion(resampled.sum(1)))
        per_class = {
            name: {
                "samples": int(confusions[0, index].sum()),
                **{key: defined(values[index]) for key, values in scores.items()},
                "intervals": {key: interval(values[:, index]) for key, values in spread.items()},
            }
            for index, name in enumerate(self.names)
        }
        return {"per_class": per_class, "confusion": confusions.sum(0).tolist()}

    def covered_names(self, targets: np.ndarray) -> list[str]:
        return [self.names[index] for index in np.unique(targets)]

    def with_errors(
        self, targets: np.ndarray, predicted: np.ndarray, unscored: Sequence[Unusable]
    ) -> tuple[Self, np.ndarray, np.ndarray]:
        spelling = {label_key(name): name for name in self.names}
        lost = [spelling.get(label_key(sample.label), sample.label) for sample in unscored]
        no_answer = ""
        names = (*self.names, *natsorted(set(lost) - set(self.names)), no_answer)
        errors = np.full((len(predicted), len(lost)), names.index(no_answer))
        all_targets = np.append(targets, labels.indices(np.array(lost), names))
        return type(self)(names), all_targets, np.hstack([predicted, errors])

    # Reports.

    def error_sizes(
        self, outputs: Float[np.ndarray, "N C"], targets: np.ndarray
    ) -> Float[np.ndarray, " N"]:
        """How far the winning output lies above that of the true class."""
        of_true_class = outputs[np.arange(len(targets)), targets]
        return (outputs.max(axis=1) - of_true_class).astype(float)

    @classmethod
    def plots(cls, metrics: Mapping[str, Any], predictions: Columns) -> Sequence[Plot]:
        caption = "Rows are true classes. The shade is the share of the row."
        if "per_seed" in metrics:
            caption += " The counts of all seeds are added up."
        counts = np.array(metrics["confusion"])
        return [Confusion("Confusion matrix", caption, metrics[cls.names_key], counts)]

    # Tables of predictions.

    def target_columns(self, targets: np.ndarray) -> Columns:
        return {"label": np.array(self.names)[targets]}

    def prediction_columns(self, predicted: np.ndarray) -> Columns:
        return {"predicted": np.array(self.names)[predicted]}

    @classmethod
    def tidy_table(cls, columns: Columns, locate: Callable[[int], str], *, is_run: bool) -> Columns:
        return labels.tidy_table(columns, locate, is_run=is_run)

    @classmethod
    def from_tables(
        cls, tables: Sequence[PredictionTable]
    ) -> tuple[Self, np.ndarray, list[np.ndarray]]:
        names, targets, predictions = labels.of_tables(tables)
        return cls(names), targets, predictions

    # Saved models.

    def calibrate(
        self, outputs: Float[np.ndarray, "N C"], targets: np.ndarray | None
    ) -> dict[str, Any]:
        if targets is None:
            return calibration.uncalibrated(outputs)._asdict() | {"samples": 0}
        right = float(np.mean(self.decode(outputs) == targets))
        fitted = calibration.calibrate(outputs, targets)
        facts = fitted._asdict() | {"samples": len(targets), _ACCURACY.key: right}
        probabilities = np.asarray(fitted(outputs))
        return facts | {"reliability": calibration.reliability(probabilities, targets)}

    def calibrated(
        self, outputs: Float[Array, "*rows C"], card: Mapping[str, Any]
    ) -> Float[Array, "*rows C"]:
        facts = card["calibration"]
        return calibration.Calibration(facts["logarithm"], facts["factor"])(outputs)

    def answer_columns(self, outputs: Float[np.ndarray, "N C"], card: Mapping[str, Any]) -> Columns:
        probabilities = np.asarray(self.calibrated(outputs, card))
        by_class = zip(self.plotted_columns(), probabilities.T, strict=True)
        return {**self.prediction_columns(self.decode(outputs)), **dict(by_class)}

    def plotted_columns(self) -> dict[str, str]:
        return {f"probability_{name}": name for name in self.names}

    def card_facts(self, targets: np.ndarray) -> dict[str, Any]:
        return {self.names_key: list(self.names), "counts": np.bincount(targets).tolist()}

    @classmethod
    def from_card(cls, card: Mapping[str, Any]) -> Self:
        return cls(tuple(_ClassFacts.model_validate(card).classes))

    def training_samples(self, card: Mapping[str, Any]) -> int:
        return sum(card["counts"])

    def card_table(self, card: Mapping[str, Any]) -> dict[str, Sequence[Any]]:
        return {"Class": self.names, "Training samples": card["counts"]}

    def card_lines(self, card: Mapping[str, Any]) -> list[str]:
        facts = card["calibration"]
        if not facts["samples"]:
            return ["Probabilities are not calibrated."]
        unseen = "subjects" if (card["subjects"] or 0) > 1 else "samples"
        return [
            f"Probabilities are calibrated on {facts['samples']} of the samples, each scored by a "
            f"model that had not seen those {unseen}. {facts[_ACCURACY.key]:.1%} were right.",
            *calibration.reliability_lines(facts.get("reliability", ())),
        ]

    def cautions(self, card: Mapping[str, Any]) -> list[str]:
        return [] if card["calibration"]["samples"] else ["The probabilities are not calibrated."]
