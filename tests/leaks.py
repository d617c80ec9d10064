"""Checks of whether a fold's test subject reaches what the fold fits."""

import jax
import numpy as np

import jfer
from jfer.datasets.digests import sample_digests
from jfer.evaluation.inputs import as_samples
from jfer.evaluation.protocols import plan_folds
from jfer.extraction.pipeline import extract_features
from jfer.methods.contract import Workspace

TESTED = "s01"


def first_fold(method, arrays, *, alone=False):
    """The state and the test scores of the fold that holds out `TESTED`.

    It is fitted with the other folds, which train on that subject, unless `alone`.
    """
    dataset = jfer.load_dataset(arrays, method.data)
    dataset, features, _ = extract_features(method, dataset, sample_digests(dataset))
    samples = as_samples(dataset, features, method.task_type, method.data)
    folds = plan_folds(dataset, samples, method.protocol, method.seed).folds
    assert folds[0].name == TESTED
    state, *_ = method.fit(samples, folds[:1] if alone else folds, Workspace())
    return state, method.score(state, samples.features[folds[0].test], {})


def same(first, second):
    return all(map(np.array_equal, jax.tree.leaves(first), jax.tree.leaves(second), strict=True))


def _relabelled(clips):
    labels = clips["label"].copy()
    labels[clips["subject"] == TESTED] = np.roll(labels[clips["subject"] == TESTED], 2)
    return clips | {"label": labels}


def labels_leak(method, clips):
    return not same(first_fold(method, clips)[1], first_fold(method, _relabelled(clips))[1])


def pixels_leak(method, clips, *, or_labels=False):
    """Scoring takes no labels, so they could reach a prediction only through the fitted state."""
    frames = clips["frames"].copy()
    frames[clips["subject"] == TESTED] = frames[clips["subject"] == TESTED, :, ::-1]
    changed = (_relabelled(clips) if or_labels else clips) | {"frames": frames}
    before, after = first_fold(method, clips), first_fold(method, changed)
    assert not same(before[1], after[1])
    return not same(before[0], after[0])
