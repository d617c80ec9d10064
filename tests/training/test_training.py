import shutil

import chex
import jax
import numpy as np
import optax
import pytest
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st

from jfer import JferError
from jfer.config import ComputeSettings, Settings, TrainSettings
from jfer.training import loop
from jfer.training.batches import Job
from jfer.training.rates import Rates
from jfer.training.splits import subject_parts
from jfer.training.steps import Initializer, Learner
from jfer.training.variables import bind


class Dense(Settings):
    """An autoencoder that is quick to compile."""

    def build(self, rngs):
        return nnx.Linear(8, 8, kernel_init=nnx.initializers.uniform(), rngs=rngs)

    def loss(self, model, batch, key):
        return ((model(batch) - batch) ** 2).mean()


NETWORK = Dense()
IDS = np.array([f"clip{row}" for row in range(20)])
SETTINGS = TrainSettings(epochs=4, batch_size=8)


@pytest.fixture
def images(rng):
    return rng.random((20, 8, 8), np.float32)


@pytest.fixture
def jobs():
    """Of different sizes, so that some take fewer steps."""
    return [Job.of(0, IDS, np.arange(20) >= held_out) for held_out in (1, 2, 6, 13)]


def train(*arguments, **options):
    return list(loop.train_jobs(*arguments, **options))


def test_the_train_keys_give_plain_optax_with_a_cosine_and_an_l2_penalty(images, jobs):
    settings = TrainSettings(epochs=4, batch_size=8, schedule="cosine", weight_decay=0.1)
    job, result = jobs[3], train(NETWORK, jobs, images, settings)[3]
    rate = optax.cosine_decay_schedule(1e-3, 4)
    adam = optax.chain(optax.add_decayed_weights(0.1), optax.adam(rate))

    @jax.jit
    def step(params, moments, batch):
        gradient = jax.value_and_grad(lambda p: NETWORK.loss(bind(NETWORK, p), batch, None))
        loss, grads = gradient(params)
        updates, moments = adam.update(grads, moments, params)
        return optax.apply_updates(params, updates), moments, loss

    start = jax.jit(Initializer(Learner(NETWORK)))(job.key, Rates(0.0, 0.0, 1), {})
    params, losses = start.variables.params, []
    moments = adam.init(params)
    for rows in job.batches(0, 4, 8):
        params, moments, loss = step(params, moments, images[rows])
        losses.append(loss)
    chex.assert_trees_all_close(result.params, params, atol=1e-5)
    np.testing.assert_allclose(result.losses, losses, rtol=1e-5)


def test_a_model_depends_on_its_training_rows_alone(images, jobs, rng):
    kept = rng.permutation(jobs[2].rows)
    on_their_own = Job.of(0, IDS[kept], np.ones(len(kept), bool))
    chex.assert_trees_all_close(
        train(NETWORK, [on_their_own], images[kept], SETTINGS)[0],
        train(NETWORK, jobs, images, SETTINGS)[2],
        atol=1e-5,
    )


def test_resuming_is_exact_and_repeats_no_step(images, jobs, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_SECONDS_PER_CALL", 0)
    options = {"compute": ComputeSettings(checkpoint_seconds=0), "checkpoints": tmp_path / "saved"}

    def interrupt(stage, done, total):
        if done == 5 + 5 + 5 + 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(NETWORK, jobs, images, SETTINGS, progress=interrupt, **options)
    monkeypatch.undo()
    steps = []
    resumed = train(
        NETWORK, jobs, images, SETTINGS, progress=lambda *now: steps.append(now[1]), **options
    )
    assert steps[0] == 19
    chex.assert_trees_all_equal(resumed, train(NETWORK, jobs, images, SETTINGS))
    # Looked up by job: any of them, in any order, and no data is needed to finish.
    some = train(NETWORK, jobs[:0:-2], images * np.nan, SETTINGS, **options)
    chex.assert_trees_all_equal(some, resumed[:0:-2])


def test_a_damaged_checkpoint_is_named(images, jobs, tmp_path):
    train(NETWORK, jobs, images, SETTINGS, checkpoints=tmp_path)
    shutil.rmtree(next(tmp_path.glob("*/state")))
    with pytest.raises(JferError, match="cannot be read"):
        train(NETWORK, jobs, images, SETTINGS, checkpoints=tmp_path)


def test_a_diverged_loss_is_an_error(images, jobs):
    with pytest.raises(JferError, match="no longer finite"):
        train(NETWORK, jobs, images * np.nan, SETTINGS)


def test_more_epochs_trace_and_compile_nothing_new(images, jobs, compilations):
    class Counted(Dense):
        loss = chex.assert_max_traces(Dense.loss, n=2)  # to size it, and to run

    train(Counted(), jobs, images, SETTINGS)
    assert compilations
    compilations.clear()
    train(Counted(), jobs, images, TrainSettings(epochs=99, batch_size=8))
    assert not compilations


@given(st.integers(1, 20), st.integers(1, 25), st.integers(1, 11))
def test_each_epoch_shows_all_training_rows_and_no_others(count, batch_size, cut):
    job = Job.of(0, IDS, np.arange(20) < count)
    per_epoch = job.steps_per_epoch(batch_size)
    batches = job.batches(0, 12 * per_epoch, batch_size)
    for epoch in batches.reshape(12, -1):
        assert sorted(epoch[:count]) == sorted(set(epoch)) == list(range(count))
    np.testing.assert_array_equal(job.batches(cut, 12, batch_size), batches[cut:12])


@given(st.lists(st.sampled_from("abcdefghij"), min_size=1), st.integers(2, 6))
def test_parts_keep_subjects_whole_in_any_row_order(subjects, parts):
    subjects = np.array(subjects)
    part_of = subject_parts(subjects, parts, seed=0)
    assert len(set(zip(subjects, part_of))) == len(set(subjects))
    assert set(part_of) == set(range(min(parts, len(set(subjects)))))
    np.testing.assert_array_equal(subject_parts(subjects[::-1], parts, seed=0), part_of[::-1])


def test_large_models_take_turns_on_a_core_with_one_program(images, jobs, monkeypatch):
    together, sizes, advance = train(NETWORK, jobs, images, SETTINGS), set(), loop.Cohort.advance

    def watched(cohort, steps):
        sizes.add((len(cohort.jobs), cohort.placement.devices, cohort.placement.slots))
        return advance(cohort, steps)

    monkeypatch.setattr(loop, "_STATE_BYTES_PER_CORE", 1)
    monkeypatch.setattr(loop.Cohort, "advance", watched)
    chex.assert_trees_all_close(train(NETWORK, jobs, images, SETTINGS), together, atol=1e-6)
    assert sizes == {(3, 3, 1), (1, 3, 1)}
