import os
import tempfile

# Before JAX starts. Three devices divide neither 68 folds nor most sample counts.
os.environ["JAX_NUM_CPU_DEVICES"] = "3"
if "PYTEST_XDIST_WORKER" not in os.environ:  # workers share their parent's compiled code
    _cache = tempfile.TemporaryDirectory(prefix="jfer-tests-")
    os.environ["JFER_CACHE_DIR"] = _cache.name

import hypothesis
import jax
import numpy as np
import pytest
from helpers import write_vgg

import jfer
from jfer.datasets import synthetic

jfer.configure()
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=30, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _scratch_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def clips():
    """Synthetic frames: four subjects, three classes, two clips of each."""
    return synthetic.draw_dataset(subjects=4, repeats=2, frames=5)


@pytest.fixture(scope="session")
def manifest(clips, tmp_path_factory):
    return synthetic.write_dataset(tmp_path_factory.mktemp("clips"), clips)


@pytest.fixture(scope="session")
def vgg_file(tmp_path_factory):
    return write_vgg(tmp_path_factory.mktemp("weights"))


@pytest.fixture
def flows(rng):
    """Noisy flows of five subjects, in which each class moves its own band of rows."""
    label = np.tile([0, 1, 2], 15)
    flow = rng.normal(size=(45, 28, 28, 2)).astype(np.float32)
    for row, band in enumerate(label):
        flow[row, 9 * band : 9 * band + 9] += 3
    return {"flow": flow, "label": label, "subject": np.repeat(list("abcde"), 9)}


@pytest.fixture
def compilations():
    """A list that grows with each compilation, whether or not the disk cache answers it."""
    seen = []

    def listen(event, duration, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            seen.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
