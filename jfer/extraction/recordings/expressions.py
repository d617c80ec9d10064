"""From the motion of one face to its expressions, with no labels and no training."""

import threading
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import jax
import numpy as np
from jaxtyping import Float, Int
lazy from scipy.ndimage import median_filter

from jfer.extraction.recordings.frames import Frames
from jfer.features.face_motion.patches import PLACES, REGION_MEANS, REGIONS
from jfer.features.face_motion.pulses import RATE, REACHES, SMOOTHING, Pulses, pulse_scores
from jfer.features.face_motion.velocities import HEAD_VALUES
from jfer.types import Array

__all__ = ["LEAST_SCORE", "REGIONS", "THRESHOLD", "Expression", "Movement", "find_expressions"]

THRESHOLD = 3.5
"""The score from which a pulse counts as an expression, unless labels choose another."""

LEAST_SCORE = 1.5
"""Below it, a pulse is not even a candidate."""

_WINDOW, _MARGIN = 1536, 160  # steps; the head's effects and the noise are estimated per window
_SEARCHED = 1.6  # how far from a peak its ends are sought, in reaches
_LOW, _HIGH = 0.25, 0.75  # a flank is the line through these shares of the height
_FEWEST_STEPS = 3
_MOST_OVERLAP = 0.25  # with stronger expressions
_MOVED = 0.5  # a region is named from this share of the furthest one's movement
_RESTING_SECONDS = 8  # the face at rest is its median over so long


class Expression(NamedTuple):
    """A movement of the face and its return.

    Attributes:
        start, peak, end: in seconds.
        score: its height, in multiples of the noise.
        pattern: how far each patch moved, in eye distances.
    """

    start: float
    peak: float
    end: float
    score: float
    pattern: Float[np.ndarray, "P 2"]

    @property
    def regions(self) -> list[str]:
        """Those that moved, the furthest first."""
        sizes = _region_sizes(self.pattern)
        order = np.argsort(-sizes, stable=True)
        return [REGIONS[index] for index in order if sizes[index] >= _MOVED * sizes.max()]


def _region_sizes(moved: Float[np.ndarray, "*T P 2"]) -> Float[np.ndarray, "*T regions"]:
    """What most patches share is a part of the expression that was taken for the head's."""
    own = moved - np.median(moved, axis=-2, keepdims=True)
    return np.linalg.norm(own, axis=-1) @ REGION_MEANS


_compiled_scores = jax.jit(pulse_scores)
_compiling = threading.Lock()  # or each thread would compile it


def _even_steps(frames: Frames) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The times, summed motion and stretch bounds at `RATE`, with the stretches end to end."""
    motion = frames.features.copy()
    motion[:, :HEAD_VALUES] += frames.head
    times, paths, bounds, done = [], [], [], 0
    reached = np.zeros(motion.shape[1], np.float32)
    for rows in frames.runs():
        seconds = frames.seconds[rows].astype(float)
        even = seconds[0] + np.arange(round((seconds[-1] - seconds[0]) * RATE) + 1) / RATE
        columns = [np.interp(even, seconds, np.cumsum(one, dtype=float)) for one in motion[rows].T]
        path = np.stack(columns, axis=1, dtype=np.float32) + reached
        times.append(even)
        paths.append(path)
        bounds.append(np.tile([done, done + len(even) - 1], (len(even), 1)))
        reached, done = path[-1], done + len(even)
    return np.concatenate(times), np.concatenate(paths), np.concatenate(bounds)


def _windows(steps: int) -> Iterator[tuple[int, range]]:
    """Each window's first step, and the steps for which it answers."""
    done = 0
    while done < steps:
        start = max(0, min(done - _MARGIN, steps - _WINDOW))
        stop = steps if start + _WINDOW >= steps else start + _WINDOW - _MARGIN
        yield start, range(done, stop)
        done = stop


class Movement(NamedTuple):
    """One face's motion at even steps of time, without that of the head and of blinks.

    Attributes:
        seconds: each step's time.
        bounds: the first and the last step of its stretch.
        paths: where each patch is, in eye distances from an arbitrary place.
        scores: as `Pulses.scores`.
        noise: for each window, as `Pulses.noise`.
        window_of: each step's window.
    """

    seconds: Float[np.ndarray, " T"]
    bounds: Int[np.ndarray, "T 2"]
    paths: Float[np.ndarray, "T P 2"]
    scores: Float[np.ndarray, "R T"]
    noise: Float[np.ndarray, "W R P"]
    window_of: Int[np.ndarray, " T"]

    @classmethod
    def of(cls, frames: Frames) -> Movement:
        """From the features that `FaceMotion` gave."""
        seconds, summed, bounds = _even_steps(frames)
        steps = len(seconds)
        paths = np.zeros((steps, len(PLACES), 2), np.float32)
        scores = np.zeros((len(REACHES), steps), np.float32)
        window_of, noise = [], list[Array]()
        for start, core in _windows(steps):
            wanted = np.arange(start, start + _WINDOW)
            taken = np.minimum(wanted, steps - 1)
            causes, patches = np.split(summed[taken] - summed[start], [HEAD_VALUES + 1], axis=1)
            local_bounds = np.clip(bounds[taken] - start, 0, _WINDOW - 1)
            with _compiling:
                found = _compiled_scores(
                    patches.reshape(_WINDOW, -1, 2), causes, local_bounds, wanted < steps
                )
            found = Pulses(*map(np.asarray, found))
            local = slice(core.start - start, core.stop - start)
            joint = paths[core.start - 1] - found.paths[local.start - 1] if core.start else 0
            paths[core.start : core.stop] = found.paths[local] + joint
            scores[:, core.start : core.stop] = found.scores[:, local]
            window_of += [len(noise)] * len(core)
            noise.append(found.noise)
        return cls(seconds, bounds, paths, scores, np.stack(noise), np.array(window_of))

    def pattern(self, start: float, end: float) -> Float[np.ndarray, "P 2"]:
        """How far each patch is, at its furthest between two times, from where it is at both."""
        first, last = np.searchsorted(self.seconds, [start, end]).clip(max=len(self.seconds) - 1)
        paths = self.paths[first : last + 1]
        line: np.ndarray = np.linspace(paths[0], paths[-1], len(paths))
        moved = paths - line
        return moved[np.square(moved).sum((1, 2)).argmax()]

    def traces(self) -> Float[np.ndarray, "T regions"]:
        """How far each of `REGIONS` is from its place at rest, in eye distances."""
        traces = np.empty((len(self.seconds), len(REGIONS)), np.float32)
        for first, last in np.unique(self.bounds, axis=0).tolist():
            columns = self.paths[first : last + 1].reshape(last + 1 - first, -1).T
            size = min(_RESTING_SECONDS * RATE, last - first) + 1
            moved = [one - median_filter(one, size) for one in columns]
            traces[first : last + 1] = _region_sizes(np.stack(moved, 1).reshape(-1, len(PLACES), 2))
        return traces


def _smoothed(values: np.ndarray, deviation: float) -> np.ndarray:
    """Along the first of two axes."""
    size = 1, 2 * round(3 * deviation) + 1
    return cv2.GaussianBlur(values, size, 0, sigmaY=deviation, borderType=cv2.BORDER_REPLICATE)


def _flank(heights: Float[np.ndarray, " n"]) -> float:
    """The steps from a peak, which comes first, to the foot of its flank."""
    base = heights.min()
    if heights[0] <= base:
        return 0
    fallen = 1 - np.minimum.accumulate((heights - base) / (heights[0] - base))
    high, low = np.interp([1 - _HIGH, 1 - _LOW], fallen, np.arange(len(fallen)))
    # A straight flank would end half as far again. Real ones are a little rounder.
    return min(float(low + 0.4 * (low - high)), len(heights) - 1)


def _extent(movement: Movement, scale: int, step: int) -> tuple[float, int, float]:
    """A pulse's first step, peak and last step, by the movement along its own direction."""
    reach = int(REACHES[scale])
    first, last = movement.bounds[step].tolist()
    first = max(first, step - int(_SEARCHED * reach))
    last = min(last, step + int(_SEARCHED * reach))
    paths, centre = movement.paths[first : last + 1].reshape(last + 1 - first, -1), step - first
    smooth = _smoothed(paths, SMOOTHING * reach)
    rest = (smooth[max(centre - reach, 0)] + smooth[min(centre + reach, last - first)]) / 2
    noise = np.repeat(movement.noise[movement.window_of[step], scale], 2)
    along = paths @ ((smooth[centre] - rest) / noise**2)
    heights = _smoothed(along[:, None], max(0.5, reach / 12))[:, 0]
    near = max(centre - reach // 2, 0)
    peak = near + int(heights[near : centre + reach // 2 + 1].argmax())
    onset, offset = peak - _flank(heights[peak::-1]), peak + _flank(heights[peak:])
    return first + onset, first + peak, first + offset


def find_expressions(movement: Movement, threshold: float = THRESHOLD) -> list[Expression]:
    """The pulses that score at least `threshold`, in order of time.

    The strongest are taken first, so a higher threshold only leaves some out.
    """
    padded = np.pad(movement.scores, ((0, 0), (1, 1)))
    scores = movement.scores
    is_peak = (scores >= padded[:, :-2]) & (scores > padded[:, 2:]) & (scores >= threshold)
    peaks = np.argwhere(is_peak)[np.argsort(-scores[is_peak], stable=True)]
    taken, found = np.zeros(len(movement.seconds), bool), []
    for scale, step in peaks.tolist():
        half = REACHES[scale] // 2
        if taken[max(step - half, 0) : step + half + 1].any():
            continue
        onset, peak, offset = _extent(movement, scale, step)
        covered = taken[round(onset) : round(offset) + 1]
        is_whole = onset < peak < offset and offset - onset >= _FEWEST_STEPS
        if is_whole and covered.mean() <= _MOST_OVERLAP:
            covered[:] = True
            start, top, end = (
                float(movement.seconds[peak] + (one - peak) / RATE) for one in (onset, peak, offset)
            )
            score = float(scores[scale, step])
            found.append(Expression(start, top, end, score, movement.pattern(start, end)))
    return sorted(found, key=lambda expression: expression.start)
