"""Batch statistics, validation, groups and streaming in the loop, through a classifier."""

import dataclasses

import chex
import jax
import numpy as np
import pytest
from flax import nnx

import jfer
from jfer.extraction.top_histograms import Descriptor
from jfer.methods.classifier import Classifier, class_weights
from jfer.methods.contract import Fold, Samples, Workspace
from jfer.parallel import memory
from jfer.training import loop


class Net(nnx.Module):
    def __init__(self, inputs, classes, rngs):
        self.norm, self.dropout = nnx.BatchNorm(inputs, momentum=0.5, rngs=rngs), nnx.Dropout(0.2)
        self.out = nnx.Linear(inputs, classes, rngs=rngs)

    def __call__(self, batch, key):
        batch = self.norm(batch, use_running_average=key is None)
        return self.out(self.dropout(batch, deterministic=key is None, rngs=key))


class Linear(Classifier):
    def extractor(self):
        return Descriptor()

    def network(self, shape, classes, rngs):
        return Net(shape[0], classes, rngs)


TRAIN = {"epochs": 8, "batch_size": 8, "learning_rate": 0.1, "validation": 0.25}
METHOD = Linear(method="linear", train=TRAIN, compute={"checkpoint_seconds": 0})


@pytest.fixture
def samples(rng):
    labels, subjects = np.arange(66) % 3, np.repeat(list("abcde"), [6, 9, 12, 18, 21])
    features = (rng.normal(size=(66, 12)) + 1.5 * np.eye(12)[labels] + 50).astype(np.float32)
    return Samples(features, labels, ("x", "y", "z"), np.arange(66).astype(str), subjects)


@pytest.fixture
def folds(samples):
    tests = [samples.groups == name for name in "abcde"]
    return [Fold("", ~test, test, ~test) for test in tests]


def fit(samples, folds, method=METHOD, **workspace):
    return list(method.fit(samples, folds, Workspace(**workspace)))


def test_the_kept_weights_are_those_of_the_best_epoch_on_held_back_subjects(samples, folds):
    epochs = []
    for fold, state in zip(folds, fit(samples, folds)):
        job = samples.job(fold, validation=0.25)
        parts = [set(samples.groups[rows]) for rows in (job.rows, job.held_out, fold.test)]
        assert sum(map(len, parts)) == len(set.union(*parts)) == 5

        scores = METHOD.score(state, samples.features[job.held_out], {})
        labels = samples.labels[job.held_out]
        measured = -np.log(scores[np.arange(len(labels)), labels]).mean()
        epochs.append(loop.best_epoch(state.validation))
        np.testing.assert_allclose(measured, state.validation[epochs[-1], 0], rtol=1e-3)
        assert np.isclose((scores.argmax(1) == labels).mean(), state.validation[:, 1].max())
    assert min(epochs) < 7
    np.testing.assert_allclose(state.params["network"]["norm"]["mean"], 50, atol=2)


def test_streaming_from_disk_changes_nothing(samples, folds):
    np.save("features.npy", samples.features)
    on_disk = dataclasses.replace(samples, features=np.load("features.npy", mmap_mode="r"))
    chex.assert_trees_all_close(fit(on_disk, folds), fit(samples, folds), rtol=1e-3, atol=1e-4)


def test_groups_that_fit_memory_resume_and_change_nothing(samples, folds, monkeypatch, tmp_path):
    together = fit(samples, folds)
    monkeypatch.setattr(loop, "models_at_once", lambda *sizes: 3)
    method = jfer.load_config(METHOD, {"compute.checkpoint_seconds": 1e3})
    states = method.fit(samples, folds, Workspace(tmp_path / "saved"))
    first = next(states)  # the run ends here, with two more of its group trained
    seen = []
    rest = fit(
        samples,
        folds[1:],
        method,
        checkpoints=tmp_path / "saved",
        progress=lambda *now: seen.append(now[1]),
    )
    assert seen[0] == 8 * sum(
        samples.job(f, validation=0.25).steps_per_epoch(8) for f in folds[1:3]
    )
    chex.assert_trees_all_close([first, *rest], together, rtol=1e-3, atol=1e-4)


def test_resuming_with_validation_is_exact(samples, folds, tmp_path):
    def interrupt(stage, done, total):
        if done > 40:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(samples, folds, checkpoints=tmp_path / "saved", progress=interrupt)
    method = jfer.load_config(METHOD, {"compute.checkpoint_seconds": 1e3})
    resumed = fit(samples, folds, method, checkpoints=tmp_path / "saved")
    chex.assert_trees_all_equal(resumed, fit(samples, folds, method))


def test_a_model_that_cannot_fit_is_refused_with_its_size(samples, folds, monkeypatch):
    monkeypatch.setattr(memory, "host_memory", lambda: 1000)
    with pytest.raises(jfer.JferError, match=r"one fold needs about [\d.]+ GB"):
        fit(samples, folds)


def test_mixed_precision_under_vmap_keeps_float32_weights_and_learns(samples, folds):
    changes = {"train.precision": "bfloat16", "compute.group_size": 2, "train.schedule": "cosine"}
    mixed = fit(samples, folds, jfer.load_config(METHOD, changes))
    assert {leaf.dtype for leaf in jax.tree.leaves(mixed[0].params)} == {np.dtype("float32")}
    assert np.mean([state.losses[-1] / state.losses[0] for state in mixed]) < 0.6


def test_balanced_weights_are_scikit_learns():
    from sklearn.utils.class_weight import compute_class_weight

    labels = np.array([0, 0, 0, 2, 2, 3])
    expected = compute_class_weight("balanced", classes=np.array([0, 2, 3]), y=labels)
    np.testing.assert_allclose(class_weights(labels, 4, True)[[0, 2, 3]], expected, rtol=1e-6)
