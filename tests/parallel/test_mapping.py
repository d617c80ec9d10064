import contextlib

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import python

import jfer
from jfer.parallel import programs
from jfer.platforms import accelerator_forms


@pytest.fixture(params=["cpu", "accelerator"])
def platform(request):
    with contextlib.nullcontext() if request.param == "cpu" else accelerator_forms():
        yield


def collatz_steps(start):
    def step(state):
        return jnp.where(state[0] % 2, 3 * state[0] + 1, state[0] // 2), state[1] + 1

    return jax.lax.while_loop(lambda state: state[0] != 1, step, (start, 0))[1]


@pytest.mark.parametrize("mapper", [jfer.map_folds, jfer.map_samples])
@pytest.mark.parametrize(("count", "group_size"), [(1, 0), (2, 0), (68, 0), (68, 5), (7, 100)])
def test_mapping_equals_a_loop(platform, rng, mapper, count, group_size):
    masks, data = rng.random((count, 9)) < 0.7, rng.random((9, 4))
    weights = {"scale": rng.random(count)}

    def fn(mask, weight, data):
        return {"sum": weight["scale"] * (mask @ data), "count": mask.sum()}

    result = mapper(fn, masks, weights, shared=(data,), group_size=group_size)
    np.testing.assert_allclose(result["sum"], weights["scale"][:, None] * (masks @ data), 1e-5)
    np.testing.assert_array_equal(result["count"], masks.sum(1))


def test_padding_never_feeds_a_function_zeros(platform):
    # Zero would loop for ever.
    assert jfer.map_samples(collatz_steps, np.array([6, 7, 27, 1])).tolist() == [8, 16, 111, 0]


def test_all_devices_are_used_but_no_more_than_folds(monkeypatch):
    used, across = [], programs.program_for
    monkeypatch.setattr(programs, "program_for", lambda *a: used.append(a[2]) or across(*a))
    for count in (2, 68):
        jfer.map_folds(jnp.negative, np.ones(count))
    assert used == [2, 3]


def test_any_number_of_samples_is_compiled_once(compilations):
    @chex.assert_max_traces(n=2)  # for the size of its result, and to compile
    def double(row):
        return 2 * row

    for count in (1, 10, 7000):  # the last takes several chunks
        rows = np.arange(2 * count).reshape(count, 2)
        np.testing.assert_array_equal(jfer.map_samples(double, rows), 2 * rows)
    assert len(compilations) == 1


def test_unequal_or_empty_leading_axes_are_refused():
    with pytest.raises(AssertionError):
        jfer.map_samples(jnp.add, np.ones(3), np.ones(4))
    with pytest.raises(ValueError, match="at least one entry"):
        jfer.map_folds(jnp.negative, np.ones(0))


def test_importing_changes_no_jax_setting_and_configure_does(tmp_path):
    code = """
import jax, joblib
before = dict(jax.config.values)
from jfer import *
print(before.items() <= jax.config.values.items())
configure()
print(len(jax.devices("cpu")) == joblib.cpu_count(), jax.config.jax_compilation_cache_dir)
"""
    compiled = tmp_path / "compiled"
    assert python(code, JFER_CACHE_DIR=str(tmp_path)) == ["True", "True", str(compiled)]
    assert compiled.stat().st_mode & 0o077 == 0


def test_configure_yields_to_the_environment(tmp_path):
    code = "import jax, jfer; jfer.configure()\n"
    code += "print(len(jax.devices('cpu')), jax.config.jax_compilation_cache_dir)"
    chosen = {"JAX_NUM_CPU_DEVICES": "5", "JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    assert python(code, **chosen) == ["5", str(tmp_path)]


@pytest.mark.parametrize("mapper", [jfer.map_folds, jfer.map_samples])
@pytest.mark.parametrize("generator", ["threefry2x32", "rbg"])
def test_random_keys_go_in_and_come_out(mapper, generator):
    def step(given, shared):
        key = jax.random.fold_in(given["key"], jax.random.bits(shared))
        return key, jax.random.normal(key, (2,))

    keys, shared = jax.random.split(jax.random.key(0, impl=generator), 5), jax.random.key(1)
    new_keys, drawn = mapper(step, {"key": keys}, shared=(shared,))
    assert new_keys.dtype == keys.dtype and new_keys.shape == (5,)
    for index in (0, 4):
        key, expected = step({"key": keys[index]}, shared)
        assert new_keys[index] == key
        np.testing.assert_allclose(drawn[index], expected, rtol=1e-6)
