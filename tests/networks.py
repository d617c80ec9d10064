"""A tiny classifier with batch norm and dropout, and data for it, shared by tests of the loop."""

import numpy as np
import pytest
from flax import nnx

import jfer
from jfer.methods.contract import Fold, Samples, Workspace


class Net(nnx.Module):
    def __init__(self, inputs, classes, rngs):
        self.norm, self.dropout = nnx.BatchNorm(inputs, momentum=0.5, rngs=rngs), nnx.Dropout(0.2)
        self.out = nnx.Linear(inputs, classes, rngs=rngs)

    def __call__(self, batch, key):
        batch = self.norm(batch, use_running_average=key is None)
        return self.out(self.dropout(batch, deterministic=key is None, rngs=key))


class Linear(jfer.Classifier):
    def extractor(self):
        return jfer.Descriptor()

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
