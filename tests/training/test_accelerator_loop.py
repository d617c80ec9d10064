"""The loop and the mapper in their forms for an accelerator, which must equal those for a CPU."""

import threading

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import jfer
from jfer.parallel import memory
from jfer.parallel.mapping import on_devices
from jfer.parallel.placement import Placement
from jfer.platforms import accelerator_forms
from jfer.training import feeding
from jfer.training.checkpoints import CheckpointFolder

SUBJECTS = np.repeat(np.arange(7), [1, 2, 9, 3, 5, 2, 6])  # so that folds differ in their steps
FOLDS = jfer.loso_folds(SUBJECTS)
DATA = np.random.default_rng(0).normal(size=(len(SUBJECTS), 4, 2)).astype(np.float32)


def init(key):
    return nnx.Conv(2, 2, 2, kernel_init=nnx.initializers.uniform(), rngs=nnx.Rngs(key))


def loss(model, batch, key):
    return jnp.mean((nnx.max_pool(model(batch), (2,), (2,)) - batch[:, ::2]) ** 2)


def train(**options):
    options = {"epochs": 3, "batch_size": 4, "validation": 0.3} | options
    trained = jfer.train_folds(0, init, loss, optax.sgd(0.1), DATA, FOLDS, **options)
    outputs = jfer.predict_folds(lambda model, batch: model(batch), trained, DATA, FOLDS)
    return outputs, trained.losses, trained.validation_losses


@pytest.fixture(scope="module")
def in_lockstep():
    with accelerator_forms():
        return train()


def test_folds_in_lockstep_end_as_they_do_one_by_one(in_lockstep):
    chex.assert_trees_all_close(in_lockstep, train(), atol=1e-5)


def test_streamed_batches_are_prefetched_in_their_order(in_lockstep, monkeypatch):
    monkeypatch.setattr(feeding, "fits_on_devices", lambda *_: False)
    monkeypatch.setattr(feeding, "_MOST_SLOTS", 2)
    with accelerator_forms():
        chex.assert_trees_all_close(train(), in_lockstep, atol=1e-6)


def test_training_goes_on_while_a_checkpoint_is_written_and_resumes_exactly(
    in_lockstep, monkeypatch
):
    save, has_gone_on, steps = CheckpointFolder.save, threading.Event(), []

    def slow_save(*arguments):
        assert has_gone_on.wait(600)
        save(*arguments)

    def interrupt(stage, done, total):
        if done:
            has_gone_on.set()
            steps.append(done)
            raise KeyboardInterrupt

    monkeypatch.setattr(CheckpointFolder, "save", slow_save)
    with accelerator_forms():
        with pytest.raises(KeyboardInterrupt):
            train(checkpoints="saved", checkpoint_seconds=0, progress=interrupt)
        resumed = train(checkpoints="saved", progress=lambda *now: steps.append(now[1]))
    assert steps[:2] == [len(FOLDS)] * 2
    chex.assert_trees_all_equal(resumed, in_lockstep)


@pytest.fixture
def groups(monkeypatch):
    """Each call's group size. After two calls, the devices have room for groups of only two."""
    run, sizes = Placement.run, []

    def limited(placement, *arguments, **options):
        sizes.append(placement.group_size)
        if len(sizes) > 2 and placement.group_size > 2:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return run(placement, *arguments, **options)

    monkeypatch.setattr(Placement, "run", limited)
    return sizes


def test_samples_are_grouped_by_their_activations_and_fewer_after_running_out(groups, monkeypatch):
    def widened(sample):
        return jnp.cumsum(jnp.full(1000, sample))[1]

    monkeypatch.setattr(memory, "host_memory", lambda: 4000 * 8 * 4 / 0.6 + 1)
    samples = np.arange(100, dtype=np.float32)
    with accelerator_forms():
        np.testing.assert_array_equal(jfer.map_samples(widened, samples), 2 * samples)
    assert list(dict.fromkeys(groups)) == [8, 4, 2]


def test_weights_on_the_devices_are_not_sent_again():
    weights = on_devices(np.ones(3, np.float32))
    shared = Placement(1, jax.local_device_count(), 1, 1).share(weights)
    for ours, theirs in zip(weights.addressable_shards, shared.addressable_shards):
        assert ours.data.unsafe_buffer_pointer() == theirs.data.unsafe_buffer_pointer()
