"""flow-ensemble, and the two baselines as methods."""

import re

import jax
import numpy as np
import pytest
from helpers import QUICK_CLASSIFIER, QUICK_ENSEMBLE
from hypothesis import given, settings
from hypothesis import strategies as st
from leaks import TESTED, first_fold, labels_leak, pixels_leak, same
from scipy import optimize, special
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel

import jfer
from jfer.heads.kernel_ensemble import (
    KernelEnsemble,
    KernelSettings,
    fit_machine,
    machine_outputs,
    view_weights,
)
from jfer.methods.contract import Samples
from jfer.methods.flow.flow_classifier import FlowNetwork
from jfer.methods.flow.flow_ensemble import FittedParts
from jfer.tasks.registry import task_named
from jfer.training.loop import Trained

pytestmark = pytest.mark.usefixtures("one_program")

TRAIN = QUICK_CLASSIFIER | {"train.epochs": 12, "train.learning_rate": 0.01}
GRID = {"kernels.gamma": [0.5], "kernels.ridge": [0.3, 1]}
KERNELS = GRID | {"face.size": 16, "networks.count": 0}
QUICK = {
    "flow-ensemble": QUICK_ENSEMBLE | TRAIN | GRID,
    "ststnet": TRAIN,
    "sssnet": TRAIN | {"flow.size": 28, "train.learning_rate": 0.001, "train.epochs": 8},
}
FLOW_NETWORK = FlowNetwork(Trained({}, np.zeros(0)), np.zeros(28))


@pytest.fixture
def bands(flows):
    """As many flows as there are clips, so that both share compiled code."""
    subject = np.repeat(["s01", "s02", "s03", "s04"], 6)
    return {"flow": flows["flow"][:24], "label": flows["label"][:24], "subject": subject}


@settings(max_examples=4)
@given(st.integers(0, 2**31))
def test_a_machine_equals_kernel_ridge_on_mirrored_copies_refitted_for_each_part(seed):
    rng = np.random.default_rng(seed)
    labels, parts, weights = np.arange(30) % 3, rng.integers(4, size=30), rng.uniform(1, 3, 30)
    points = rng.normal(size=(30, 6)) + labels[:, None]
    variants, targets = np.stack([points, points[:, ::-1]], axis=1), np.eye(3)[labels]
    grid = KernelSettings(gamma=[5, 0.3], ridge=[0.01, 1, 100])
    machine, held_out = fit_machine(variants, targets, weights, parts, grid, variants)
    standard = (variants - machine.mean) / machine.scale

    def refit(train, test, gamma, ridge):
        copies = standard[train].reshape(-1, 6)
        model = KernelRidge(alpha=2 * ridge, kernel="precomputed")
        doubled = (np.repeat(one[train], 2, axis=0) for one in (targets, weights))
        model.fit(rbf_kernel(copies, gamma=gamma / 6) + 1, *doubled)
        return model.predict(rbf_kernel(standard[test, 0], copies, gamma=gamma / 6) + 1)

    def crossed(point):
        outputs = np.zeros_like(targets)
        for part in set(parts):
            outputs[parts == part] = refit(parts != part, parts == part, *point)
        return outputs

    outputs = {(g, r): crossed((g, r)) for g in grid.gamma for r in grid.ridge}
    best = min(outputs, key=lambda point: (weights @ (outputs[point] - targets) ** 2).sum())
    assert (machine.gamma, machine.ridge) == best
    np.testing.assert_allclose(held_out, outputs[best], atol=1e-5)
    found = jax.jit(jax.vmap(machine_outputs, (None, 0)))(machine, variants)
    np.testing.assert_allclose(found, refit(parts >= 0, parts >= 0, *best), atol=1e-3)


def test_view_weights_minimise_the_penalised_log_loss_and_are_never_negative(rng):
    labels, weights = rng.integers(2, size=200), rng.uniform(1, 2, 200)
    signal = np.reshape([1, 0.4, -1], (3, 1, 1)) * np.eye(2)[labels]
    outputs = signal + rng.normal(size=(3, 200, 2))

    def loss(mix):
        probabilities = special.softmax(np.tensordot(mix, outputs, 1), axis=1)
        penalty = 1e-3 * np.sum(mix**2) + 3 * mix.var() / (2 * 0.3**2 * 200)
        return log_loss(labels, probabilities, sample_weight=weights) + penalty

    expected = optimize.minimize(loss, np.ones(3), bounds=[(0, None)] * 3, method="SLSQP", tol=1e-9)
    mix = view_weights(outputs, labels, weights)
    np.testing.assert_allclose(mix, expected.x, atol=1e-3)
    assert mix[0] > mix[1] > mix[2] == 0


@pytest.mark.parametrize("name", ["ststnet", "sssnet"])
def test_a_baseline_learns_from_flow_arrays(name, bands):
    _, scores = first_fold(jfer.load_config(name, QUICK[name]), bands, alone=True)
    np.testing.assert_array_equal(scores.argmax(1), bands["label"][:6])


def test_each_part_of_the_ensemble_learns_and_is_reported(bands):
    bands["split"] = np.where(bands["subject"] == TESTED, "test", "train")
    result = jfer.evaluate("flow-ensemble", bands, overrides=QUICK["flow-ensemble"])
    report = re.sub(r"\s*(<[^>]*>\s*)+", " ", (result.folder / "report.html").read_text())
    parts = re.search(r"Both (\S+) .*? Kernel machines (\S+) .*? Networks (\S+)", report).groups()
    assert min(map(float, parts)) > 0.8
    assert float(parts[0]) == pytest.approx(result.metrics["uf1"], abs=1e-3)


def test_the_ensemble_gives_a_mirror_image_the_same_probabilities(bands):
    method = jfer.load_config("flow-ensemble", QUICK["flow-ensemble"])
    state, scores = first_fold(method, bands, alone=True)
    mirrored = bands["flow"][:6, :, ::-1] * np.float32([-1, 1])
    features = method.extractor().from_arrays("flow", mirrored)
    np.testing.assert_allclose(method.score(state, features, {}), scores, atol=1e-4)
    np.testing.assert_allclose(scores.sum(1), 1, rtol=1e-5)
    assert not same(*(network.trained.params for network in state.networks))


def test_without_networks_a_class_unseen_in_training_is_never_predicted(bands):
    bands["label"] = np.where(bands["subject"] == TESTED, 2, bands["label"] % 2)
    state, scores = first_fold(jfer.load_config("flow-ensemble", KERNELS), bands, alone=True)
    assert state.networks == ()
    assert not scores[:, 2].any()


@pytest.mark.parametrize("task_name", ["classes", "units", "values"])
@pytest.mark.parametrize("share", [0, 1])
def test_the_inner_choice_takes_either_part_alone_if_the_other_misleads(task_name, share):
    labels = np.arange(12) % 2
    right, wrong = 0.35 + 0.3 * np.eye(2)[labels], np.eye(2)[1 - labels]
    method, task = jfer.load_config("flow-ensemble", {"task": task_name}), task_named(task_name)
    parts = (wrong, right) if share else (right, wrong)
    fitted = FittedParts(KernelEnsemble((), np.ones(0), np.ones(2)), (FLOW_NETWORK,), *parts)
    targets = np.eye(2)[labels] if task.is_multi_target else labels
    assert method._choose(fitted, targets, task.numbered(2)).share == share


@pytest.mark.parametrize(("given", "power"), [("auto", 1), (0.25, 0.25)])
def test_the_inner_choice_takes_the_prior_that_mends_a_bias(given, power):
    labels = np.repeat([0, 1], [8, 2])
    biased = np.array([[0.22, 0.78], [0.1, 0.9]])[labels]
    method = jfer.load_config("flow-ensemble", {"kernels.prior": given})
    fitted = FittedParts(KernelEnsemble((), np.ones(0), np.ones(2)), (), biased, biased)
    state = method._choose(fitted, labels, task_named("classes").numbered(2))
    np.testing.assert_allclose(state.kernels.prior, [1, 0.25**power])


def test_flow_arrays_are_not_enlarged_and_keep_their_own_strain(rng):
    extractor = jfer.load_config("sssnet").extractor()
    given = rng.integers(256, size=(2, 28, 28, 3), dtype=np.uint8)
    np.testing.assert_array_equal(extractor.from_arrays("flow", given), given)
    assert extractor.from_arrays("flow", np.zeros((2, 80, 70, 2))).shape == (2, 64, 64, 3)
    with pytest.raises(jfer.JferError, match="cannot start from 'features'"):
        extractor.from_arrays("features", np.zeros((2, 9)))


@pytest.mark.parametrize("name", QUICK)
def test_nothing_of_a_test_subject_is_fitted(name, clips):
    method = jfer.load_config(name, QUICK[name] | {"train.epochs": 1})
    assert not pixels_leak(method, clips, or_labels=True)


def test_leaks_in_the_kernel_machines_would_be_caught(clips, monkeypatch):
    method = jfer.load_config("flow-ensemble", KERNELS)
    assert pixels_leak(jfer.load_config(method, {"protocol.fit_on": "all"}), clips)
    monkeypatch.setattr(Samples, "rows", lambda self, mask: np.arange(len(mask)))
    assert labels_leak(method, clips)
