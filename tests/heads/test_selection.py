import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_selection import f_classif
from sklearn.metrics import f1_score
from sklearn.metrics.pairwise import additive_chi2_kernel
from sklearn.svm import SVC

import jfer
from jfer.features.kernels import growing_grams
from jfer.heads import selection
from jfer.heads.selection import (
    SelectionFold,
    SelectionSvmSettings,
    fit_selection_svms,
    selection_svm_scores,
)
from jfer.tasks.classes import Classes


def chi_square(x, y):
    """From scikit-learn's −Σ (x − y)² / (x + y)."""
    return (additive_chi2_kernel(x, y) + x.sum(1)[:, None] + y.sum(1)) / 2


def intersection(x, y):
    return np.minimum(x[:, None], y).sum(-1)


REFERENCES = {"chi-square": chi_square, "intersection": intersection}


@given(st.integers(0, 2**31), st.sampled_from([0, 1000]))
def test_fisher_score_is_the_scaled_f_statistic_of_the_masked_rows(seed, offset):
    rng = np.random.default_rng(seed)
    labels, mask = rng.choice([-3, 4, 9, 70], 40), rng.random(40) < 0.7
    mask[labels == 9] = False  # a class missing from the fold
    features = (rng.normal(size=(40, 5)) + offset + (labels == 4)[:, None]).astype(np.float32)
    features[~mask] = np.nan
    classes = len(set(labels[mask]))
    statistic = f_classif(features[mask].astype(float), labels[mask])[0]
    expected = statistic * (classes - 1) / (mask.sum() - classes)
    scores = jax.jit(jfer.fisher_score)(features, labels, mask)
    np.testing.assert_allclose(scores, expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("kernel", ["chi-square", "intersection"])
def test_padding_the_kept_features_changes_no_score(kernel, rng):
    features, labels = rng.normal(size=(30, 12)).astype(np.float32), np.arange(30) % 3
    problem = selection.SelectionFold(np.arange(24), np.arange(24) // 12)
    settings = selection.SelectionSvmSettings(kernel=kernel)
    (head,) = selection.fit_selection_svms(
        features, labels, Classes.numbered(3), [problem], [4], settings
    )
    wide = selection.pad_kept(head._replace(ranking=np.arange(9)))
    scores = jax.jit(jax.vmap(selection.selection_svm_scores, (None, None, 0)), static_argnums=1)
    assert len(wide.kept) == 9
    np.testing.assert_allclose(
        scores(wide, kernel, features), scores(head, kernel, features), atol=1e-5
    )


def test_fisher_score_of_degenerate_features_is_finite():
    labels = np.array([0, 0, 1, 1, 1])
    features = np.stack([np.full(5, 0.3), np.zeros(5), labels * 0.7, [1, 2, 3, 4, 5]], axis=1)
    constant, empty, perfect, ordinary = jfer.fisher_score(features, labels).tolist()
    assert (constant, empty, ordinary) == (0, 0, pytest.approx(3))
    assert 1e5 < perfect < 1e7
    masks = np.array([labels == 1, labels < 0])  # one class, and none
    assert jax.vmap(jfer.fisher_score, (None, None, 0))(features, labels, masks).max() < 1e-12


@pytest.mark.parametrize(
    ("name", "kernel"),
    [("chi-square", jfer.chi_square_kernel), ("intersection", jfer.intersection_kernel)],
)
def test_kernels_equal_their_references_with_empty_bins_and_histograms(rng, name, kernel):
    x, y = (rng.random((rows, 23)) * (rng.random((rows, 23)) < 0.5) for rows in (6, 4))
    x[0] = y[0] = 0
    reference = REFERENCES[name]
    np.testing.assert_allclose(jax.jit(kernel)(x, y), reference(x, y), atol=1e-5)
    expected = [reference(x[:, :count], x[:, :count]) for count in (1, 6, 23)]
    np.testing.assert_allclose(growing_grams(name, x.T, (1, 6, 23)), expected, atol=1e-5)


@pytest.mark.parametrize("samples", [1, 2, 9, 25])
def test_gram_matrices_are_whole_for_any_number_of_samples(rng, samples):
    x = rng.random((samples, 5))
    np.testing.assert_allclose(
        growing_grams("chi-square", x.T, [5])[0], chi_square(x, x), atol=1e-5
    )


def test_a_kernel_of_several_uneven_tiles(rng):
    x, y = rng.random((301, 5)), rng.random((700, 5))
    np.testing.assert_allclose(jfer.chi_square_kernel(x, y), chi_square(x, y), atol=1e-5)


@pytest.mark.parametrize("kernel", REFERENCES)
def test_the_nested_search_equals_a_plain_one_in_scikit_learn(rng, kernel):
    labels = rng.integers(3, size=70)
    features = rng.random((70, 150))
    features[:, :12] += 0.35 * np.eye(3)[labels].repeat(4, axis=1)
    counts, settings = (
        [3, 12, 150],
        SelectionSvmSettings(kernel=kernel, c=(0.7, 2, 50), inner_folds=3),
    )

    def plain(train, test, count, c):
        kept = np.argsort(-f_classif(features[train], labels[train])[0])[:count]
        gram = REFERENCES[kernel](features[:, kept], features[train][:, kept])
        spread = gram[train].diagonal().mean() - gram[train].mean()
        svc = SVC(kernel="precomputed", C=c / spread, class_weight="balanced")
        svc.fit(gram[train], labels[train])
        return svc.predict(gram[test]), svc.decision_function(gram[test])

    tests = [np.arange(10), np.arange(55, 70)]
    problems = [
        SelectionFold(rows, rows % 3)
        for rows in (np.setdiff1d(np.arange(70), test) for test in tests)
    ]
    heads = fit_selection_svms(
        features.astype(np.float32), labels, Classes.numbered(3), problems, counts, settings
    )
    for (rows, parts, _), test, head in zip(problems, tests, heads, strict=True):
        grid = {}
        for point in ((count, c) for count in counts for c in settings.c):
            predicted = np.empty(len(rows), int)
            for part in range(3):
                predicted[parts == part] = plain(rows[parts != part], rows[parts == part], *point)[
                    0
                ]
            grid[point] = f1_score(labels[rows], predicted, average="macro")
        best = max(grid, key=grid.get)
        assert (len(head.kept), head.c) == best
        np.testing.assert_allclose(head.inner_score, np.reshape([*grid.values()], (3, 3)).max(1))
        score = jax.jit(jax.vmap(selection_svm_scores, (None, None, 0)), static_argnums=1)
        as_votes = head._replace(svm=head.svm._replace(gives_margins=None))  # as SVC scores
        scores = score(as_votes, kernel, features[test])
        np.testing.assert_allclose(scores, plain(rows, test, *best)[1], atol=5e-3)
