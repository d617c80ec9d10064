"""From a score for each frame to candidate intervals, in each of the ways that a fit may choose."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
lazy from scipy.ndimage import maximum_filter1d, uniform_filter1d

from jfer.extraction.recordings.frames import Frames
from jfer.media.annotations import MACRO, MICRO

_SECONDS = frozendict(
    {MICRO: (0.2, 0.26, 0.33, 0.4, 0.47), MACRO: (0.6, 0.8, 1.05, 1.4, 1.9, 2.5, 3.3)}
)
"""The lengths that an event of each kind may be given."""

_DELAYS = (0, 0.25, -0.25)  # of an event after its scores' peak, as a share of its length


class Candidates(NamedTuple):
    """Stretches of a recording that may be events.

    Attributes:
        times: the start and the end of each, in seconds.
        scores: the higher, the likelier.
    """

    times: Float[np.ndarray, "N 2"]
    scores: Float[np.ndarray, " N"]


def _peaks(seconds: np.ndarray, scores: np.ndarray, length: float) -> tuple[np.ndarray, np.ndarray]:
    """The times and heights of the peaks of a moving mean, at least half its length apart."""
    step = (seconds[-1] - seconds[0]) / (len(seconds) - 1)
    half = max(1, round(length / step / 2))
    means = uniform_filter1d(scores.astype(float), 2 * half + 1)
    is_peak = (means == maximum_filter1d(means, 2 * half + 1)) & (
        np.diff(means, prepend=np.inf) > 0
    )
    return seconds[is_peak], means[is_peak]


def peak_candidates(
    frames: Frames, scores: Float[np.ndarray, " T"], kind: str
) -> Iterator[Candidates]:
    """The candidates for each length, delay and scale of the scores, always in the same order.

    Scores count either as they are, or from the recording's mean to its highest peak.
    """
    runs = [rows for rows in frames.runs() if rows.stop - rows.start > 1]
    for length in _SECONDS[kind]:
        found = [np.stack(_peaks(frames.seconds[rows], scores[rows], length)) for rows in runs]
        times, heights = np.concatenate([np.zeros((2, 0)), *found], axis=1)
        above = heights - scores.mean()
        relative = above / max(above.max(initial=0), 1e-12)
        for delay, scaled in itertools.product(_DELAYS, (heights, relative)):
            ends = (delay + np.array([-0.5, 0.5])) * length
            yield Candidates(times[:, None] + ends, scaled)


def of_usual_length(kind: str, seconds: Sequence[float]) -> range:
    """Which of the `peak_candidates` have about the median of some events' lengths."""
    nearest = int(abs(np.log(np.divide(_SECONDS[kind], np.median(seconds)))).argmin())
    each = 2 * len(_DELAYS)
    return range(nearest * each, (nearest + 1) * each)
