"""Matching predicted intervals to true ones, by the rule of the MEGC challenges."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike
lazy from scipy import sparse
lazy from scipy.sparse import csgraph

from jfer.errors import JferError

_MOST_PAIRS = 20_000_000

type Frames = Int[np.ndarray, "_n 2"]


class Matches(NamedTuple):
    """The counts from which precision, recall and F1 follow."""

    hits: int
    false_alarms: int
    misses: int


def close_pairs(true: Frames, predicted: Frames) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The two indices and the overlap of each pair whose intersection is half its union or more."""
    order = np.argsort(predicted[:, 0], stable=True)
    onsets, lengths = predicted[order, 0], true[:, 1] - true[:, 0] + 1
    # A match starts at most a length earlier, or half a length later.
    starts = np.searchsorted(onsets, true[:, 0] - lengths)
    counts = np.searchsorted(onsets, true[:, 0] + lengths // 2, side="right") - starts
    if counts.sum() > _MOST_PAIRS:
        raise JferError(f"Over {_MOST_PAIRS:,} pairs of intervals overlap. Give one video's.")
    rows = np.repeat(np.arange(len(true)), counts)
    columns = order[np.arange(len(rows)) + np.repeat(starts + counts - np.cumsum(counts), counts)]
    first, second = true[rows], predicted[columns]
    earlier, later = np.minimum(first, second), np.maximum(first, second)
    inner, outer = earlier[:, 1] - later[:, 0] + 1, later[:, 1] - earlier[:, 0] + 1
    is_close = 2 * inner >= outer
    return rows[is_close], columns[is_close], inner[is_close] / outer[is_close]


def matched_pairs(true: Frames, predicted: Frames) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the most pairs that can be made at once, and of those the closest."""
    rows, columns, overlaps = close_pairs(true, predicted)
    if len(set(rows.tolist())) == len(set(columns.tolist())) == len(rows):  # as is usual
        return rows, columns
    # Each true interval also has a column of its own, which costs more than all pairs together.
    count, own = len(true), np.arange(len(true))
    costs = np.concatenate([2 - overlaps, np.full(count, count + 2.0)])
    places = np.concatenate([rows, own]), np.concatenate([columns, len(predicted) + own])
    graph = sparse.csr_array((costs, places), shape=(count, len(predicted) + count))
    rows, columns = csgraph.min_weight_full_bipartite_matching(graph)
    return rows[columns < len(predicted)], columns[columns < len(predicted)]


def checked_intervals(intervals: ArrayLike, name: str) -> Frames:
    try:
        given = np.asarray(intervals, float)
    except (TypeError, ValueError) as error:
        raise JferError(f"The {name} intervals must be pairs of frame numbers.") from error
    if not given.size:
        return np.zeros((0, 2), int)
    if given.ndim != 2 or given.shape[1] != 2:
        raise JferError(f"The {name} intervals must have the shape (n, 2), not {given.shape}.")
    if not ((abs(given) < 2**53) & (given == np.rint(given))).all():
        raise JferError(f"The {name} intervals must be whole frame numbers, and not times.")
    if (backward := np.flatnonzero(given[:, 0] > given[:, 1])).size:
        raise JferError(f"The {name} interval at index {backward[0]} ends before it starts.")
    return given.astype(int)


def match_intervals(true: ArrayLike, predicted: ArrayLike) -> Matches:
    """Count the hits, false alarms and misses in one video, as the MEGC challenges do.

    A prediction may match a true interval if their intersection is at least half their union. Each
    is matched at most once, and the hits are the most that any matching gives, so the order of the
    rows plays no part. Over many videos, sum the counts: F1 = 2 hits / (2 hits + false alarms +
    misses).

    Args:
        true: the first and last frame of each labelled interval, with shape (n, 2).
        predicted: the same of each prediction.

    Returns:
        The named tuple `hits`, `false_alarms`, `misses`.

    Raises:
        JferError: if they are not pairs of whole numbers in rising order.

    Example:
        >>> match_intervals([[10, 19], [50, 59]], [[12, 21], [13, 20], [90, 99]])
        Matches(hits=1, false_alarms=2, misses=1)
    """
    labelled, found = checked_intervals(true, "true"), checked_intervals(predicted, "predicted")
    hits = len(matched_pairs(labelled, found)[0])
    return Matches(hits, len(found) - hits, len(labelled) - hits)
