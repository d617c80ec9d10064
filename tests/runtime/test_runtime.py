"""JAX's settings, the caches and the memory limits of a process."""

import contextlib
import os
import socket
from pathlib import Path

import jax
import joblib
import numpy as np
import pytest
from helpers import command, python

import jfer
from jfer.extraction import cache
from jfer.parallel.threads import map_heads
from jfer.runtime import compiled, fixed_jax_settings, host_memory, limits, settings

UNUSUAL = {
    "jax_enable_x64": True,
    "jax_threefry_partitionable": False,
    "jax_default_prng_impl": "rbg",
    "jax_random_seed_offset": 3,
    "jax_legacy_random_uniform": False,
    "jax_default_matmul_precision": "bfloat16",
    "jax_numpy_rank_promotion": "raise",
    "jax_numpy_dtype_promotion": "strict",
    "jax_disable_jit": True,
    "jax_disable_most_optimizations": True,
}


@contextlib.contextmanager
def unusual_settings():
    """For the whole process, as environment variables set them."""
    usual = jax.config.values
    try:
        for name, value in UNUSUAL.items():
            jax.config.update(name, value)
        yield
        assert UNUSUAL.items() <= jax.config.values.items()
    finally:
        for name in UNUSUAL:
            jax.config.update(name, usual[name])


def draw(*_):
    return np.asarray(jax.random.uniform(jax.random.key(0), (2, 3)) + np.arange(3))


def test_the_fixed_settings_are_jaxs_defaults():
    usual = jax.config.values
    with fixed_jax_settings():
        changed = {name for name, value in jax.config.values.items() if value != usual[name]}
    assert all(name.startswith("jax_transfer_guard") for name in changed)  # None means "allow"
    assert settings._FIXED.keys() <= usual.keys()


def test_fixed_settings_override_the_process_and_the_thread_and_reach_workers():
    expected = draw()
    with unusual_settings(), jax.default_prng_impl("rbg"), jax.enable_x64():
        found = [
            fixed_jax_settings()(draw)(),
            *map_heads(draw, range(2), workers=2),
        ]
    for one in found:
        np.testing.assert_array_equal(one, expected, strict=True)


class Noise(jfer.Extractor):
    def pick(self, span):
        return [span.apex]

    def gather(self, faces):  # in a worker thread
        return faces[0, :2, :3] + draw()

    def __call__(self, faces):
        return faces.ravel() + jax.random.normal(jax.random.key(1), (6,))


class Guess(jfer.Method):
    """Each of its steps draws random numbers."""

    def extractor(self):
        return Noise()

    def fit(self, samples, folds, workspace):
        for fold in folds:
            yield np.asarray(jax.random.normal(jax.random.key(fold.seed), (6, 3)))

    def predict(self, features, state):
        return features @ state / 99 + jax.random.normal(jax.random.key(2), (3,))


def test_no_entry_point_depends_on_the_users_settings(clips, manifest, monkeypatch):
    method = Guess(method="guess", face={"size": 16})

    def results(name):
        monkeypatch.setenv("JFER_CACHE_DIR", name)
        jfer.train(method, clips, out=f"{name}-model", calibrate=False)
        model = jfer.load_model(f"{name}-model", method=Guess)
        score = f"score_{model.classes[0]}"
        return [
            jfer.extract(method, clips)["features"],
            jfer.evaluate(method, clips, out=f"{name}-run").predictions[score],
            model.predict(clips, scores=True)[score],
        ]

    with unusual_settings():
        found = results("unusual")
    for one, expected in zip(found, results("usual"), strict=True):
        np.testing.assert_array_equal(one, expected, strict=True)


def test_a_users_own_mapping_follows_their_settings():
    def uniform(seed):
        return jax.random.uniform(jax.random.key(seed), (2,))

    seeds = np.arange(2, dtype=np.int32)
    for partitionable in (True, False):
        with jax.threefry_partitionable(partitionable):
            np.testing.assert_array_equal(jfer.map_folds(uniform, seeds)[1], uniform(1))


def test_jax_replaces_a_truncated_entry_without_a_warning():
    code = """
import pathlib, jax, jfer
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jfer.configure()
jax.monitoring.register_event_listener(lambda name: name.endswith("hits") and print("hit"))
def compute():
    jax.clear_caches()
    print(jax.jit(lambda x: x + 1)(1))
compute()
(entry,) = pathlib.Path("compiled").glob("*-cache")
entry.write_bytes(entry.read_bytes()[:-9])
compute(), compute()
"""
    assert python(code, JFER_CACHE_DIR=".") == ["2", "2", "hit", "2"]


def test_no_cut_or_changed_byte_of_compiled_code_is_ever_loaded(rng):
    store, code = compiled._CheckedCache("compiled", max_size=-1), rng.bytes(200)
    codec, file = compiled.compilation_cache, Path("compiled/key-cache")
    store.put("key", codec.compress_executable(code))
    whole = file.read_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :]):
            file.write_bytes(damaged)
            if store.get("key") is None:
                store.put("key", codec.compress_executable(code))
            assert codec.decompress_executable(store.get("key")) == code


def test_a_joined_process_has_a_device_per_core():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    code = "import jax, jfer; jfer.join_cluster(0, 1); print(len(jax.devices('cpu')))"
    found = python(code, JAX_COORDINATOR_ADDRESS=address, JAX_COORDINATOR_BIND_ADDRESS=address)
    assert found == [str(joblib.cpu_count())]


def test_clearing_leaves_no_face_and_no_draft(manifest, monkeypatch):
    monkeypatch.setenv("JFER_CACHE_DIR", "cache")
    assert command("check", manifest).exit_code == 0
    (sheet,) = Path("cache").rglob("*.png")
    sheet.with_name(f".{sheet.name}.0a.tmp").write_bytes(sheet.read_bytes())
    store = cache.FeatureCache.for_settings(Path("cache"), [])
    store.save("sample", cache.Extracted(np.ones(2), ()))
    (store.entries.path / ".sample.npz.0a.tmp").touch()
    Path("cache/checks/mine.png").touch()
    command("cache", "--clear")
    assert [path.name for path in Path("cache").rglob("*") if path.is_file()] == ["mine.png"]


def test_an_entry_keeps_its_identity():
    store = cache.FeatureCache(cache.CacheFolder(Path("cache")))
    store.save("a", cache.Extracted(np.ones(2), ("note",), np.array([2**64 - 1], np.uint64), True))
    found = store.load("a")
    assert (found.notes, found.identity.tolist(), found.cropped) == (("note",), [2**64 - 1], True)


V1, V2 = "memory.limit_in_bytes", "memory.max"


@pytest.mark.parametrize(
    ("groups", "files", "variables", "expected"),
    [
        ("0::/", {V2: 500}, {}, 500),
        (
            "0::/slurm/job_1/step_0/task_0",
            {f"slurm/job_1/{V2}": 400, f"slurm/job_1/step_0/task_0/{V2}": "max", f"other/{V2}": 1},
            {},
            400,
        ),
        (
            "5:cpu,cpuacct:/a\n4:memory:/slurm/job_1/step_0\n0::/",
            {f"memory/{V1}": 2**63, f"memory/slurm/job_1/{V1}": 300, f"memory/a/{V1}": 1},
            {},
            300,
        ),
        ("4:memory:/docker/id:1", {f"memory/{V1}": 200}, {}, 200),
        ("0::/", {}, {"SLURM_MEM_PER_NODE": "9"}, 9 * 2**20),
        ("0::/", {}, {"SLURM_MEM_PER_CPU": "2", "SLURM_CPUS_ON_NODE": "4"}, 8 * 2**20),
        ("0::/", {V2: "max"}, {"SLURM_MEM_PER_NODE": "0"}, None),
        (None, {}, {}, None),
    ],
)
def test_memory_limits_are_seen(groups, files, variables, expected, monkeypatch):
    monkeypatch.setattr(limits, "_OWN_CGROUPS", Path("groups"))
    monkeypatch.setattr(limits, "_CGROUP_MOUNT", Path("mount"))
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    if groups:
        Path("groups").write_text(f"{groups}\n")
    for name, limit in files.items():
        Path("mount", name).parent.mkdir(parents=True, exist_ok=True)
        Path("mount", name).write_text(f"{limit}\n")
    assert host_memory() == (expected or limits.psutil.virtual_memory().total)
