"""Scores of confusion matrices, whose rows are true classes. Leading axes are batch axes."""

import numpy as np
from jaxtyping import Float, Int, Real


def confusion_matrix(
    labels: Int[np.ndarray, " N"], predicted: Int[np.ndarray, " N"], classes: int
) -> Int[np.ndarray, "C C"]:
    return np.bincount(labels * classes + predicted, minlength=classes**2).reshape(classes, classes)


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    divisor: np.ndarray = np.where(whole > 0, whole, np.nan)
    return part / divisor


def class_scores(confusion: Real[np.ndarray, "... C C"]) -> dict[str, Float[np.ndarray, "... C"]]:
    """F1, recall and precision. NaN where there is no sample, or for precision no prediction."""
    hits = np.diagonal(confusion, axis1=-2, axis2=-1)
    support, predictions = confusion.sum(-1), confusion.sum(-2)
    return {
        "f1": _share(2 * hits, np.where(support > 0, support + predictions, 0)),
        "recall": _share(hits, support),
        "precision": _share(hits, predictions),
    }


def overall_scores(confusion: Real[np.ndarray, "... C C"]) -> dict[str, Float[np.ndarray, "..."]]:
    """UF1 and UAR, the means of F1 and recall over the classes that have samples, and accuracy."""
    by_class = class_scores(confusion)
    return {
        "uf1": np.nanmean(by_class["f1"], axis=-1),
        "uar": np.nanmean(by_class["recall"], axis=-1),
        "accuracy": np.trace(confusion, axis1=-2, axis2=-1) / confusion.sum((-2, -1)),
    }
