from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
from jax._src import distributed

import jfer
from jfer.extraction.cache import FeatureCache
from jfer.extraction.pipeline import Pipeline
from jfer.parallel import processes, programs
from jfer.platforms import accelerator_forms
from jfer.runtime.accelerators import accelerator_options


def test_programs_for_a_gpu_are_deterministic_unless_the_flags_say_otherwise(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    options = programs._compiler_options(abs, 1)
    assert options["xla_gpu_deterministic_ops"] is True
    assert jax.jit(abs, compiler_options=options)(-1) == 1  # XLA refuses a name that it lacks
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_deterministic_ops=false")
    assert accelerator_options() == {}


def test_products_on_an_accelerator_are_true_float32_unless_the_caller_chose():
    def precisions():
        gradient = jax.grad(lambda x: (x @ x).sum())
        text = programs.traced_once(gradient).lower(np.eye(2, dtype=np.float32)).as_text()
        return {line.split("precision = ")[1].split(",")[0][1:] for line in products(text)}

    def products(text):
        return [line for line in text.splitlines() if "dot_general" in line]

    assert precisions() == {"DEFAULT"}
    with accelerator_forms():
        assert precisions() == {"HIGHEST"}
        with jax.default_matmul_precision("tensorfloat32"):
            assert precisions() == {"HIGH"}


def test_each_kind_of_device_has_its_own_features():
    on_cpu = FeatureCache.for_settings(Path(), ["settings"])
    assert FeatureCache.for_settings(Path(), ["settings"]) == on_cpu
    with accelerator_forms():
        assert FeatureCache.for_settings(Path(), ["settings"]) != on_cpu


class GroupSize(jfer.Extractor):
    """Gives the number of samples that are computed together."""

    def pick(self, span):
        return [span.apex]

    def __call__(self, faces):
        return group_size(faces)


@jax.custom_batching.custom_vmap
def group_size(sample):
    return jax.numpy.ones((), int)


@group_size.def_vmap
def _(size, is_batched, samples):
    return jax.numpy.full(size, size), True


def test_an_accelerator_pads_few_samples_little_unless_their_features_are_cached():
    pipeline = Pipeline(GroupSize(), None, ())
    faces = [np.zeros((1, 2, 2), np.uint8)]
    with accelerator_forms():
        assert pipeline.compute(faces)[0] == 1
        assert pipeline.compute(faces * 2 * jax.local_device_count())[0] == 4
        assert pipeline.compute(faces, cached=True)[0] == 256


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"SLURM_GPUS_PER_TASK": "1", "CUDA_VISIBLE_DEVICES": "0"}, "0"),
        ({"SLURM_GPUS_PER_TASK": "h100:2", "CUDA_VISIBLE_DEVICES": "4,5"}, "0,1"),
        ({"CUDA_VISIBLE_DEVICES": "GPU-8f6a"}, "0"),  # --gpu-bind=single:1
        ({"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, "2"),  # --gpus-per-node=4
        ({"CUDA_VISIBLE_DEVICES": "3", "JAX_LOCAL_DEVICE_IDS": "1"}, "1"),
        ({}, "2"),
    ],
)
def test_the_third_task_of_a_slurm_job_looks_for_a_gpu_that_it_sees(
    monkeypatch, environment, expected
):
    slurm = {"JOB_ID": "7", "STEP_NODELIST": "localhost", "NTASKS": "4", "PROCID": "2"}
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for name, value in (slurm | {"LOCALID": "2"}).items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)

    chosen = {}
    monkeypatch.setattr(jax.config, "update", chosen.__setitem__)
    monkeypatch.setattr(distributed.config, "update", chosen.__setitem__)
    monkeypatch.setattr(distributed, "global_state", distributed.State())
    monkeypatch.setattr(distributed, "_jax", mock.Mock())  # so that nothing connects
    monkeypatch.setattr(distributed.xla_bridge, "backends_are_initialized", lambda: False)
    monkeypatch.setattr(processes, "is_leader", lambda: False)
    jfer.join_cluster()
    assert chosen["jax_cuda_visible_devices"] == expected
