"""UF1, UAR, the bootstrap and the paired test, on plain arrays."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

import jfer


@given(st.lists(st.tuples(*[st.integers(0, 3)] * 3), min_size=1, max_size=40))
def test_scores_equal_scikit_learn(rows):
    labels, predicted, groups = np.array(rows).T
    result = jfer.bootstrap_scores(labels, predicted, groups)
    with warnings.catch_warnings(action="ignore"):
        macro = {"labels": np.unique(labels), "average": "macro"}
        assert result["uf1"] == pytest.approx(metrics.f1_score(labels, predicted, **macro))
        assert result["uar"] == pytest.approx(metrics.recall_score(labels, predicted, **macro))
        assert result["confusion"] == metrics.confusion_matrix(labels, predicted).tolist()
    assert result["accuracy"] == pytest.approx(metrics.accuracy_score(labels, predicted))
    by_subject = [(labels == predicted)[groups == group].mean() for group in set(groups)]
    assert result["mean_subject_accuracy"] == pytest.approx(np.mean(by_subject))
    assert result["majority"]["accuracy"] == pytest.approx(np.bincount(labels).max() / len(rows))

    for names in (np.array([-7, 2, 30, 10**9]), np.array([*"dcba"]), np.array([*"abcd"], object)):
        assert jfer.uf1(names[labels], list(names[predicted])) == pytest.approx(result["uf1"])
        assert jfer.uar(names[labels], names[predicted]) == pytest.approx(result["uar"])


@pytest.mark.parametrize(
    ("labels", "predicted", "message"),
    [
        ([0, 1], [0], "There are 2 labels, and predictions of shape"),
        ([], [], "one label for each sample"),
        (["0", "1"], [0, 1], "both as text, or both as integers"),
        ([0, 1], [0.2, 0.9], "give the argmax"),
        ([0, 1], [[1, 0], [0, 1]], "give the argmax"),
        ([0, np.nan], [0, 1], "none missing"),
        (np.array(["a", np.nan], object), ["a", "a"], "none missing"),
    ],
)
def test_arrays_that_are_not_labels_are_refused(labels, predicted, message):
    with pytest.raises(jfer.JferError, match=message):
        jfer.uf1(labels, predicted)


def test_bad_subjects_and_scores_are_refused():
    with pytest.raises(jfer.JferError, match="subjects of shape"):
        jfer.bootstrap_scores([0, 1], [0, 1], ["ann"])
    with pytest.raises(jfer.JferError, match="A subject is missing"):
        jfer.bootstrap_scores([0, 1], [0, 1], ["ann", None])
    with pytest.raises(jfer.JferError, match="The scores are: uf1, uar, accuracy"):
        jfer.paired_test([0, 1], [0, 1], [1, 1], None, score="f1")


def test_intervals_resample_subjects_and_not_samples(rng):
    skill = rng.random(25)
    groups, labels = np.repeat(np.arange(25), 40), rng.integers(2, size=1000)
    correct = rng.random(1000) < skill[groups]
    result = jfer.bootstrap_scores(labels, np.where(correct, labels, 1 + labels), groups)

    per_subject = correct.reshape(25, 40).mean(1)
    expected = stats.bootstrap([per_subject], np.mean, method="percentile", rng=rng)
    for name in ("accuracy", "mean_subject_accuracy"):
        np.testing.assert_allclose(
            result["intervals"][name], expected.confidence_interval, atol=0.015
        )
    low, high = result["per_class"]["0"]["intervals"]["f1"]
    assert low < result["per_class"]["0"]["f1"] < high
    assert result["per_class"]["2"]["f1"] is None


def test_one_subject_gives_no_interval():
    assert jfer.bootstrap_scores([0, 1], [0, 0], [5, 5])["intervals"]["uf1"] is None
    assert jfer.paired_test([0, 1], [0, 0], [0, 1], [5, 5]).interval is None


def test_the_paired_test_equals_scipys(rng):
    labels, groups = rng.integers(3, size=40), np.arange(40) % 7
    first, second = (
        np.where(rng.random(40) < right, labels, rng.integers(3, size=40)) for right in (0.3, 0.7)
    )

    def uf1(chosen):  # for each subject, its number, plus 7 if it takes the second's predictions
        predicted = np.where(chosen[groups] >= 7, second, first)
        return metrics.f1_score(labels, predicted, average="macro")

    expected = stats.permutation_test(
        (np.arange(7), np.arange(7) + 7), lambda a, b: uf1(b) - uf1(a), permutation_type="samples"
    )
    result = jfer.paired_test(labels, first, second, groups)
    assert (result.value, result.p) == pytest.approx((expected.statistic, expected.pvalue))
    assert result.interval[0] < result.value < result.interval[1]


def test_subjects_and_not_samples_are_the_evidence():
    labels, groups = np.arange(400) % 2, np.arange(400) // 20
    one_subject_worse = np.where(groups == 0, 1 - labels, labels)
    assert jfer.paired_test(labels, one_subject_worse, labels, groups, score="accuracy").p == 1
    assert jfer.paired_test(labels, one_subject_worse, labels, None, score="accuracy").p < 1e-3
