"""Nothing about a fold's test subject may reach what the fold fits."""

import dataclasses

import numpy as np
import pytest
from helpers import QUICK, QUICK_FISHER, QUICK_LSTM
from leaks import labels_leak, pixels_leak

import jfer
from jfer.methods.contract import Samples
from jfer.training.batches import Job

METHODS = {"flow-autoencoder": QUICK, "fisher-top": QUICK_FISHER}


@pytest.fixture(params=[*METHODS, "cnn-lstm-small"])
def method(request, vgg_file):
    if request.param == "cnn-lstm-small":
        request.getfixturevalue("one_program")
        return jfer.load_config(request.param, QUICK_LSTM | {"cnn.weights": str(vgg_file)})
    return jfer.load_config(request.param, METHODS[request.param])


def test_test_labels_change_no_prediction(method, clips):
    assert not labels_leak(method, clips)


def test_test_pixels_change_no_fitted_state(method, clips):
    assert not pixels_leak(method, clips)


def test_fitting_features_on_all_samples_is_caught(method, clips, one_program):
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
