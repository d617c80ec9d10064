import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier

from jfer.heads.forest import (
    ForestSettings,
    forest_probabilities,
    from_estimator,
    pad_forest,
    stack_forests,
)
from jfer.heads.forest_conditional import fit_conditional_forest, probabilities_by_group

DEPTH = 6
SMALL = ForestSettings(trees=5, depth=DEPTH, min_group=10)
_ask = jax.jit(jax.vmap(forest_probabilities, (None, 0, None)), static_argnums=2)


def reference(features, labels, seed=0):
    estimator = RandomForestClassifier(5, criterion="entropy", max_depth=DEPTH, random_state=seed)
    return estimator.fit(features, labels)


@settings(max_examples=8)
@given(st.integers(0, 1000), st.sampled_from([1e-3, 1.0, 1e6]))
def test_tables_answer_as_scikit_learn_does_even_on_the_thresholds(seed, scale):
    rng = np.random.default_rng(seed)
    features = (scale * rng.normal(size=(80, 3))).astype(np.float32)
    estimators = [reference(features, rng.choice([0, 2, 3], 80), seed) for _ in range(2)]
    edges = np.resize(estimators[0].estimators_[0].tree_.threshold, (80, 1)).astype(np.float32)
    asked = np.concatenate([features, edges + 0 * features, np.nextafter(edges, features)])

    answers = _ask(
        pad_forest(stack_forests([from_estimator(one, 4) for one in estimators])), asked, DEPTH
    )
    for answer, estimator in zip(np.swapaxes(answers, 0, 1), estimators):
        np.testing.assert_allclose(answer[:, [0, 2, 3]], estimator.predict_proba(asked), atol=1e-6)
        assert not answer[:, 1].any()


def test_a_forest_of_bare_leaves_answers_too():
    features = np.zeros((4, 2), np.float32)
    forest = from_estimator(reference(features, [1, 1, 1, 1]), 2)
    assert _ask(forest, features, DEPTH).tolist() == [[0, 1]] * 4


def test_small_and_empty_groups_and_missing_classes_back_off(rng):
    features, labels = rng.normal(size=(105, 3)).astype(np.float32), np.arange(105) % 3
    group_of = np.repeat([0, 1, 2], [60, 40, 5])
    labels[group_of == 1] %= 2
    head = fit_conditional_forest(features, labels, group_of, 3, 4, SMALL, 0)
    asked = rng.normal(size=(30, 3)).astype(np.float32)
    answer = jax.jit(jax.vmap(lambda one: probabilities_by_group(head, one, DEPTH)))
    by_group, pooled = map(np.array, answer(asked))

    def expected(rows):
        return reference(features[rows], labels[rows]).predict_proba(asked)

    assert pooled == pytest.approx(expected(group_of >= 0), abs=1e-6)
    assert by_group[:, 0] == pytest.approx(expected(group_of == 0), abs=1e-6)
    assert by_group[:, 1, 2] == pytest.approx(pooled[:, 2])
    rest = 1 - pooled[:, 2:]
    assert by_group[:, 1, :2] == pytest.approx(rest * expected(group_of == 1), abs=1e-6)
    assert (by_group[:, 2:] == pooled[:, None]).all()
