import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from jfer.tasks.metrics import score_predictions

CLASSES = ("a", "b", "c", "d")


@given(st.lists(st.tuples(*[st.integers(0, 3)] * 3), min_size=1, max_size=40))
def test_scores_equal_scikit_learn(rows):
    labels, predicted, groups = np.array(rows).T
    result = score_predictions(labels, predicted, groups, CLASSES, seed=0)
    with warnings.catch_warnings(action="ignore"):
        macro = {"labels": np.unique(labels), "average": "macro"}
        assert result["uf1"] == pytest.approx(metrics.f1_score(labels, predicted, **macro))
        assert result["uar"] == pytest.approx(metrics.recall_score(labels, predicted, **macro))
    assert result["accuracy"] == pytest.approx(metrics.accuracy_score(labels, predicted))
    assert (
        result["confusion"] == metrics.confusion_matrix(labels, predicted, labels=range(4)).tolist()
    )
    by_subject = [(labels == predicted)[groups == group].mean() for group in set(groups)]
    assert result["mean_subject_accuracy"] == pytest.approx(np.mean(by_subject))
    assert result["majority"]["accuracy"] == pytest.approx(np.bincount(labels).max() / len(rows))


def test_intervals_resample_subjects_and_not_samples(rng):
    skill = rng.random(25)
    groups, labels = np.repeat(np.arange(25), 40), rng.integers(2, size=1000)
    correct = rng.random(1000) < skill[groups]
    result = score_predictions(labels, np.where(correct, labels, 1 - labels), groups, CLASSES, 0)

    per_subject = correct.reshape(25, 40).mean(1)
    expected = stats.bootstrap([per_subject], np.mean, method="percentile", rng=rng)
    for name in ("accuracy", "mean_subject_accuracy"):
        np.testing.assert_allclose(
            result["intervals"][name], expected.confidence_interval, atol=0.015
        )
    low, high = result["per_class"]["a"]["intervals"]["f1"]
    assert low < result["per_class"]["a"]["f1"] < high
    assert result["per_class"]["d"]["f1"] is None


def test_one_subject_gives_no_interval():
    result = score_predictions(np.array([0, 1]), np.array([0, 0]), np.zeros(2), CLASSES, 0)
    assert result["intervals"]["uf1"] is None
