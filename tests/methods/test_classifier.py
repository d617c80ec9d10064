"""A classifier's hooks; and through it, batch statistics, validation, groups and streaming."""

import dataclasses

import chex
import jax
import numpy as np
import optax
import pytest
from flax import nnx
from networks import METHOD, Linear, fit, folds, samples  # noqa: F401

import jfer
from jfer.methods.contract import Workspace
from jfer.parallel import memory
from jfer.tasks.classes import Classes
from jfer.training import loop
from jfer.training.logs import best_epoch


def test_the_kept_weights_are_those_of_the_best_epoch_on_held_back_subjects(samples, folds):
    epochs = []
    for fold, state in zip(folds, fit(samples, folds)):
        job = samples.job(fold, validation=0.25)
        parts = [set(samples.groups[rows]) for rows in (job.rows, job.held_out, fold.test)]
        assert sum(map(len, parts)) == len(set.union(*parts)) == 5

        scores = METHOD.score(state, samples.features[job.held_out], {})
        labels = samples.labels[job.held_out]
        measured = -np.log(scores[np.arange(len(labels)), labels]).mean()
        epochs.append(best_epoch(state.validation))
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
    monkeypatch.setattr(loop, "models_at_once", lambda *sizes: 2)
    method = jfer.load_config(METHOD, {"compute.checkpoint_seconds": 1e3})
    states = method.fit(samples, folds, Workspace(tmp_path / "saved"))
    first = next(states)  # the run ends here, with one more of its group trained
    seen = []
    rest = fit(
        samples,
        folds[1:],
        method,
        checkpoints=tmp_path / "saved",
        progress=lambda *now: seen.append(now[1]),
    )
    assert seen[0] == 8 * samples.job(folds[1], validation=0.25).steps_per_epoch(8)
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
    weights = Classes.numbered(4).network_constants(labels, balance=True)["class_weights"]
    np.testing.assert_allclose(weights[[0, 2, 3]], expected, rtol=1e-6)


def with_hooks(**hooks):
    train = {"epochs": 3, "batch_size": 8, "learning_rate": 0.1}
    return type("Hooked", (Linear,), {"__module__": __name__, **hooks})(method="x", train=train)


def test_an_optimizer_hook_of_sgd_at_zero_leaves_the_weights(samples, folds):
    def network(self, shape, classes, rngs):
        model = Linear.network(self, shape, classes, rngs)
        model.out.kernel[...] = jax.numpy.full((12, 3), 0.25)
        return model

    method = with_hooks(network=network, optimizer=lambda self, rate: optax.sgd(0.0))
    (state,) = fit(samples, folds[:1], method)
    weights = state.params["network"]
    assert (weights["out"]["kernel"] == 0.25).all() and not weights["out"]["bias"].any()
    assert (weights["norm"]["scale"] == 1).all()


def test_the_rate_is_optaxs_cosine_schedule_over_each_folds_own_steps(samples, folds):
    def optimizer(self, rate):
        def update(gradient, count, params):  # adds up the present rate and the next
            return optax.tree.full_like(params, rate(count) + rate(count + 1)), count + 1

        return optax.GradientTransformation(lambda params: 0, update)

    method = with_hooks(optimizer=optimizer)
    method = method.model_copy(
        update={"train": method.train.model_copy(update={"schedule": "cosine"})}
    )
    for fold, state in zip(folds, fit(samples, folds, method)):
        steps = np.arange(3 * np.ceil(fold.train.sum() / 8))
        rate = jax.jit(optax.cosine_decay_schedule(0.1, len(steps)))
        expected = np.sum([rate(steps), rate(steps + 1)])
        np.testing.assert_allclose(state.params["network"]["out"]["bias"], expected, rtol=1e-5)


def test_a_loss_hook_changes_the_predictions_of_a_network_with_two_inputs(samples, folds):
    class Halves(nnx.Linear):
        def __call__(self, batch, key):
            return super().__call__(jax.numpy.hstack([batch["left"], batch["right"]]))

    method = with_hooks(
        inputs=lambda self, features: {"left": features[:2] - 50, "right": features[2:] - 50},
        network=lambda self, shape, classes, rngs: Halves(
            shape["left"][0] + shape["right"][0], classes, rngs=rngs
        ),
        loss=lambda self, outputs, targets: Linear.loss(self, outputs, (targets + 1) % 3),
    )
    (state,) = fit(samples, folds[:1], method)
    predicted = method.score(state, samples.features, {}).argmax(1)
    assert (predicted == (samples.labels + 1) % 3).mean() > 0.7


@pytest.mark.parametrize(
    ("name", "hook", "remedy"),
    [
        ("optimiser", lambda self, rate: None, r"def optimizer\(self, rate\)"),
        ("loss_fn", lambda self, outputs, targets: None, r"def loss\(self, outputs, targets\)"),
        ("losses", lambda self, outputs, targets: None, "name it _losses"),
        ("augmentation", lambda self, key, features: None, "def augment"),
        ("optimizer", lambda self: None, r"must be `def optimizer\(self, rate\)"),
        ("loss", lambda self, model, batch, key: None, "must be `def loss"),
        ("loss", lambda self, targets, outputs: None, "must be `def loss"),
        ("loss", lambda self, outputs, targets: outputs.mean(), "a loss per row"),
        ("optimizer", lambda self, rate: optax.adam, "must return an Optax transformation"),
    ],
)
def test_a_faulty_hook_is_refused_with_the_remedy(name, hook, remedy, samples, folds):
    with pytest.raises(jfer.JferError, match=remedy):
        fit(samples, folds, with_hooks(**{name: hook}))


def test_helper_methods_are_allowed():
    method = with_hooks(
        hidden_size=lambda self: 4,
        preprocess=lambda self, features: features + 1,
        inputs=lambda self, features: self.preprocess(features),
    )
    assert method.inputs(1) == 2
