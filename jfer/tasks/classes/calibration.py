"""From a method's scores to probabilities, by one temperature. The largest score stays largest."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
lazy from scipy.optimize import minimize_scalar

from jfer.types import Array

_SMALLEST = 1e-4  # a forest's zero means only that no tree voted so
_BANDS = (0, 0.5, 0.7, 0.9, 1)  # of the predicted class's probability


class Calibration(NamedTuple):
    """A softmax of `factor` times the scores, or their `logarithm` if they are probabilities."""

    logarithm: bool
    factor: float

    def __call__(self, scores: Float[Array, "... C"]) -> Float[Array, "... C"]:
        if self.logarithm and self.factor == 1:
            return scores
        xp = scores.__array_namespace__()
        logits = self.factor * (xp.log(scores + _SMALLEST) if self.logarithm else scores)
        weights = xp.exp(logits - logits.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)


def uncalibrated(scores: Float[np.ndarray, "N C"]) -> Calibration:
    """The calibration that keeps probabilities as they are, and takes other scores as logits."""
    are_probabilities = (scores >= 0).all() and np.allclose(scores.sum(1), 1, atol=1e-3)
    return Calibration(logarithm=bool(are_probabilities), factor=1.0)


def calibrate(scores: Float[np.ndarray, "N C"], labels: Int[np.ndarray, " N"]) -> Calibration:
    """The factor under which held-out labels are likeliest.

    Each label is doubted by 1 / (N + 1), as in Platt's scaling, so that a few right answers do not
    make the model certain.
    """
    plain = uncalibrated(scores)
    count, classes = scores.shape
    targets = (count * np.eye(classes)[labels] + 1 / classes) / (count + 1)

    def loss(log_factor: float) -> float:
        found = plain._replace(factor=np.exp(log_factor))(scores.astype(float))
        return -np.sum(targets * np.log(found + 1e-300))

    best = minimize_scalar(loss, bounds=(-12, 8), method="bounded")
    return plain._replace(factor=float(np.exp(best.x)))


def reliability(
    probabilities: Float[np.ndarray, "N C"], labels: Int[np.ndarray, " N"]
) -> list[dict[str, Any]]:
    """For each band of the largest probability that occurs: how sure, and how often right.

    >>> reliability(np.array([[0.75, 0.25], [0.125, 0.875]]), np.array([0, 0]))
    [{'band': [0.7, 0.9], 'samples': 2, 'probability': 0.8125, 'right': 0.5}]
    """
    largest, is_right = probabilities.max(1), probabilities.argmax(1) == labels
    band_of = np.digitize(largest, _BANDS[1:-1], right=True)
    return [
        {
            "band": list(_BANDS[band : band + 2]),
            "samples": int(np.sum(band_of == band)),
            "probability": float(largest[band_of == band].mean()),
            "right": float(is_right[band_of == band].mean()),
        }
        for band in np.unique(band_of).tolist()
    ]


def reliability_lines(bands: Sequence[Mapping[str, Any]]) -> list[str]:
    """A sentence for each band of `reliability`."""
    return [
        f"Reliability at probabilities of {one['band'][0]} to {one['band'][1]}: "
        f"{one['right']:.0%} of {one['samples']} were right, where {one['probability']:.0%} "
        "was claimed."
        for one in bands
    ]
