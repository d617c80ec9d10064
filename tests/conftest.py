import gc
import os
import tempfile
from pathlib import Path
from unittest import mock

# All of this comes before JAX starts. Workers and subprocesses inherit it.
PLATFORM = os.environ.get("JFER_TEST_PLATFORM", "cpu")
if "PYTEST_XDIST_WORKER" not in os.environ:
    os.environ["JAX_PLATFORMS"] = "cpu" if PLATFORM == "cpu" else f"{PLATFORM},cpu"
    os.environ["JAX_NUM_CPU_DEVICES"] = "3"  # which divide neither 68 folds nor most sample counts
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the workers share an accelerator
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"  # and the cores
    if PLATFORM == "cpu":
        # On small arrays, optimising code costs far more than running it. The fixture `optimised`
        # compiles as for users, and XLA_FLAGS=--xla_backend_optimization_level=3 does for all.
        _flags = os.environ.get("XLA_FLAGS", "")
        os.environ["XLA_FLAGS"] = f"--xla_backend_optimization_level=0 {_flags}".strip()
    else:
        os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"  # the references are float32 or more
    # All compiled code is kept, also for the next run. `pytest --cache-clear` starts cold.
    _compiled = Path(__file__).parents[1] / ".pytest_cache" / "d" / "compiled"
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(_compiled)
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "1"  # source lines for XLA's profiler
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each subprocess would compile jfer again
    _cache = tempfile.TemporaryDirectory(prefix="jfer-tests-")
    os.environ["JFER_CACHE_DIR"] = _cache.name

gc.set_threshold(100_000)  # as the command line does

import shape_checks

shape_checks.install()

import hypothesis
import jax
import numpy as np
import pytest
import xxhash
from helpers import one_training_program, write_vgg
from jax._src import compiler

import jfer
from jfer.datasets import synthetic
from jfer.faces import haar

jfer.configure()
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=30, database=None
)
hypothesis.settings.load_profile("seeded")

SLOWEST_FIRST = ("methods", "deployment", "training", "parallel", "evaluation", "cli", "studies")


def pytest_collection_modifyitems(items):
    """Start with the slow folders and end with the doctests, so that workers finish together."""

    def rank(item):
        folder = item.path.parent.name
        place = SLOWEST_FIRST.index(folder) if folder in SLOWEST_FIRST else len(SLOWEST_FIRST)
        return isinstance(item, pytest.DoctestItem), place

    items.sort(key=rank)


@pytest.fixture(autouse=True)
def _scratch_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True, scope="session")
def _search_each_picture_for_faces_once():
    """Many tests read the same clips, and OpenCV's search would be most of that work."""
    found, search = {}, haar._boxes

    def boxes(cascade, image, *options, **named):
        pixels = image.shape, xxhash.xxh128_digest(image.tobytes())
        key = (cascade, *pixels, *options, *named.items())
        if key not in found:
            found[key] = search(cascade, image, *options, **named)
        return found[key].copy()

    with mock.patch.object(haar, "_boxes", boxes):
        yield


@pytest.fixture
def one_program():
    with one_training_program():
        yield


@pytest.fixture
def optimised(monkeypatch):
    """Compile at XLA's default level, as for users.

    Compiling takes about twice as long, and the code runs at least three times as fast. So it
    suits checks of a hand-tuned form against its reference, and tests that train for long.
    """
    usual = compiler.get_compile_options

    def get_compile_options(*arguments, **keywords):
        options = usual(*arguments, **keywords)
        options.executable_build_options.debug_options.xla_backend_optimization_level = 3
        return options

    monkeypatch.setattr(compiler, "get_compile_options", get_compile_options)
    flags = os.environ.get("XLA_FLAGS", "")
    monkeypatch.setenv("XLA_FLAGS", f"{flags} --xla_backend_optimization_level=3".strip())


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
