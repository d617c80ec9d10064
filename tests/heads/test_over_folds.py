"""The heads on plain arrays."""

import functools

import jax
import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import f1_score
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import jfer
from jfer import JferError

NAMES, SUBJECTS = np.array(["joy", "anger", "fear"]), np.arange(60) // 15
LABELS, GROUPS = NAMES[np.arange(60) % 3], np.array(["f", "m"])[np.arange(60) % 2]
FEATURES = np.random.default_rng(0).random((60, 12), np.float32)
FEATURES[:, :3] += 0.6 * (LABELS[:, None] == NAMES)
FOLDS = jfer.loso_folds(SUBJECTS)
HEADS = {
    "selection": functools.partial(jfer.selection_svm_folds, keep=[3, 6], c=[1, 4]),
    "rbf": functools.partial(jfer.rbf_svm_folds, c=[1, 4], gamma=1),
    "forest": functools.partial(jfer.forest_folds, trees=5),
    "conditional": functools.partial(jfer.forest_folds, trees=5, groups=GROUPS, min_group=10),
}


def same(first, second):
    return all(map(np.array_equal, jax.tree.leaves(first), jax.tree.leaves(second), strict=True))


@pytest.mark.parametrize("fit", HEADS.values(), ids=HEADS)
def test_nothing_of_a_test_subject_reaches_its_fold(fit):
    heads, tested = fit(FEATURES, LABELS, FOLDS), FOLDS.test[0]
    assert np.mean(heads.predicted == LABELS) > 0.5  # chance is a third
    changed = fit(
        np.where(tested[:, None], 9 * FEATURES, FEATURES), np.where(tested, "joy", LABELS), FOLDS
    )
    assert same(heads.states[0], changed.states[0])
    assert not same(heads.states[1], changed.states[1])


def test_the_rbf_svm_equals_a_nested_search_in_scikit_learn():
    costs = (0.3, 3, 30)
    heads = jfer.rbf_svm_folds(FEATURES, LABELS, FOLDS, c=np.array(costs), gamma=2)
    for fold, (train, test) in enumerate(zip(FOLDS.train, FOLDS.test)):
        scaler = StandardScaler().fit(FEATURES[train])
        scaler.scale_ = np.sqrt(scaler.var_ + 0.01 * scaler.var_.mean())
        standard, labels = scaler.transform(FEATURES), LABELS[train]
        svcs = [SVC(C=c, gamma=2 / 12, class_weight="balanced", break_ties=True) for c in costs]
        options = {"groups": SUBJECTS[train], "cv": LeaveOneGroupOut()}
        held_out = [
            cross_val_predict(
                SVC(**svc.get_params() | {"break_ties": False}), standard[train], labels, **options
            )
            for svc in svcs
        ]
        inner = [f1_score(labels, one, average="macro") for one in held_out]
        assert heads.chosen["c"][fold] == costs[np.argmax(inner)]
        assert heads.chosen["inner_score"][fold] == pytest.approx(max(inner))
        best = svcs[np.argmax(inner)].fit(standard[train], labels)
        assert heads.predicted[test].tolist() == best.predict(standard[test]).tolist()


def test_the_selection_svm_predicts_as_a_run_of_fisher_top_does():
    data = {"features": FEATURES, "label": LABELS, "subject": SUBJECTS}
    run = jfer.evaluate("fisher-top", data, overrides={"select.keep": [3, 6], "svm.c": [1, 4]})
    heads = HEADS["selection"](FEATURES, LABELS, FOLDS)
    assert heads.predicted.tolist() == run.predictions["predicted"].tolist()
    folds = run.metrics["per_fold"].values()
    assert heads.chosen["keep"].tolist() == [fold["features"] for fold in folds]
    assert heads.chosen["inner_score"] == pytest.approx([fold["inner_uf1"] for fold in folds])


def test_the_forests_equal_scikit_learns_and_unknown_groups_get_the_pooled_one():
    plain, grouped = (HEADS[name](FEATURES, LABELS, FOLDS) for name in ("forest", "conditional"))
    forest = RandomForestClassifier(5, criterion="entropy", max_depth=20, random_state=0)

    def expected(rows):
        splits = {"groups": SUBJECTS[rows], "cv": LeaveOneGroupOut(), "method": "predict_proba"}
        return cross_val_predict(forest, FEATURES[rows], LABELS[rows], **splits)

    assert plain.scores == pytest.approx(expected(slice(None)), abs=1e-6)
    assert grouped.scores[GROUPS == "m"] == pytest.approx(expected(GROUPS == "m"), abs=1e-6)
    new = FEATURES[:15]
    assert same(grouped.score(new, fold=0, groups=GROUPS[:15]), grouped.scores[:15])
    for groups in (None, [""] * 15, ["other"] * 15):
        assert same(grouped.score(new, fold=0, groups=groups), plain.scores[:15])


def test_one_split_with_integer_labels_scores_its_test_rows_and_new_ones():
    test, labels = SUBJECTS == 2, np.array([7, -1, 30])[np.arange(60) % 3]
    heads = HEADS["rbf"](FEATURES, labels, jfer.Folds(~test, test))
    assert heads.classes.tolist() == [-1, 7, 30] and heads.tested.tolist() == test.tolist()
    assert np.mean(heads.predicted == labels[test]) > 0.6
    assert heads.predict(FEATURES[test], fold=0).tolist() == heads.predicted.tolist()
    pure = jax.jit(jax.vmap(heads.apply, (0, None)))(FEATURES[test], heads.states[0])
    assert np.array(pure) == pytest.approx(heads.scores, abs=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"features": FEATURES.reshape(60, 3, 4)}, "reshape"),
        ({"features": np.where(np.arange(60)[:, None] == 7, np.nan, FEATURES)}, "Row 7 .* NaN"),
        ({"labels": LABELS[:50]}, r"labels have shape \(50,\)"),
        ({"labels": np.linspace(0, 1, 60)}, "text or integers"),
        ({"labels": SUBJECTS == 1}, "fold '1' have fewer than two classes"),
        ({"folds": jfer.loso_folds(SUBJECTS[:50])}, "folds have 50 rows"),
        ({"folds": SUBJECTS}, "jfer.loso_folds"),
        ({"c": -1}, "c cannot be -1"),
    ],
)
def test_mistakes_in_a_fit_are_named(change, message):
    with pytest.raises(JferError, match=message):
        jfer.rbf_svm_folds(**{"features": FEATURES, "labels": LABELS, "folds": FOLDS} | change)


def test_mistakes_in_scoring_are_named():
    heads = HEADS["forest"](FEATURES, LABELS, jfer.Folds(FOLDS.train[[0, 0]], FOLDS.test[[0, 0]]))
    for ask, message in [
        (lambda: heads.scores, "Several folds test row 0"),
        (lambda: heads.score(FEATURES[:, :5], fold=0), "fitted on 12 features"),
        (lambda: heads.score(FEATURES, fold=2), "no fold 2"),
        (lambda: heads.score(FEATURES, fold=0, groups=GROUPS), "without groups"),
    ]:
        with pytest.raises(JferError, match=message):
            ask()
