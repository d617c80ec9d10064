"""Nothing about a fold's test subject may reach what the fold fits."""

import dataclasses

import jax
import numpy as np
import pytest
from helpers import QUICK, QUICK_FISHER, QUICK_LSTM

import jfer
from jfer.datasets.digests import sample_digests
from jfer.evaluation.inputs import as_samples
from jfer.evaluation.protocols import plan_folds
from jfer.extraction.pipeline import extract_features
from jfer.methods.contract import Samples, Workspace
from jfer.training.batches import Job

METHODS = {"flow-autoencoder": QUICK, "fisher-top": QUICK_FISHER}
TESTED = "s01"


@pytest.fixture(params=[*METHODS, "cnn-lstm-small"])
def method(request, vgg_file):
    if request.param == "cnn-lstm-small":
        return jfer.load_config(request.param, QUICK_LSTM | {"cnn.weights": str(vgg_file)})
    return jfer.load_config(request.param, METHODS[request.param])


def first_fold(method, arrays):
    """The state and the test scores of the fold that holds out `TESTED`, fitted with the others."""
    dataset = jfer.load_dataset(arrays)
    dataset, features, _ = extract_features(method, dataset, sample_digests(dataset))
    samples = as_samples(dataset, features)
    folds = plan_folds(dataset, method.protocol, method.seed).folds
    assert folds[0].name == TESTED
    state, *_ = method.fit(samples, folds, Workspace())
    return state, method.score(state, samples.features[folds[0].test], {})


def same(first, second):
    return all(map(np.array_equal, jax.tree.leaves(first), jax.tree.leaves(second), strict=True))


def labels_leak(method, clips):
    labels = clips["label"].copy()
    labels[clips["subject"] == TESTED] = np.roll(labels[clips["subject"] == TESTED], 2)
    return not same(first_fold(method, clips)[1], first_fold(method, clips | {"label": labels})[1])


def pixels_leak(method, clips):
    frames = clips["frames"].copy()
    frames[clips["subject"] == TESTED] = frames[clips["subject"] == TESTED, :, ::-1]
    before, after = first_fold(method, clips), first_fold(method, clips | {"frames": frames})
    assert not same(before[1], after[1])
    return not same(before[0], after[0])


def test_test_labels_change_no_prediction(method, clips):
    assert not labels_leak(method, clips)


def test_test_pixels_change_no_fitted_state(method, clips):
    assert not pixels_leak(method, clips)


def test_fitting_features_on_all_samples_is_caught(method, clips):
    assert pixels_leak(jfer.load_config(method, {"protocol.fit_on": "all"}), clips)


@pytest.mark.parametrize("name", METHODS)
def test_a_head_planted_with_test_rows_is_caught(name, clips, monkeypatch):
    method = jfer.load_config(name, METHODS[name])
    monkeypatch.setattr(Samples, "rows", lambda self, mask: np.arange(len(mask)))
    assert labels_leak(method, clips)


def test_one_test_row_planted_in_the_batches_is_caught(clips, monkeypatch):
    honest = Job.of

    def leaky(*arguments):
        job = honest(*arguments)
        return dataclasses.replace(job, rows=np.append(job.rows, 0))

    monkeypatch.setattr(Job, "of", leaky)
    assert pixels_leak(jfer.load_config("flow-autoencoder", QUICK), clips)
