"""The two heads of au-bayes."""

from fractions import Fraction

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.metrics import f1_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.naive_bayes import BernoulliNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import normalize

from jfer.heads import bayes
from jfer.heads.templates import TemplateSettings, find_units, fit_templates, sample_templates


def regional(units, labels, classes, related, heard, smoothing=1):
    frequencies = [bayes.unit_frequencies(one, labels, classes) for one in units]
    models = tuple(bayes.fit_naive_bayes(one, labels, classes, smoothing) for one in units)
    return bayes.RegionalBayes(models, bayes.region_weights(frequencies, related, np.array(heard)))


def test_a_case_worked_on_paper():
    labels = np.array([0, 0, 0, 1, 1])
    eyes = np.array([[1], [1], [0], [0], [1]], bool)
    mouth = np.array([[1, 0], [1, 1], [1, 0], [0, 1], [0, 1]], bool)
    related = [np.ones((2, 1), bool), np.eye(2, dtype=bool)]
    head = regional([eyes, mouth], labels, 2, related, [[True, True]] * 2)
    posteriors = bayes.region_posteriors(head, [np.array([True]), np.array([False, True])])

    # Priors 4/7 and 3/7. Eyes: 4/7 × 3/5 against 3/7 × 2/4, which is 8 to 5.
    # Mouth: 4/7 × 1/5 × 2/5 against 3/7 × 3/4 × 3/4, which is 128 to 675.
    of_eyes, of_mouth = Fraction(8, 13), Fraction(128, 803)
    np.testing.assert_allclose(posteriors[:, 0], [float(of_eyes), float(of_mouth)], rtol=1e-5)
    # Related units show in 2/3 against 1 of class 0, and in 1/2 against 1 of class 1.
    np.testing.assert_allclose(head.weights, [[2 / 5, 1 / 3], [3 / 5, 2 / 3]], rtol=1e-6)
    first, second = (2 * of_eyes + 3 * of_mouth) / 5, ((1 - of_eyes) + 2 * (1 - of_mouth)) / 3
    expected = {"equal": (of_eyes + of_mouth) / 2, "learned": first / (first + second)}
    for fusion, share in expected.items():
        fused = bayes.fuse(head, posteriors, fusion)
        np.testing.assert_allclose(fused, [float(share), float(1 - share)], rtol=1e-5)


def test_weights_of_a_class_heard_in_one_region_or_shown_in_none():
    frequencies, related = [np.array([[0.9], [0.0]])] * 2, [np.ones((2, 1), bool)] * 2
    weights = bayes.region_weights(frequencies, related, np.array([[False, True], [True, True]]))
    assert weights.tolist() == [[0, 0.5], [1, 0.5]]


@settings(max_examples=10)
@given(st.integers(0, 2**31), st.sampled_from([0.1, 1, 3]))
def test_posteriors_and_the_joint_fusion_equal_scikit_learn(seed, smoothing):
    rng = np.random.default_rng(seed)
    labels, units = np.append([0, 1, 3], rng.choice([0, 1, 3], 27)), rng.random((30, 6)) < 0.3
    parts = np.split(units, 2, axis=1)
    head = regional(parts, labels, 4, [np.ones((4, 3), bool)] * 2, np.ones((2, 4), bool), smoothing)
    prior = np.bincount(labels)[[0, 1, 3]] + smoothing

    def expected(columns):
        model = BernoulliNB(alpha=smoothing, class_prior=prior / prior.sum()).fit(columns, labels)
        return np.insert(model.predict_proba(columns), 2, 0, axis=1)  # the class never seen

    posteriors = jax.jit(bayes.region_posteriors)(head, parts)
    np.testing.assert_allclose(posteriors[:, 1], expected(parts[1]), atol=1e-5)
    np.testing.assert_allclose(bayes.fuse(head, posteriors, "joint"), expected(units), atol=1e-5)


@pytest.mark.parametrize("metric", ["cosine", "learned"])
def test_templates_equal_a_scikit_learn_search(rng, metric):
    all_units = rng.random((100, 3)) < 0.4
    faces = (all_units @ rng.normal(size=(3, 20)) + rng.normal(0, 2, (100, 20))).astype("f")
    units, parts, every = all_units[:60], np.arange(60) % 4, np.ones(60, bool)
    grid = TemplateSettings(metric=metric, ridge=0.5, k=[30, 1, 4, 9], threshold=[0.9, 0.5, 0.3])
    head, held_out = fit_templates(faces[:60], units, every, every, parts, grid)

    places, new = np.split(normalize((faces - head.mean) / head.scale), [60])
    split = PredefinedSplit(parts)
    if metric == "learned":
        ridge, targets = Ridge(0.5, fit_intercept=False), units - units.mean(0)
        new = ridge.fit(places, targets).predict(new)
        places = cross_val_predict(ridge, places, targets, cv=split)
    votes = {
        (k, threshold): cross_val_predict(KNeighborsRegressor(k), places, 1.0 * units, cv=split)
        >= threshold
        for k in grid.k
        for threshold in grid.threshold
    }
    k, threshold = max(votes, key=lambda point: f1_score(units, votes[point], average="macro"))
    assert (head.k, head.threshold) == (k, threshold)
    np.testing.assert_array_equal(held_out, votes[k, threshold])
    np.testing.assert_array_equal(
        jax.jit(jax.vmap(find_units, (None, 0)))(head, faces[60:]),
        KNeighborsRegressor(k).fit(places, 1.0 * units).predict(new) >= threshold,
    )


@given(st.integers(0, 2**31), st.integers(1, 5))
def test_a_cap_keeps_that_many_templates_of_each_unit(seed, most):
    rng = np.random.default_rng(seed)
    kind, usable = rng.integers(4, size=30), rng.random(30) < 0.7
    chosen = sample_templates(np.eye(4, 3, dtype=bool)[kind], usable, most, seed)
    assert not (chosen & ~usable).any()
    expected = np.minimum(np.bincount(kind[usable], minlength=4), most)
    assert np.bincount(kind[chosen], minlength=4).tolist() == expected.tolist()
