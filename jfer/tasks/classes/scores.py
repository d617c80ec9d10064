"""UF1 and UAR of plain arrays."""

import numpy as np
from numpy.typing import ArrayLike

from jfer.errors import JferError
from jfer.tasks.classes.definition import UAR, UF1, Classes
from jfer.tasks.task import Metric


def _pooled(metric: Metric, labels: ArrayLike, predicted: ArrayLike) -> float:
    task, targets, (by_seed,) = Classes.from_arrays(labels, [predicted])
    if np.ndim(predicted) != 1:
        raise JferError(
            "Give one prediction for each sample. Of scores per class, give the argmax."
        )
    return float(task.scores(targets, by_seed[0])[metric.key])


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
    return _pooled(UF1, labels, predicted)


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
    return _pooled(UAR, labels, predicted)
