"""Many samples are fitted in the primal, with the answers that Gram matrices give."""

from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from sklearn.metrics.pairwise import additive_chi2_kernel
from sklearn.svm import SVC

import jfer
from jfer.extraction.pipeline import Pipeline
from jfer.heads import selection_forms
from jfer.heads.chi_square_series import fit_pivots, series_terms
from jfer.heads.primal import fit_primal
from jfer.heads.selection import feature_support
from jfer.tasks.classes import Classes


@pytest.mark.parametrize("draw", ["random", "standard_normal", "lognormal", "poisson"])
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_series_is_the_kernel(rng, draw, unit):
    rows = unit * getattr(rng, draw)(size=(300, 6))
    rows[:, 0] = 0
    expected = 0
    for column in rows.T[:, :, None]:  # from scikit-learn's −(x − y)² / (x + y)
        sizes, signs = np.abs(column), np.sign(column)
        expected += signs * signs.T * (additive_chi2_kernel(sizes) + sizes + sizes.T) / 2
    terms = series_terms(rows.astype("f"), fit_pivots(rows.astype("f"))).astype(float)
    variance = expected.diagonal().mean() - expected.mean()
    assert np.abs(terms @ terms.T - expected).mean() < 1e-4 * variance


@pytest.mark.parametrize("width", [3, 60])  # fewer than the free support vectors, and more
def test_the_machines_are_libsvms(rng, width):
    labels = rng.choice([0, 2, 3], 240, p=[0.6, 0.3, 0.1])
    rows = (rng.normal(size=(240, width)) + 0.3 * labels[:, None] + 5).astype("f")
    costs = [16, 0.25, 1000]
    for c, svm in zip(costs, fit_primal(rows, labels, Classes.numbered(4), costs), strict=True):
        keys = {"class_weight": "balanced", "decision_function_shape": "ovo", "tol": 1e-5}
        centred = rows - rows.mean(0)
        peer = SVC(C=c / rows.var(0).sum(), kernel="linear", **keys).fit(centred, labels)
        margins = rows @ svm.coefficients + svm.intercepts
        np.testing.assert_allclose(margins, peer.decision_function(centred), atol=0.01)


def table(rng):
    label = np.arange(150) % 3
    features = rng.random((150, 8)) + 0.3 * (label[:, None] == np.arange(8))
    valence = np.where(np.arange(150) % 7, features[:, 1] - 0.6, np.nan)
    return {
        "features": features,
        "label": label,
        "subject": np.arange(150) // 50,
        "valence": valence,
    }


@pytest.mark.parametrize("task", [{}, {"task": "values", "data.values": "valence"}])
def test_both_forms_choose_alike_and_give_the_same_model(rng, monkeypatch, task):
    data, keys = table(rng), {"select.keep": [3, "all"], "svm.inner_folds": 3, **task}
    dual = jfer.train("fisher-top", data, out="dual", overrides=keys, calibrate=False)
    monkeypatch.setattr(selection_forms, "_FEWEST_IN_PRIMAL", 0)
    primal = jfer.train("fisher-top", data, out="primal", overrides=keys, calibrate=False)
    states = dual.saved.state, primal.saved.state
    assert states[0].pivots is None and len(states[1].support) == 1
    np.testing.assert_allclose(*(state.inner_score for state in states), atol=0.01)

    new = table(rng)["features"].astype("f")
    scores = [one.saved.method.score(one.saved.state, new, {}) for one in (dual, primal)]
    np.testing.assert_allclose(*scores, atol=0.01)
    if not task:  # shares are counted from different means, so their differences are compared
        winners = np.flatnonzero(scores[0].argmax(1) == 0)[:2]
        shares = [[feature_support(one, "chi-square", x) for x in new[winners]] for one in states]
        np.testing.assert_allclose(*np.diff(shares, axis=1), atol=0.01)


@pytest.mark.parametrize(
    ("method", "remedy"),
    [("fisher-top", "select.keep"), ("flow-autoencoder", "sssnet"), ("flow-ensemble", "sssnet")],
)
def test_too_many_samples_are_refused_before_any_is_decoded(clips, monkeypatch, method, remedy):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=10**4))
    monkeypatch.setattr(Pipeline, "each", None)
    with pytest.raises(jfer.JferError, match=f"one fold needs about .* GB.*{remedy}"):
        jfer.evaluate(method, clips)
