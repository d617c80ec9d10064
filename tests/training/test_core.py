"""The public core, against plain Optax loops."""

import signal
import subprocess
import sys
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import jfer

RNG = np.random.default_rng(0)
X = RNG.normal(size=(68, 4)).astype(np.float32)
DATA = {"x": X, "y": X[:, :2] - X[:, 2:]}
FOLDS = jfer.loso_folds(np.arange(68) % 4)


def init_tree(key):
    return {"w": jax.random.normal(key, (4, 2)), "mlp/~/b": jnp.zeros(2), "power": 2, "key": key}


def apply_tree(tree, batch):
    return batch["x"] @ tree["w"] + tree["mlp/~/b"]


def loss_tree(tree, batch, key):
    return jnp.mean((apply_tree(tree, batch) - batch["y"]) ** tree["power"])


class Module(nnx.Module):
    def __init__(self, rngs, dropout=0.0):
        ramp = lambda key, shape, dtype: jnp.linspace(-1, 1, 8).reshape(shape)  # noqa: E731
        self.norm = nnx.BatchNorm(4, momentum=0.5, rngs=rngs)
        self.dropout = nnx.Dropout(dropout, rngs=rngs)
        self.out = nnx.Linear(4, 2, kernel_init=ramp, rngs=rngs)
        self.calls, self.gain = nnx.Variable(jnp.zeros((), int)), jnp.full(2, 1.5)

    def __call__(self, x):
        self.calls[...] += 1
        return self.out(self.dropout(self.norm(x))) * self.gain


def loss_module(model, batch, key):
    return jnp.mean((model(batch["x"]) - batch["y"]) ** 2)


def train(**changes):
    call = {"key": jax.random.key(0), "init": init_tree, "loss": loss_tree, "data": DATA}
    call |= {"optimizer": optax.adam(0.1), "folds": FOLDS, "epochs": 3, "batch_size": 17}
    return jfer.train_folds(**call | changes)


@pytest.mark.parametrize(("devices", "group_size"), [(1, 68), (3, 0)])
def test_68_folds_match_a_plain_optax_loop_over_ten_steps(devices, group_size, monkeypatch):
    monkeypatch.setattr(jax, "local_device_count", lambda: devices)
    folds = jfer.loso_folds(np.arange(68))
    optimizer = optax.adamw(optax.cosine_decay_schedule(0.05, 10), weight_decay=0.1)
    functions = {"init": lambda key: Module(nnx.Rngs(key)), "loss": loss_module}
    sizes = {"epochs": 10, "batch_size": 67, "group_size": group_size}
    trained = train(**functions, **sizes, optimizer=optimizer, folds=folds)
    outputs = jfer.predict_folds(lambda model, x: model(x), trained, X, folds)

    @nnx.jit
    def step(model, state, batch):
        loss, gradient = nnx.value_and_grad(loss_module)(model, batch, None)
        state.update(model, gradient)
        return loss

    for fold in (0, 30, 67):
        model = Module(nnx.Rngs(0))
        state = nnx.Optimizer(model, optimizer, wrt=nnx.Param)
        batch = {name: rows[folds.train[fold]] for name, rows in DATA.items()}
        losses = [step(model, state, batch) for _ in range(10)]
        np.testing.assert_allclose(trained.losses[fold], losses, rtol=1e-4)
        kinds = nnx.Any(nnx.Param, nnx.BatchStat)
        ours = trained.model(fold)
        chex.assert_trees_all_close(nnx.state(ours, kinds), nnx.state(model, kinds), atol=1e-5)
        assert ours.calls[...] == 10
        model.eval()
        np.testing.assert_allclose(outputs[fold], model(X[fold : fold + 1])[0], atol=1e-4)


def noisy_call(**changes):
    """With random streams in the module, and a key and bfloat16 in the optimiser's state."""
    optimizer = optax.chain(optax.add_noise(0.01, 0.5, 0), optax.adam(0.1, mu_dtype=jnp.bfloat16))
    functions = {"init": lambda key: Module(nnx.Rngs(key), 0.3), "loss": loss_module}
    return train(**functions, optimizer=optimizer, validation=0.3, epochs=6, **changes)


def test_a_killed_call_that_is_repeated_ends_bit_for_bit_as_an_unbroken_one():
    child = f"""
import os, runpy
def kill(stage, done, total):
    if done > total / 3:
        os.kill(os.getpid(), {int(signal.SIGKILL)})
runpy.run_path({__file__!r})["noisy_call"](checkpoints="saved", checkpoint_seconds=0, progress=kill)
"""
    unbroken, steps = noisy_call(), []
    assert subprocess.run([sys.executable, "-c", child], check=False).returncode == -signal.SIGKILL
    resumed = noisy_call(checkpoints="saved", progress=lambda *now: steps.append(now[1]))
    assert steps[-1] / 3 < steps[0] < steps[-1]
    np.testing.assert_array_equal(resumed.losses, unbroken.losses)
    for fold in range(4):
        chex.assert_trees_all_equal(*(nnx.state(one.model(fold)) for one in (resumed, unbroken)))

    # A fold's 17 held-out rows are one batch, and it keeps the epoch at which they were best.
    held_out = {name: rows[resumed.folds.validation[0]] for name, rows in DATA.items()}
    np.testing.assert_allclose(
        loss_module(resumed.model(0), held_out, None), resumed.validation_losses[0].min(), rtol=1e-5
    )
    np.testing.assert_array_equal(resumed.kept_epochs, resumed.validation_losses.argmin(1))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    return folder, train(checkpoints=folder)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("key", {"key": 1}),
        ("data", {"data": DATA | {"y": DATA["y"] + 1}}),
        ("folds", {"folds": jfer.loso_folds(np.arange(68) // 17)}),
        ("validation", {"validation": 0.3}),
        ("epochs", {"epochs": 4}),
        ("batch_size", {"batch_size": 8}),
        ("model", {"init": lambda key: init_tree(key) | {"mlp/~/b": jnp.zeros(1)}}),
        ("loss", {"loss": lambda *arguments: 2 * loss_tree(*arguments)}),
        ("optimizer", {"optimizer": optax.adam(0.1, b2=0.99)}),
    ],
)
def test_another_call_is_refused_by_name(name, change, saved):
    with pytest.raises(jfer.JferError, match=f"differs in its {name}"):
        train(checkpoints=saved[0], **change)


def test_a_raw_key_and_a_renamed_loss_are_the_same_call(saved):
    folder, first = saved
    again = train(checkpoints=folder, key=jax.random.PRNGKey(0), loss=lambda *a: loss_tree(*a))
    chex.assert_trees_all_equal(again.model("2"), first.model(2))


def test_a_fold_depends_on_its_own_training_rows_alone(saved):
    test = FOLDS.test[2]
    data = {name: np.where(test[:, None], np.nan, rows) for name, rows in DATA.items()}
    split = jfer.Folds(~test, test)
    alone = train(data=data, folds=split)
    np.testing.assert_allclose(alone.losses[0], saved[1].losses[2], rtol=1e-6)
    with pytest.raises(jfer.JferError, match="51 rows, such as row 0, are tested by no fold"):
        jfer.predict_folds(apply_tree, alone, DATA, split)
    outputs = jfer.predict_folds(apply_tree, alone, DATA, split, rows=test)
    np.testing.assert_allclose(outputs, apply_tree(alone.model(0), DATA)[test], atol=1e-6)


def test_optimisers_may_label_accumulate_and_watch_the_loss():
    hyper = optax.inject_hyperparams(optax.sgd)(optax.linear_schedule(0.2, 0.1, 9))
    parts = {"w": optax.MultiSteps(hyper, 2).gradient_transformation(), "b": optax.set_to_zero()}
    by_label = optax.multi_transform(parts, {"w": "w", "b": "b"})
    trained = train(
        init=lambda key: {"w": jnp.zeros((4, 2)), "b": jnp.zeros(2)},
        loss=lambda p, b, key: jnp.mean((b["x"] @ p["w"] + p["b"][None] - b["y"]) ** 2),
        optimizer=optax.chain(by_label, optax.contrib.reduce_on_plateau()),
        batch_size=100,  # more than a fold has
        epochs=20,
        checkpoints="saved",
    )
    assert not trained.model(0)["b"].any()
    assert (trained.losses[:, -1] < 0.2 * trained.losses[:, 0]).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"loss": lambda tree, batch, key: batch["y"]}, r"scalar, not of shape \(17, 2\)"),
        ({"loss": lambda *a: (loss_tree(*a), {})}, "not a tuple"),
        ({"data": DATA | {"y": X[1:]}}, r"data\['y'\] has 67 rows"),
        ({"data": DATA | {"y": X.astype(str)}}, "not numbers"),
        ({"optimizer": optax.adam}, "Optax transformation"),
        ({"init": lambda key: {"f": jnp.tanh}}, "tree of arrays"),
        ({"epochs": 0}, "`epochs` cannot be 0"),
        ({"key": np.zeros((3, 2), np.uint32)}, "one random key"),
        ({"validation": 0.9}, "share from 0 to 0.5"),
        ({"validation": FOLDS.test}, "both validates on and tests"),
        ({"checkpoints": "."}, "something other than checkpoints"),
    ],
)
def test_a_faulty_argument_is_named(change, message):
    Path("notes.txt").touch()
    with pytest.raises(jfer.JferError, match=message):
        train(**change)


def test_faulty_folds_and_outputs_are_named(saved):
    with pytest.raises(jfer.JferError, match="'0' both trains on and tests row 0"):
        jfer.Folds(np.ones((4, 68), bool), FOLDS.test)
    with pytest.raises(jfer.JferError, match="not row numbers"):
        jfer.Folds([[0, 1]], [[2, 3]])
    with pytest.raises(jfer.JferError, match="Row 1 has no subject"):
        jfer.loso_folds([1, np.nan, 2])
    with pytest.raises(jfer.JferError, match="rows that they were trained on"):
        jfer.predict_folds(apply_tree, saved[1], DATA, jfer.loso_folds(np.arange(68) // 17))
    with pytest.raises(jfer.JferError, match="a row per sample"):
        jfer.predict_folds(lambda tree, batch: batch["x"].sum(0), saved[1], DATA, FOLDS)
