from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

import jfer
from jfer.platforms import accelerator_forms, by_platform, on_cpu


def form(x):
    return by_platform(x, cpu=jax.numpy.cos, accelerator=jax.numpy.sin)


def test_compiled_code_of_one_form_never_serves_the_other():
    jitted, zero = jax.jit(form), np.zeros(1, np.float32)

    def results():
        with ThreadPoolExecutor(1) as pool:
            in_thread = pool.submit(jitted, zero).result()
        mapped = jfer.map_samples(form, zero, group_size=1)
        return [one.item() for one in (jitted(zero), in_thread, mapped)]

    usual = [float(on_cpu())] * 3
    assert results() == usual
    with accelerator_forms():
        assert results() == [0.0] * 3
    assert results() == usual


def test_the_form_follows_the_platform_that_is_compiled_for():
    for platform, operation in {"cpu": "cosine", "cuda": "sine", "tpu": "sine"}.items():
        lowered = jax.jit(form).trace(0.0).lower(lowering_platforms=(platform,)).as_text()
        assert f"stablehlo.{operation}" in lowered
        assert lowered.count("sine") == 1
