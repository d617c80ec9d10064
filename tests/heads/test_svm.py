import jax
import numpy as np
import pytest
from sklearn.metrics import f1_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.svm import SVC

from jfer.heads.rbf import RbfSettings, fit_rbf_svm, rbf_svm_scores
from jfer.heads.svm import fit_svm
from jfer.tasks.classes import Classes


def problem(rng, present, count=90):
    shares = np.arange(1, len(present) + 1)
    labels = rng.choice(present, count, p=shares / shares.sum())
    features = rng.normal(size=(count, 6)) + np.eye(6)[labels] * 1.5
    return (features * [1, 10, 100, 1, 1, 0]).astype(np.float32), labels


def scores_of(head, features):
    return np.asarray(jax.jit(jax.vmap(rbf_svm_scores, (None, 0)))(head, features))


@pytest.mark.parametrize("present", [[0, 1], [0, 1, 2, 3, 4], [0, 2, 3]])
def test_array_form_equals_scikit_learn(rng, present):
    (features, labels), (unseen, _) = problem(rng, present), problem(rng, present, 900)
    settings = RbfSettings(c=(2,), gamma=(1.5,))
    head = fit_rbf_svm(features, labels, np.arange(90) % 3, Classes.numbered(5), settings)
    reference = SVC(C=2, gamma=1.5 / 6, class_weight="balanced", break_ties=True)
    reference.fit((features - head.mean) / head.scale, labels)

    scores, standard = scores_of(head, unseen), (unseen - head.mean) / head.scale
    np.testing.assert_array_equal(scores.argmax(1), reference.predict(standard))
    margins = reference.set_params(decision_function_shape="ovo").decision_function(standard)
    duels = np.full((900, len(present), len(present)), np.inf)
    first, second = np.triu_indices(len(present), 1)
    duels[:, first, second] = margins if len(present) > 2 else -margins[:, None]
    duels[:, second, first] = -duels[:, first, second]
    smallest = duels.min(2)
    has_winner = smallest.max(1) > 0
    assert has_winner.mean() > 0.8 and (len(present) < 5 or not has_winner.all())
    np.testing.assert_allclose(scores[has_winner][:, present], smallest[has_winner], atol=5e-3)
    assert (np.delete(scores, present, axis=1) < smallest.min(1, keepdims=True) - 5).all()


def test_the_search_picks_what_scikit_learn_scores_best(rng):
    features, labels = problem(rng, [0, 1, 2])
    parts, settings = np.arange(90) % 4, RbfSettings(c=(0.01, 1, 100), gamma=(30, 1, 0.001))
    head = fit_rbf_svm(features, labels, parts, Classes.numbered(3), settings)

    def uf1(gamma, c):
        svc = SVC(C=c, gamma=gamma / 6, class_weight="balanced")
        standard = (features - head.mean) / head.scale
        predicted = cross_val_predict(svc, standard, labels, cv=PredefinedSplit(parts))
        return f1_score(labels, predicted, average="macro")

    grid = {(gamma, c): uf1(gamma, c) for gamma in settings.gamma for c in settings.c}
    assert (head.gamma, head.c) == max(grid, key=grid.get) != (30, 0.01)


def test_constant_features_and_one_class_inner_splits_give_finite_scores():
    labels = np.array([0, 0, 1, 1])
    head = fit_rbf_svm(
        np.ones((4, 3), np.float32), labels, labels, Classes.numbered(2), RbfSettings()
    )
    assert np.isfinite(scores_of(head, np.ones((1, 3)))).all()


def test_rounding_does_not_move_the_intercepts_at_a_small_c(rng):
    features, labels = rng.normal(size=(60, 500)), rng.integers(3, size=60)
    gram = features @ features.T / 500
    ours, theirs = [], []
    for c in 0.1 + np.arange(40) * 1e-9:
        ours.append(fit_svm(gram, labels, 3, c).intercepts)
        svc = SVC(kernel="precomputed", C=c, class_weight="balanced")
        theirs.append(svc.fit(gram, labels).intercept_)
    assert np.ptp(ours, axis=0).max() < 1e-6 < 0.5 < np.ptp(theirs, axis=0).max()
    # Ours are what scikit-learn gives where rounding leaves no coefficient free.
    assert np.abs(np.subtract(ours, theirs)).min(0).max() < 1e-5
