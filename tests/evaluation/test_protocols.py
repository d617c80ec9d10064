import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jfer
from jfer.config import ProtocolSettings
from jfer.evaluation.inputs import as_samples
from jfer.evaluation.protocols import plan_folds


def plan(columns, **settings):
    count = len(next(iter(columns.values())))
    inputs = {} if "image" in columns else {"features": np.ones((count, 1))}
    dataset = jfer.load_dataset({"label": np.arange(count) % 2, **inputs, **columns})
    return plan_folds(dataset, as_samples(dataset, None), ProtocolSettings(**settings), 0)


@given(st.permutations(list("aaabbbcccdddeeee")), st.sampled_from(["loso", "kfold"]))
def test_each_sample_is_tested_once_by_a_fold_that_never_saw_its_subject(subjects, kind):
    subjects = np.repeat(subjects, 2)
    folds = plan({"subject": subjects}, kind=kind, folds=3).folds
    assert len(folds) == {"loso": 5, "kfold": 3}[kind]
    assert (np.sum([fold.test for fold in folds], axis=0) == 1).all()
    for fold in folds:
        assert (fold.train == ~fold.test).all() and (fold.learn == fold.train).all()
        assert not set(subjects[fold.train]) & set(subjects[fold.test])


@pytest.mark.parametrize(
    ("split", "tested"),
    [
        (["Train", "train", "val", "TEST"], [3]),
        (["train", "training", "Validation", "val"], [2, 3]),
    ],
)
def test_a_split_column_is_the_default_protocol(split, tested):
    result = plan({"split": split})
    assert result.protocol == "split"
    assert np.flatnonzero(result.folds[0].test).tolist() == tested
    assert "its own group" in result.notes[0]


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"id": list("abcd")}, {}, "needs a 'subject' column or a 'split'"),
        ({"subject": list("aabb")}, {"kind": "split"}, "needs a 'split' column"),
        ({"subject": list("aabb")}, {"kind": "kfold"}, "2 subjects, too few for 10 folds"),
        ({"subject": list("abab")}, {}, "With 'a' held out, fewer than two classes"),
        ({"split": ["train"] * 4}, {}, "both train and test"),
        ({"subject": list("aabb"), "split": ["train"] * 3 + ["test"]}, {}, "'b' is in both"),
        ({"subject": np.arange(2001)}, {}, "limit is 2,000"),
    ],
)
def test_impossible_protocols_are_refused(columns, settings, message):
    with pytest.raises(jfer.JferError, match=message):
        plan(columns, **settings)
