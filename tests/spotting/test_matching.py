"""The challenge's rule for hits, and the choice of a threshold, against brute force."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

import jfer
from jfer.tasks.spotting.thresholds import NEVER, best_threshold, judge

intervals = st.lists(
    st.tuples(st.integers(0, 12), st.integers(0, 9)).map(lambda one: (one[0], sum(one))), max_size=8
)


def most_hits(true, predicted):
    def is_hit(first, second):
        one, other = (set(range(onset, offset + 1)) for onset, offset in (first, second))
        return 2 * len(one & other) >= len(one | other)

    pairs = [[is_hit(one, other) for other in predicted] for one in true]
    hits = np.reshape(pairs, (len(true), len(predicted)))
    return hits[linear_sum_assignment(hits, maximize=True)].sum()


@given(intervals, intervals)
def test_the_hits_are_the_most_that_any_matching_gives(true, predicted):
    hits = most_hits(true, predicted)
    expected = hits, len(predicted) - hits, len(true) - hits
    assert jfer.match_intervals(true, predicted) == expected
    assert jfer.match_intervals(true[::-1], sorted(predicted)) == expected


def test_the_closest_pair_is_given_up_for_two_hits():
    assert jfer.match_intervals([[0, 9], [3, 12]], [[1, 10], [0, 5]]).hits == 2


@pytest.mark.parametrize(("predicted", "hits"), [([0, 4], 1), ([0, 3], 0), ([-10, 9], 1)])
def test_frames_are_inclusive_and_half_is_enough(predicted, hits):
    assert jfer.match_intervals([[0, 9]], [predicted]).hits == hits


@pytest.mark.parametrize(
    ("true", "message"),
    [([[0.5, 1.2]], "not times"), ([[9, 0]], "ends before"), ([0, 9], "shape"), ("a", "pairs")],
)
def test_wrong_intervals_are_refused(true, message):
    with pytest.raises(jfer.JferError, match=message):
        jfer.match_intervals(true, [])


def test_the_best_threshold_beats_every_other(rng):
    true = np.arange(0, 400, 40)[:, None] + [0, 9]
    videos = [
        (rng.integers(0, 20, (30, 1)) * 20 + [1, 10], rng.integers(0, 9, 30) / 2) for _ in range(3)
    ]

    def f1(threshold):
        each = [jfer.match_intervals(true, found[scores >= threshold]) for found, scores in videos]
        hits, false_alarms, misses = np.sum(each, axis=0)
        return 2 * hits / (2 * hits + false_alarms + misses)

    threshold, score = best_threshold([judge(true, *video) for video in videos])
    assert score == pytest.approx(f1(threshold)) == max(map(f1, np.arange(0, 5, 0.25)))
    assert best_threshold([judge(true + 1000, *videos[0])]) == (NEVER, 0)
