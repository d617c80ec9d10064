"""Whatever goes wrong ends in recovery or a clear error, and never in a wrong score."""

import contextlib
import errno
import os
import resource
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import chex
import jax
import numpy as np
import pytest
from helpers import QUICK_FISHER, command
from networks import METHOD, fit, folds, samples  # noqa: F401

import jfer
from jfer import runtime
from jfer.extraction import cache
from jfer.training.cohort import Cohort

SLOW_SAVES = jfer.load_config(METHOD, {"compute.checkpoint_seconds": 1e3})
FLAGS = [f"--set={key}={value}" for key, value in QUICK_FISHER.items()]


@contextlib.contextmanager
def files_up_to(size):
    """The system refuses larger writes, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JFER_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def features(clips, **keys):
    return jfer.extract("fisher-top", clips, overrides=QUICK_FISHER | keys)["features"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_the_steps_so_far_and_then_takes_its_course(
    number, samples, folds, monkeypatch
):
    unbroken, advance, taken, seen = fit(samples, folds, SLOW_SAVES), Cohort.advance, [], []

    def signalled(group, stride):
        if len(taken) == 2:
            os.kill(os.getpid(), number)
        result = advance(group, stride)
        taken.append(group.log.steps.sum())
        return result

    usual = signal.signal(number, signal.default_int_handler)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Cohort, "advance", signalled)
        fit(samples, folds, SLOW_SAVES, checkpoints=Path("saved"))
    signal.signal(number, usual)
    resumed = fit(
        samples,
        folds,
        SLOW_SAVES,
        checkpoints=Path("saved"),
        progress=lambda *now: seen.append(now[1]),
    )
    assert len(taken) == 3 and seen[0] == taken[-1]
    chex.assert_trees_all_equal(resumed, unbroken)


def test_groups_shrink_when_the_device_runs_out(samples, folds, monkeypatch):
    together, advance, sizes = fit(samples, folds), Cohort.advance, []

    def limited(group, stride):
        sizes.append(len(group.jobs))
        if len(group.jobs) > room:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return advance(group, stride)

    monkeypatch.setattr(Cohort, "advance", limited)
    room = 2
    chex.assert_trees_all_close(fit(samples, folds), together, rtol=1e-3, atol=1e-4)
    assert list(dict.fromkeys(sizes)) == [5, 2, 1]
    room = 0
    with pytest.raises(jfer.JferError, match="ran out of memory on a single fold"):
        fit(samples, folds)


def test_a_checkpoint_that_cannot_be_written_leaves_the_last_one(samples, folds):
    unbroken, seen = fit(samples, folds, SLOW_SAVES), []
    with contextlib.ExitStack() as limits, pytest.raises(jfer.JferError, match="cannot be written"):
        fit(
            samples,
            folds,
            checkpoints=Path("saved"),
            progress=lambda *now: now[1] and limits.enter_context(files_up_to(600)),
        )
    resumed = fit(
        samples,
        folds,
        SLOW_SAVES,
        checkpoints=Path("saved"),
        progress=lambda *now: seen.append(now[1]),
    )
    assert seen[0] == 5 and len([*Path("saved").iterdir()]) == 2
    chex.assert_trees_all_equal(resumed, unbroken)


def test_no_file_of_a_checkpoint_can_be_cut_short_unnoticed(samples, folds):
    whole, refused = fit(samples, folds, SLOW_SAVES, checkpoints=Path("saved")), 0
    for file in [
        file for file in Path("saved").rglob("*") if file.is_file() and len(file.parts) > 2
    ]:
        content = file.read_bytes()
        file.write_bytes(content[: len(content) // 2])
        try:
            chex.assert_trees_all_equal(fit(samples, folds, checkpoints=Path("saved")), whole)
        except jfer.JferError as error:
            refused += "cannot be read" in str(error)
        file.write_bytes(content)
    assert refused
    next(Path("saved").glob("*.npz")).write_bytes(b"PK")
    chex.assert_trees_all_equal(fit(samples, folds, SLOW_SAVES, checkpoints=Path("saved")), whole)


def test_a_full_disk_is_an_error_and_the_same_command_recovers(manifest, own_cache):
    run = ["run", "fisher-top", "--data", manifest, *FLAGS, "--out"]
    command(*run, "unbroken")
    command("cache", "--clear")
    with files_up_to(3000):
        result = command(*run, "full")
    assert (
        result.exit_code == 2
        and os.strerror(errno.EFBIG) in result.output
        and "full/" in result.output
    )
    assert command(*run, "full").exit_code == 0
    assert (
        Path("full/predictions.csv").read_bytes() == Path("unbroken/predictions.csv").read_bytes()
    )


def test_a_cache_that_cannot_be_used_only_costs_time(clips, own_cache, monkeypatch):
    expected = features(clips)
    for file in own_cache.rglob("*.npz"):
        file.write_bytes(file.read_bytes()[:900])
    np.testing.assert_array_equal(features(clips), expected)
    Path("file").touch()  # nothing can be made below it, even by root
    monkeypatch.setenv("JFER_CACHE_DIR", "file/cache")
    np.testing.assert_array_equal(features(clips), expected)


def test_runs_share_a_cache_that_is_being_cleared(clips, own_cache):
    expected = features(clips)
    with ThreadPoolExecutor(3) as pool:
        running = [pool.submit(features, clips) for _ in range(3)]
        while not all(one.done() for one in running):
            cache.trim(own_cache, -1)
    for one in running:
        np.testing.assert_array_equal(one.result(), expected)


def test_the_cache_drops_what_was_used_longest_ago(clips, own_cache, monkeypatch):
    def folders():
        return {file.path.parent for file in cache.stored_files(own_cache, "features")}

    def extract(follow):  # of crops, so that no aligned faces are kept as well
        features(clips, **{"face.detector": "none", "face.follow": follow})

    extract("auto")
    first = folders()
    extract("never")
    extract("auto")
    size = sum(file.size for file in cache.stored_files(own_cache, "features"))
    monkeypatch.setenv("JFER_CACHE_GB", str(size / 1e9 + 1e-9))
    extract("always")
    assert len(folders()) == 2 and first < folders()
    assert "features: 48 files" in command("cache").output

    (mine := own_cache / "features" / "mine.npz").touch()
    assert "features: 0 files" in command("cache", "--clear").output and mine.exists()


def test_a_gpu_that_jax_cannot_see_is_named(monkeypatch):
    monkeypatch.setattr(runtime, "_GPU_DRIVERS", ())
    assert runtime.describe_devices() == "Using 3 × cpu."
    monkeypatch.setattr(runtime, "_GPU_DRIVERS", (Path(),))
    assert "GPU that JAX cannot see" in runtime.describe_devices()
