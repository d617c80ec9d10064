"""Following points of a face between two aligned pictures of it, and the head's share in that.

A point is the complex number x + iy, so that a turn and a scale are one product.
"""

import cv2
import numpy as np
from jaxtyping import Bool, Complex

from jfer.media.opening import Frame

type Points = Complex[np.ndarray, " P"]

_WINDOW = (15, 15)
_ROUNDS = 8
_FINEST = 0.05  # pixels; the least spread of residuals that a fit believes


def median(values: np.ndarray) -> float:
    """NumPy's own spends ten times as long on checks, and this runs a dozen times per frame."""
    ordered = sorted(values.tolist())
    return (ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2


def corners(face: Frame, mask: Bool[np.ndarray, "H W"], most: int) -> Points:
    """Points within `mask` with texture enough to be followed."""
    found = cv2.goodFeaturesToTrack(face, most, 0.005, 4, mask=mask.astype(np.uint8))
    return np.empty(0, complex) if found is None else found.reshape(-1, 2) @ np.array([1, 1j])


def moved(first: Frame, second: Frame, points: Points) -> Points:
    """Where `points` of the first picture are in the second (Lucas and Kanade, 1981)."""
    start = np.stack([points.real, points.imag], axis=1).astype(np.float32)
    end, _, _ = cv2.calcOpticalFlowPyrLK(first, second, start, start.copy(), winSize=_WINDOW)
    return end.reshape(-1, 2) @ np.array([1, 1j])


def head_motion(before: Points, after: Points) -> tuple[complex, complex]:
    """The turn and shift that most points share; those that an expression moves count little.

    Weights fall smoothly with the residual (Cauchy). With a hard choice of inliers, the fit would
    jump whenever a point changed sides.
    """
    step = after - before
    residuals = abs(step - complex(median(step.real), median(step.imag)))
    # One product gives all the weighted sums of a round. It runs thousands of times per video.
    terms = np.stack([np.ones_like(before), before, after, after * before.conj(), abs(before) ** 2])
    for _ in range(_ROUNDS):
        weights = 1 / (1 + (residuals / max(median(residuals), _FINEST)) ** 2)
        total, *sums = (terms @ weights).tolist()
        source, target, product, square = (one / total for one in sums)
        turn = (product - target * source.conjugate()) / (square - abs(source) ** 2)
        shift = target - turn * source
        residuals = abs(turn * before + shift - after)
    return turn, shift
