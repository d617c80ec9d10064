"""A sweep makes its own inner scores for a method that gives none."""

import copy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from probes import Nearest
from sklearn.metrics import f1_score
from sklearn.neighbors import KNeighborsClassifier

import jfer
from jfer.config import ProtocolSettings
from jfer.datasets.identity import as_column
from jfer.evaluation.inputs import as_samples
from jfer.evaluation.protocols import plan_folds
from jfer.studies.inner_scores import inner_splits


class OneColumn(Nearest):
    """It looks at one feature. A negative `claim` is no inner score of its own."""

    column: int = 0
    claim: float = -1
    fewest_rows: int = 0

    def remember(self, samples, rows):
        if rows.sum() < self.fewest_rows:
            raise ValueError("too few rows")
        return super().remember(samples, rows)

    def predict(self, features, state):
        return state[1][abs(state[0] - features)[:, self.column].argmin()]

    def details(self, state, test_features):
        return {"inner_uf1": self.claim} if self.claim >= 0 else {}


@pytest.fixture
def data(rng):
    """Ten subjects, and two features that tell the class equally badly."""
    label = np.arange(60) % 2
    feature = label + rng.normal(size=60)
    features = np.column_stack([feature, np.roll(feature, 6)]).astype(np.float32)
    return {"features": features, "label": label, "subject": np.arange(60) // 6}


@pytest.fixture
def fitted(monkeypatch):
    """The names of the inner folds that are fitted."""
    names, fit = [], Nearest.fit

    def spy(self, samples, folds, workspace):
        names.extend(fold.name for fold in folds if fold.name.startswith("inner"))
        return fit(self, samples, folds, workspace)

    monkeypatch.setattr(Nearest, "fit", spy)
    return names


@given(st.integers(3, 14), st.sampled_from(["loso", "kfold", "split"]), st.randoms())
def test_inner_splits_keep_to_the_training_rows_and_part_subjects_and_copies(count, kind, random):
    rows = np.arange(4 * count)
    subject, frame = rows // 4, rows + 1
    frame[random.sample(range(len(rows)), 2)] = 0  # one sample is a copy of another
    columns = {"label": rows % 2, "subject": subject, "split": np.where(subject, "train", "test")}
    dataset = jfer.load_dataset({"features": np.ones((len(rows), 1)), **columns})
    dataset = copy.replace(dataset, identities=as_column(list(frame[:, None].astype(np.uint64))))
    samples = as_samples(dataset, dataset.inputs)
    folds = plan_folds(dataset, samples, ProtocolSettings(kind=kind, folds=3), 0).folds
    splits = inner_splits(samples, folds)

    for fold in folds:
        assert splits[fold] or len(set(subject[fold.train])) < 2
        for inner, validation in splits[fold]:
            assert not ((inner.train | inner.learn | validation) & ~fold.train).any()
            assert not (validation & ~inner.test).any()
            for column in (subject, frame):
                assert not set(column[inner.train]) & set(column[validation])
    assert len({split.fold for own in splits.values() for split in own}) <= 12


def test_each_fold_takes_the_cell_that_scikit_learn_finds_best_on_those_splits(data, fitted):
    sweep = jfer.sweep(OneColumn(), data, grid={"column": [0, 1]}, out="sweep")
    assert len(fitted) == 2 * 10

    label, part = data["label"], data["subject"] % 5

    def inner_score(own, column):
        feature, predicted = data["features"][:, [column]], np.zeros_like(label)
        for other in set(range(5)) - {own}:
            train = (part != own) & (part != other)
            model = KNeighborsClassifier(1).fit(feature[train], label[train])
            predicted[part == other] = model.predict(feature[part == other])
        return f1_score(label[part != own], predicted[part != own], average="macro")

    expected = [np.argmax([inner_score(fold % 5, c) for c in (0, 1)]) for fold in range(10)]
    assert list(sweep.nested["chosen_cells"].values()) == expected and len(set(expected)) == 2
    answers = [cell.result.predictions["predicted"].astype(int) for cell in sweep.cells]
    chosen = np.choose(np.repeat(expected, 6), answers)
    assert sweep.nested["uf1"] == pytest.approx(f1_score(label, chosen, average="macro"))

    unfinished = next(Path("sweep/cells").glob("*/inner/folds/*.npz"))
    unfinished.unlink()
    (unfinished.parents[1] / "scores.json").unlink()
    again = jfer.sweep(OneColumn(), data, grid={"column": [0, 1]}, out="sweep")
    assert again.nested == sweep.nested and len(fitted) == 2 * 10 + 1


def test_inner_fits_are_made_only_where_needed_and_then_for_all_cells(data, fitted):
    jfer.evaluate(OneColumn(), data)
    alone = jfer.sweep(OneColumn(), data, grid={"column": [0]})
    assert alone.nested["uf1"] == alone.cells[0].result.metrics["uf1"]
    own = jfer.sweep(OneColumn(), data, grid={"claim": [0.2, 0.9]})
    assert set(own.nested["chosen_cells"].values()) == {1} and not fitted

    mixed = jfer.sweep(OneColumn(seeds=2), data, grid={"claim": [-1, 1]})
    assert set(mixed.nested["chosen_cells"].values()) == {0}  # a tie, whatever the second claims
    assert len(fitted) == 2 * 2 * 10


def test_a_method_that_cannot_fit_an_inner_split_keeps_its_cells(data):
    sweep = jfer.sweep(OneColumn(fewest_rows=50), data, grid={"column": [0, 1]})
    assert sweep.nested is None and "an inner split failed (too few rows)" in sweep.nested_note
    assert len(sweep.table()["UF1"]) == 2
