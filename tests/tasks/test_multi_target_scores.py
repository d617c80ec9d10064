"""The scores of action units and values equal their references, and masked equals dropped."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

import jfer
from jfer.tasks.units import Units
from jfer.tasks.units.thresholds import best_threshold
from jfer.tasks.values import Values

SEEDS = st.integers(0, 2**31)
# Six targets and four judges, from table 2 of Shrout and Fleiss (1979), whose ICC(3,1) is 0.71.
RATINGS = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]


def icc_by_anova(ratings):
    rows, judges = ratings.shape
    between = judges * ratings.mean(1).var(ddof=1)
    residuals = ratings - ratings.mean(0) - ratings.mean(1, keepdims=True) + ratings.mean()
    error = (residuals**2).sum() / ((rows - 1) * (judges - 1))
    return (between - error) / (between + (judges - 1) * error)


def lins_ccc(true, given):
    """Pearson's correlation times Lin's bias factor."""
    scale, shift = true.std() / given.std(), true.mean() - given.mean()
    bias = 2 / (scale + 1 / scale + shift**2 / (true.std() * given.std()))
    return stats.pearsonr(true, given).statistic * bias


def known_pairs(targets, predicted):
    return [
        (true[~np.isnan(true)], given[~np.isnan(true)])
        for true, given in zip(targets.T, predicted.T)
    ]


@given(SEEDS)
def test_f1_equals_scikit_learns_on_the_known_rows(seed):
    rng = np.random.default_rng(seed)
    targets, predicted = (rng.random((2, 40, 3)) < 0.3).astype(float)
    targets[rng.random(targets.shape) < 0.2], targets[0] = np.nan, 1
    pairs = known_pairs(targets, predicted)
    scores = Units.numbered(3).scores(targets, predicted)
    assert scores["f1"] == pytest.approx(np.mean([metrics.f1_score(*pair) for pair in pairs]))
    assert scores["overall_f1"] == pytest.approx(metrics.f1_score(*np.hstack(pairs)))


@given(SEEDS, st.sampled_from([0, 1e8]))
def test_ccc_rmse_and_icc_equal_their_references_on_the_known_rows(seed, offset):
    rng = np.random.default_rng(seed)
    targets = rng.normal(size=(40, 2))
    predicted = 0.7 * targets + rng.normal(0.3, 0.5, (40, 2))
    targets[rng.random(targets.shape) < 0.2] = np.nan
    scores = Values.numbered(2).scores(targets + offset, predicted + offset)
    references = {
        "ccc": lins_ccc,
        "rmse": metrics.root_mean_squared_error,
        "icc": lambda *pair: icc_by_anova(np.column_stack(pair)),
    }
    for key, reference in references.items():
        each = [reference(*pair) for pair in known_pairs(targets, predicted)]
        assert scores[key] == pytest.approx(np.mean(each), abs=1e-6)


def test_the_reference_icc_gives_the_published_figure():
    assert round(icc_by_anova(np.array(RATINGS, float)), 2) == 0.71


@pytest.mark.parametrize("task", ["units", "values"])
def test_masked_rows_equal_dropped_rows_in_intervals_and_the_paired_test(task, rng):
    targets, first, second = (rng.random((3, 60, 2)) < 0.4).astype(float)
    subjects, kept = np.arange(60) // 6, np.arange(60) % 4 > 0
    masked = np.where(kept[:, None], targets, np.nan)
    whole = jfer.bootstrap_scores(masked, first, subjects, task=task)
    part = jfer.bootstrap_scores(targets[kept], first[kept], subjects[kept], task=task)
    assert whole | {"samples": 45} == part
    assert jfer.paired_test(masked, first, second, subjects, task=task) == jfer.paired_test(
        targets[kept], first[kept], second[kept], subjects[kept], task=task
    )


def test_each_unit_has_its_counts_and_one_that_never_occurs_has_no_score():
    targets, predicted = [[1, 0], [1, 0], [0, 0], [np.nan, 0]], [[1, 1], [0, 0], [1, 0], [1, 0]]
    scores = jfer.bootstrap_scores(targets, predicted, None, task="units")
    first, second = scores["per_unit"].values()
    assert [first[key] for key in ("samples", "present", "predicted", "hits")] == [3, 2, 2, 1]
    assert (scores["f1"], second["f1"], scores["overall_f1"]) == (0.5, None, 0.4)
    assert scores["trivial"]["f1"] == first["trivial"]["f1"] == 0.8


def test_the_trivial_value_is_the_mean():
    scores = jfer.bootstrap_scores([1, 3, np.nan], [1, 2, 9], None, task="values")
    assert scores["trivial"] == {"ccc": 0, "rmse": 1, "icc": 0}


@pytest.mark.parametrize(
    ("task", "predicted", "message"),
    [
        ("units", [0.3, 1], "must be 1 for a unit that is present"),
        ("values", [np.nan, 1], "A prediction is missing"),
        ("values", ["high", "low"], "give arrays of numbers"),
        ("values", [1, 2, 3], r"shape \(2,\), and the predictions \(3,\)"),
    ],
)
def test_wrong_arrays_are_refused(task, predicted, message):
    with pytest.raises(jfer.JferError, match=message):
        jfer.bootstrap_scores([0, 1], predicted, None, task=task)


def test_with_many_samples_the_threshold_is_half_the_best_f1(rng):
    # That is the optimum for true probabilities (Lipton, Elkan and Naryanaswamy, 2014).
    probabilities = rng.beta(0.5, 3, 100_000)
    present = rng.random(100_000) < probabilities
    threshold = best_threshold(probabilities, present)
    best = metrics.f1_score(present, probabilities >= threshold)
    assert threshold == pytest.approx(best / 2, abs=0.02)
