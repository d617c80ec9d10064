"""`flow-spotter`: the search of `jfer spot`, with thresholds and classes learned from labels."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float

from jfer.errors import JferError
from jfer.extraction.recordings.expressions import LEAST_SCORE, Movement, find_expressions
from jfer.extraction.recordings.frames import Frames
from jfer.features.face_motion.patches import MIRRORED, PLACES
from jfer.features.face_motion.velocities import HEAD_VALUES
from jfer.media.annotations import KINDS, kind_of
from jfer.methods.contract import Fold, Samples
from jfer.methods.spotting.peaks import Candidates
from jfer.methods.spotting.spotter import Options, Spotter, frame_numbers, recording
from jfer.types import Tree

_RIDGE = 1.0
_VALUES = PLACES.size + 1


def _patterns(frames: Frames, times: Float[np.ndarray, "N 2"]) -> Float[np.ndarray, "2 N values"]:
    """Each event's movement at a length of one, with a constant; and then its mirror image."""
    if not len(times):
        return np.zeros((2, 0, _VALUES))
    movement = Movement.of(frames)
    moved = np.stack([movement.pattern(start, end) for start, end in times])
    both = np.stack([moved, moved[:, MIRRORED] * [-1, 1]]).reshape(2, len(times), -1)
    lengths = np.linalg.norm(both, axis=-1, keepdims=True)
    return np.concatenate([both / np.maximum(lengths, 1e-9), np.ones_like(lengths)], axis=-1)


class FlowSpotter(Spotter):
    """Pulses in the motion of the skin. A ridge names each one's class by where the skin moved."""

    def _options(self, frames: Frames, scorer: Tree) -> Options:
        if frames.features.shape[1] != HEAD_VALUES + _VALUES:
            raise JferError(
                "flow-spotter starts from pixels. For arrays of scores or features, derive a "
                "method from jfer.Spotter."
            )
        found = find_expressions(Movement.of(frames), LEAST_SCORE)
        times = np.array([(one.start, one.end) for one in found]).reshape(-1, 2)
        scores, numbers = np.array([one.score for one in found]), frame_numbers(frames, times)
        # The kind is that of the whole frames, as for a labelled event.
        onsets, offsets = numbers.T
        steps = np.maximum(offsets - onsets, 1)
        ends: np.ndarray = np.interp(numbers, frames.numbers, frames.seconds)
        seconds: np.ndarray = ends[:, 1] - ends[:, 0]
        shown_seconds: list[float] = (seconds * (steps + 1) / steps).tolist()
        kinds = np.array([kind_of(one) for one in shown_seconds], str)
        return {kind: [Candidates(times[kinds == kind], scores[kinds == kind])] for kind in KINDS}

    def _worth_trying(self, kind: str, seconds: Sequence[float]) -> range:
        return range(1)  # each pulse has a length of its own

    def _labellers(self, samples: Samples, folds: Sequence[Fold]) -> Iterator[Tree]:
        @functools.cache
        def labelled(row: int) -> tuple[np.ndarray, np.ndarray]:
            frames = recording(samples, row)
            events = [event for event in samples.labels[row].events if event.label]
            numbers = np.array([event[:2] for event in events], int).reshape(-1, 2)
            patterns = _patterns(frames, np.interp(numbers, frames.numbers, frames.seconds))
            classes = np.array([samples.classes.index(event.label) for event in events], int)
            return patterns.reshape(-1, _VALUES), np.tile(classes, 2)

        for fold in folds:
            parts = zip(*map(labelled, samples.rows(fold.train)), strict=True)
            patterns, classes = map(np.concatenate, parts)
            if not len(classes):
                yield None
                continue
            known, index, counts = np.unique(classes, return_inverse=True, return_counts=True)
            weighted = patterns.T * (counts.mean() / counts)[index]  # each class counts as much
            normal = weighted @ patterns + _RIDGE * np.eye(_VALUES)
            weights = np.linalg.solve(normal, weighted @ np.eye(len(known))[index])
            yield {"weights": weights, "classes": known}

    def _labels(self, frames: Frames, times: Float[np.ndarray, "N 2"], labeller: Tree) -> list[int]:
        if labeller is None:
            return super()._labels(frames, times, labeller)
        scores = _patterns(frames, times)[0] @ labeller["weights"]
        return labeller["classes"][scores.argmax(1)].tolist()
