"""A finished run is given again from its folder, unless anything in its files would change."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from probes import Nearest

import jfer
from jfer.evaluation.inputs import ExperimentInputs
from jfer.store import run_folder

ROWS = np.arange(12)
DATA = {
    "features": np.random.default_rng(0).normal(size=(12, 4)).astype(np.float32),
    "label": np.array(["=a", "b"])[ROWS % 2],
    "subject": ROWS // 4,
    "camera": ROWS % 3,
}


@pytest.fixture
def extractions(monkeypatch):
    """An entry for each time that features are computed or read."""
    calls, extract = [], ExperimentInputs.extract
    monkeypatch.setattr(ExperimentInputs, "extract", lambda *a: calls.append(1) or extract(*a))
    return calls


def assert_same(first, again):
    assert first.metrics == again.metrics and first.task == again.task
    for name in ("predictions", "folds", "seconds", "outputs"):
        np.testing.assert_equal(getattr(again, name), getattr(first, name))
    np.testing.assert_equal(again.pooled[1:], first.pooled[1:])


def test_a_moved_run_gives_the_same_result_and_writes_nothing(extractions):
    first = jfer.evaluate(Nearest(seeds=2), DATA, by="camera", out="run")
    shutil.copytree("run", "moved")
    written = Path("moved/report.html").stat().st_mtime_ns
    assert_same(first, jfer.evaluate(Nearest(seeds=2), DATA, by="camera", out="moved"))
    assert len(extractions) == 1 and Path("moved/report.html").stat().st_mtime_ns == written


def test_samples_that_could_not_be_used_stay_out(extractions, rng):
    frames = rng.integers(256, size=(12, 2, 8, 8), dtype=np.uint8)
    frames[1] = 0
    data = {"frames": frames, "label": DATA["label"], "subject": DATA["subject"]}
    first = jfer.evaluate(Nearest(), data, out="run")
    assert first.metrics["samples"] == 11
    assert_same(first, jfer.evaluate(Nearest(), data, out="run"))
    assert len(extractions) == 1


def test_whatever_would_change_a_file_is_noticed(extractions, monkeypatch):
    def run(data=DATA):
        return jfer.evaluate(Nearest(), data, by="camera", out="run").metrics

    run()
    assert list(run(DATA | {"camera": ROWS % 2})["per_column"]["camera"]) == ["0", "1"]
    run()
    Path("run/metrics.json").unlink()
    run()
    monkeypatch.setattr(run_folder, "versions", lambda: {"av": "newer"})
    run()
    assert len(extractions) == 5


def test_a_finished_sweep_reads_no_features_for_its_cells_or_its_nested_choice(extractions):
    def sweep():
        return jfer.sweep(Nearest(), DATA, grid={"face.size": [32, 64]}, out="sweep")

    first = sweep()
    assert len(extractions) == 4
    assert sweep().nested == first.nested and len(extractions) == 4
