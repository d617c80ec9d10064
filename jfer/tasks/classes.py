"""The task `classes`: each sample has one label."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
lazy import optax
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from scipy import sparse

from jfer.errors import JferError
from jfer.tasks.scores import class_scores, confusion_matrix, overall_scores
from jfer.tasks.task import Metric, Task
from jfer.types import Array

_UF1 = Metric("uf1", "UF1")
_UAR = Metric("uar", "UAR")
_ACCURACY = Metric("accuracy", "Accuracy")
_SUBJECT_ACCURACY = Metric("mean_subject_accuracy", "Mean per-subject accuracy", is_pooled=False)


class Classes(Task):
    """Targets and predictions are indices into `names`, and the largest output wins.

    A group's statistics are its confusion matrix laid flat, then its accuracy, then a one.
    """

    name = "classes"
    metrics = (_UF1, _UAR, _ACCURACY, _SUBJECT_ACCURACY)
    headline = _UF1
    plain = _ACCURACY
    loss_title = "Cross-entropy"
    validation_title = "Accuracy"

    @classmethod
    def numbered(cls, count: int) -> Self:
        """The task for labels from 0 to `count - 1`."""
        return cls(tuple(map(str, range(count))))

    def loss(self, outputs: Float[Array, "*rows C"], targets: Array) -> Float[jax.Array, " *rows"]:
        logits = jnp.asarray(outputs, jnp.float32)
        return optax.softmax_cross_entropy_with_integer_labels(logits, targets)

    def validation_score(
        self, outputs: Float[Array, "*rows C"], targets: Array
    ) -> Float[jax.Array, " *rows"]:
        return jnp.asarray(outputs.argmax(-1) == targets, jnp.float32)

    def activate(self, outputs: Float[jax.Array, "*rows C"]) -> Float[jax.Array, "*rows C"]:
        return jax.nn.softmax(outputs)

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


def number_labels(*columns: ArrayLike) -> tuple[Classes, list[Int[np.ndarray, "..."]]]:
    """The task of some arrays of labels, as text or integers, and each array as class numbers."""
    arrays = [np.asarray(column) for column in columns]
    arrays = [np.array(one.tolist()) if one.dtype.kind in "OT" else one for one in arrays]
    if not all(one.size for one in arrays):
        raise JferError("There are no labels to score.")
    if len({one.dtype.kind in "US" for one in arrays}) > 1:
        raise JferError("Give labels and predictions both as text, or both as integers.")
    joined = np.concatenate([one.ravel() for one in arrays])
    is_fractional = joined.dtype.kind == "f" and (joined != joined.round()).any()
    if is_fractional or joined.dtype.kind == "O":
        raise JferError(
            "Labels and predictions must be text or integers, with none missing. "
            "For scores per class, give their argmax."
        )
    names = np.unique(joined)
    return Classes(tuple(map(str, names))), [np.searchsorted(names, one) for one in arrays]


def _pooled(metric: Metric, labels: ArrayLike, predicted: ArrayLike) -> float:
    if np.ndim(labels) != 1 or np.shape(labels) != np.shape(predicted):
        raise JferError(
            "Give one label and one prediction for each sample, not arrays of shapes "
            f"{np.shape(labels)} and {np.shape(predicted)}. Of scores per class, give the argmax."
        )
    task, numbered = number_labels(labels, predicted)
    return float(task.scores(*numbered)[metric.key])


def uf1(labels: ArrayLike, predicted: ArrayLike) -> float:
    """Unweighted F1: the mean over classes of `2 TP / (2 TP + FP + FN)`.

    The mean is over the classes in `labels`. A prediction of any other class is simply wrong.
    Pool the predictions of all folds and score them once, as MEGC 2019 does.

    Args:
        labels: the true class of each sample, as text or integers.
        predicted: the predicted class of each sample, in the same form.

    Returns:
        The score, from 0 to 1.

    Example:
        >>> round(uf1(["joy", "joy", "joy", "fear"], ["joy", "joy", "fear", "fear"]), 3)
        0.733
    """
    return _pooled(_UF1, labels, predicted)


def uar(labels: ArrayLike, predicted: ArrayLike) -> float:
    """Unweighted average recall: the mean over the classes in `labels` of `TP / (TP + FN)`.

    Args:
        labels: the true class of each sample, as text or integers.
        predicted: the predicted class of each sample, in the same form.

    Returns:
        The score, from 0 to 1. It is also called balanced accuracy.

    Example:
        >>> uar([0, 0, 0, 0, 1], [0, 0, 0, 1, 1])
        0.875
    """
    return _pooled(_UAR, labels, predicted)
