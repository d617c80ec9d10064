"""Several devices and several processes give the predictions of one."""

import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import chex
import numpy as np
import pytest
from helpers import PROGRAM, ROOT, read_rows
from networks import METHOD, fit, folds, samples  # noqa: F401

import jfer
from jfer.parallel.placement import Placement

NETWORK = [ROOT / "examples" / "flow_network.py", "--set=hidden=4", "--set=train.validation=0.3"]


def start(*arguments, devices=2, **environment):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)} | environment
    line = [*PROGRAM, "run", *map(str, arguments)]
    return subprocess.Popen(
        line, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def start_two(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    places = {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address}
    return [start(*arguments, f"--process={index}/2", **places) for index in range(2)]


def finish(process):
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 0, output
    return output


def wait_for(pattern, process):
    while not any(Path().glob(pattern)):
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.01)


def scores(folder):
    return np.array([float(row["score_0"]) for row in read_rows(f"{folder}/predictions.csv")])


def test_two_processes_share_a_run_and_one_finishes_what_a_kill_left(clips):
    np.savez(
        "clips.npz",
        **clips | {"frames": clips["frames"][:, ::2, 2::4, 2::4], "label": np.arange(24) // 2 % 3},
    )
    arguments = [*NETWORK, "--data=clips.npz", "--set=face.size=16", "--set=train.epochs=30"]
    first, second = map(finish, start_two(*arguments, "--out=two"))
    assert "2 × cpu in process 1 of 2" in second and "Report" in first and "Report" not in second
    for output in (first, second):
        assert "Extracting a share: 12/12" in output and "Scoring folds: 2/2" in output

    pair = start_two(*arguments, "--out=killed", "--set=compute.checkpoint_seconds=0")
    wait_for("killed/checkpoints/process1-*.npz", pair[1])
    pair[1].kill()
    wait_for("killed/checkpoints/process0-*.npz", pair[0])
    pair[0].terminate()
    for process in pair:
        process.communicate()
    assert [process.returncode for process in pair] == [-signal.SIGTERM, -signal.SIGKILL]

    keys, stages = {"hidden": 4, "train.validation": 0.3, "face.size": 16, "train.epochs": 30}, []
    jfer.evaluate(
        NETWORK[0],
        "clips.npz",
        out="killed",
        overrides=keys,
        progress=lambda *now: stages.append(now),
    )
    _, done, total = next(now for now in stages if now[0] == "Training")
    assert 0 < done < total
    jfer.evaluate(NETWORK[0], "clips.npz", out="one", overrides=keys)
    np.testing.assert_allclose(scores("two"), scores("one"), atol=1e-3)
    np.testing.assert_allclose(scores("killed"), scores("one"), atol=1e-3)


@pytest.mark.parametrize("batch_size", [9, 8])
def test_batches_split_over_devices_train_the_same_model(batch_size, samples, folds, monkeypatch):
    """With batch statistics and dropout, and also where the devices do not divide the batch."""
    method = jfer.load_config(METHOD, {"train.batch_size": batch_size, "train.epochs": 3})
    whole, sharing, run = fit(samples, folds[:1], method), set(), Placement.run
    monkeypatch.setattr(
        Placement,
        "run",
        lambda self, *a, **k: sharing.add(self.devices_per_entry) or run(self, *a, **k),
    )
    split = fit(samples, folds[:1], jfer.load_config(method, {"compute.split_batches": "always"}))
    assert sharing == {3}
    chex.assert_trees_all_close(split, whole, rtol=5e-3, atol=5e-3)
