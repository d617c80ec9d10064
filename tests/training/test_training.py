import shutil

import chex
import jax
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.flatten_util import ravel_pytree

from jfer import JferError
from jfer.config import ComputeSettings, TrainSettings
from jfer.methods.flow.flow_autoencoder import AutoencoderSettings
from jfer.training import loop
from jfer.training.batches import Job
from jfer.training.splits import subject_parts

NETWORK = AutoencoderSettings(filters=(4, 2))
IDS = np.array([f"clip{row}" for row in range(20)])
SETTINGS = TrainSettings(epochs=4, batch_size=8)


@pytest.fixture
def images(rng):
    return rng.random((20, 8, 8), np.float32)


@pytest.fixture
def jobs():
    """Of different sizes, so that some take fewer steps."""
    return [Job.of(0, IDS, np.arange(20) >= held_out) for held_out in (1, 2, 6, 13)]


def test_the_loop_equals_plain_optax(images, jobs):
    trained = loop.train_models(NETWORK, jobs, images, SETTINGS)
    adam, start = optax.adam(1e-3), jax.jit(loop.Initializer(NETWORK))

    @jax.jit
    def step(params, moments, batch):
        gradient = jax.value_and_grad(lambda p: NETWORK.loss(loop.bind(NETWORK, p), batch, None))
        loss, grads = gradient(params)
        updates, moments = adam.update(grads, moments)
        return optax.apply_updates(params, updates), moments, loss

    for job, result in zip(jobs[::3], trained[::3]):
        params, losses = start(job.key, {})["params"], []
        moments = adam.init(params)
        for rows in job.batches(0, 4 * job.steps_per_epoch(8), 8):
            params, moments, loss = step(params, moments, images[rows])
            losses.append(loss)
        chex.assert_trees_all_close(result.params, params, atol=1e-5)
        np.testing.assert_allclose(result.losses, np.reshape(losses, (4, -1)).mean(1), rtol=1e-5)


def test_68_folds_in_one_vmap_match_one_fold_at_a_time_over_ten_steps(rng, monkeypatch):
    monkeypatch.setattr(jax, "local_device_count", lambda: 1)
    images, ids = rng.random((68, 28, 28), np.float32), np.arange(68).astype(str)
    jobs = [Job.of(0, ids, np.arange(68) != subject) for subject in range(68)]
    network, ten_steps = AutoencoderSettings(), TrainSettings(epochs=1, batch_size=7)
    assert jobs[0].steps_per_epoch(7) == 10

    one_vmap = ComputeSettings(group_size=68)
    together = loop.train_models(network, jobs, images, ten_steps, compute=one_vmap)
    for job, mapped in zip(jobs, together):
        (alone,) = loop.train_models(network, [job], images, ten_steps)
        gaps = np.abs(ravel_pytree(mapped.params)[0] - ravel_pytree(alone.params)[0])
        # Ten steps move a weight by up to 1e-2. Adam magnifies rounding in a few of them.
        assert gaps.mean() < 5e-5
        np.testing.assert_allclose(mapped.losses, alone.losses, rtol=1e-4)


def test_a_model_depends_on_its_training_rows_alone(images, jobs, rng):
    kept = rng.permutation(jobs[2].rows)
    on_their_own = Job.of(0, IDS[kept], np.ones(len(kept), bool))
    chex.assert_trees_all_close(
        loop.train_models(NETWORK, [on_their_own], images[kept], SETTINGS)[0],
        loop.train_models(NETWORK, jobs, images, SETTINGS)[2],
        atol=1e-5,
    )


def test_resuming_is_exact_and_repeats_no_step(images, jobs, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_SECONDS_PER_CALL", 0)
    options = {"compute": ComputeSettings(checkpoint_seconds=0), "folder": tmp_path / "saved"}

    def interrupt(stage, done, total):
        if done == 5 + 5 + 5 + 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        loop.train_models(NETWORK, jobs, images, SETTINGS, progress=interrupt, **options)
    monkeypatch.undo()
    steps = []
    resumed = loop.train_models(
        NETWORK, jobs, images, SETTINGS, progress=lambda *now: steps.append(now[1]), **options
    )
    assert steps[0] == 19
    chex.assert_trees_all_equal(resumed, loop.train_models(NETWORK, jobs, images, SETTINGS))
    # Looked up by job: any of them, in any order, and no data is needed to finish.
    some = loop.train_models(NETWORK, jobs[:0:-2], images * np.nan, SETTINGS, **options)
    chex.assert_trees_all_equal(some, resumed[:0:-2])


def test_a_damaged_checkpoint_is_named(images, jobs, tmp_path):
    loop.train_models(NETWORK, jobs, images, SETTINGS, folder=tmp_path)
    shutil.rmtree(next(tmp_path.glob("*/state")))
    with pytest.raises(JferError, match="cannot be read"):
        loop.train_models(NETWORK, jobs, images, SETTINGS, folder=tmp_path)


def test_a_diverged_loss_is_an_error(images, jobs):
    with pytest.raises(JferError, match="no longer finite"):
        loop.train_models(NETWORK, jobs, images * np.nan, SETTINGS)


def test_more_epochs_trace_and_compile_nothing_new(images, jobs, compilations):
    class Counted(AutoencoderSettings):
        loss = chex.assert_max_traces(AutoencoderSettings.loss, n=2)  # to size it, and to run

    loop.train_models(Counted(filters=(2, 2)), jobs, images, SETTINGS)
    assert compilations
    compilations.clear()
    loop.train_models(Counted(filters=(2, 2)), jobs, images, TrainSettings(epochs=99, batch_size=8))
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
