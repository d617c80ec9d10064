"""Choosing the score from which a candidate counts as an event."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jfer.tasks.spotting.matching import Frames, close_pairs

NEVER = float(np.finfo(np.float32).max)
"""The threshold that nothing reaches."""


class Judged(NamedTuple):
    """One recording's candidates beside its true events.

    Attributes:
        scores: each candidate's.
        is_hit: whether it matches a true event that no candidate with a higher score has taken.
        true: the number of true events.
    """

    scores: Float[np.ndarray, " N"]
    is_hit: Bool[np.ndarray, " N"]
    true: int


def judge(true: Frames, candidates: Frames, scores: Float[np.ndarray, " N"]) -> Judged:
    """Match the candidates in order of their scores, which serves every threshold at once."""
    rows, columns, overlaps = close_pairs(true, candidates)
    is_hit, taken = np.zeros(len(scores), bool), set()
    for pair in np.lexsort((-overlaps, -scores[columns])):
        if rows[pair] not in taken and not is_hit[columns[pair]]:
            is_hit[columns[pair]] = True
            taken.add(rows[pair])
    return Judged(scores, is_hit, len(true))


def best_threshold(recordings: Sequence[Judged]) -> tuple[float, float]:
    """The threshold with the highest F1 over those recordings, and that F1.

    It lies halfway between the last score taken and the next. With no hit to be had, it is `NEVER`.
    """
    scores = np.concatenate([one.scores for one in recordings])
    order = np.argsort(-scores, stable=True)
    hits = np.cumsum(np.concatenate([one.is_hit for one in recordings])[order])
    if not hits.any():
        return NEVER, 0.0
    falling = scores[order]
    f1 = 2 * hits / (np.arange(1, len(hits) + 1) + sum(one.true for one in recordings))
    f1[:-1][falling[:-1] == falling[1:]] = 0  # equal scores cannot be told apart
    last = int(f1.argmax())
    return float(falling[last : last + 2].mean()), float(f1[last])
