"""The ridge from one decomposition, against scikit-learn refitted for every split."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from jfer.heads import ridge
from jfer.heads.ridge import View, fit_ridge
from jfer.tasks.registry import task_named

STRENGTHS = (0.01, 1, 100)
COUNT = 40


def refitted(features, targets, parts, strength):
    """The ridge on all rows, and each row's prediction while its part is held out."""
    penalty, held_out = strength * features.var(0).sum(), np.zeros(targets.shape)
    for rows in (parts == part for part in set(parts)):
        held_out[rows] = Ridge(penalty).fit(features[~rows], targets[~rows]).predict(features[rows])
    return Ridge(penalty).fit(features, targets), held_out


def best_ridge(features, targets, parts):
    fits = [refitted(features, targets, parts, strength) for strength in STRENGTHS]
    return min(fits, key=lambda fit: np.square(fit[1] - targets).sum())


def estimates(head, features):
    return (features - head.mean) @ head.weights + head.bias


@pytest.mark.parametrize("width", [3, 100])
@pytest.mark.parametrize("tested", [0, 4, 15])
def test_classes_get_the_ridge_that_refitting_would_choose(width, tested, rng):
    labels, rows = np.arange(COUNT) % 3, rng.permutation(COUNT)[tested:]
    features = rng.normal(5, size=(COUNT, width)) + rng.normal(size=(3, width))[labels]
    parts, task = np.arange(len(rows)) % 4, task_named("classes").numbered(3)
    head = fit_ridge([View(features)], rows, labels[rows], parts, task, STRENGTHS)
    model, held_out = best_ridge(features[rows], np.eye(3)[labels[rows]], parts)
    np.testing.assert_allclose(estimates(head, features), model.predict(features), atol=1e-5)
    assert head.inner_score == pytest.approx(task.scores(labels[rows], held_out.argmax(1))["uf1"])


def test_each_value_has_its_own_strength_and_its_own_known_rows(rng):
    features = rng.normal(5, size=(COUNT, 10))
    targets = np.column_stack([features[:, 0] * 3, rng.normal(size=COUNT), features[:, 1]])
    targets[:2, 1] = targets[10:30, 2] = np.nan
    rows, parts, task = np.arange(38), np.arange(38) % 4, task_named("values").numbered(3)
    head = fit_ridge([View(features)], rows, targets[rows], parts, task, STRENGTHS)
    for found, column in zip(estimates(head, features).T, targets.T):
        known = rows[~np.isnan(column[rows])]
        model, _ = best_ridge(features[known], column[known], parts[known])
        np.testing.assert_allclose(found, model.predict(features), atol=1e-4)


def test_the_view_that_shows_the_label_gets_the_weight(rng):
    labels, rows = np.arange(200) % 2, np.arange(200)
    faint = 1e-3 * (labels[:, None] + rng.normal(size=(200, 5)))
    views = [View(one) for one in (rng.normal(size=(200, 5)), faint, np.zeros((200, 5)))]
    head = fit_ridge(views, rows, labels, rows % 5, task_named("classes").numbered(2), STRENGTHS)
    assert head.mix[1] > 0.8
    assert head.inner_score > 0.8
    assert head.mix[2] == head.strengths[2] == 0


def test_all_folds_and_strengths_share_one_decomposition(rng, monkeypatch):
    calls, decompose = [], ridge.Decomposition.of
    monkeypatch.setattr(ridge.Decomposition, "of", lambda one: calls.append(1) or decompose(one))
    view, subjects = View(rng.normal(size=(COUNT, 50))), np.arange(COUNT) // 4
    for subject in range(10):
        rows = np.flatnonzero(subjects != subject)
        task = task_named("classes").numbered(2)
        fit_ridge([view], rows, rows % 2, subjects[rows], task, STRENGTHS)
    assert len(calls) == 1
