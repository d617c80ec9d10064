"""Spotting the apex: the frame in which a part of the face is furthest from its onset place."""

from collections.abc import Iterator

import numpy as np
lazy from scipy.ndimage import gaussian_filter1d

from jfer.faces import motion
from jfer.faces.alignment import EYES
from jfer.media.opening import Frame

SIDE = 128  # of the faces that are compared

_MOST_POINTS, _FEWEST_POINTS = 200, 10
_REACH = 0.05 * SIDE  # over which neighbouring points are averaged
_STRONGEST = 0.05  # the share of points that make a frame's score
_SMOOTHING, _MOST_SMOOTHING = 0.05, 5.0  # as a share of the clip, and in frames


def _skin() -> np.ndarray:
    """The face without its eyes, since a blink moves further than any micro-expression."""
    y, x = np.indices((SIDE, SIDE)) / SIDE
    eyes = [np.hypot((x - across) / 0.14, (y - down) / 0.08) < 1 for across, down in EYES]
    return (np.hypot((x - 0.5) / 0.4, (y - 0.5) / 0.46) < 1) & ~np.any(eyes, axis=0)


def spot_apex(faces: Iterator[Frame]) -> int | None:
    """The apex's index among at least two aligned faces; None if they have too little texture."""
    first = next(faces)
    points = motion.corners(first, _skin(), _MOST_POINTS)
    if len(points) < _FEWEST_POINTS:
        return None
    # Skin moves together and noise does not, so averaging neighbours leaves the expression.
    near = np.exp(-0.5 * (abs(points[:, None] - points) / _REACH) ** 2)
    near /= near.sum(1, keepdims=True) + 1
    movements = [np.zeros(len(points), np.complex64)]
    for face in faces:
        found = motion.moved(first, face, points)
        turn, shift = motion.head_motion(points, found)
        movements.append((near @ (found - turn * points - shift)).astype(np.complex64))

    frames = min(_SMOOTHING * len(movements), _MOST_SMOOTHING)
    sizes = abs(gaussian_filter1d(np.stack(movements), frames, axis=0, mode="nearest"))
    strongest = np.sort(sizes, axis=1)[:, -max(1, round(_STRONGEST * len(points))) :]
    return 1 + int(strongest[1:].mean(1).argmax())
