"""XLA's compiler for an H100, on a machine with no GPU. It shows structure and memory, not time."""

import functools
import re
from typing import NamedTuple

import jax
from jax.experimental import topologies

from jfer.runtime.accelerators import accelerator_options

MEMORY = 80 * 10**9

# From NVIDIA's figures for the H100 SXM and for compute capability 9.0.
_CARD = f"""
platform_name: "CUDA"
device_description_str: "H100"
dnn_version_info {{ major: 9 }}
gpu_device_info {{
  cuda_compute_capability {{ major: 9 minor: 0 }}
  core_count: 132
  fpus_per_core: 128
  clock_rate_ghz: 1.98
  device_memory_size: {MEMORY}
  memory_bandwidth: {3_350 * 10**9}
  l2_cache_size: {50 * 2**20}
  threads_per_warp: 32
  threads_per_block_limit: 1024
  threads_per_core_limit: 2048
  registers_per_block_limit: {2**16}
  registers_per_core_limit: {2**16}
  shared_memory_per_block: {48 * 2**10}
  shared_memory_per_block_optin: {227 * 2**10}
  shared_memory_per_core: {228 * 2**10}
  block_dim_limit_x: {2**31 - 1}
  block_dim_limit_y: {2**16 - 1}
  block_dim_limit_z: {2**16 - 1}
}}
"""

UNTUNED = frozendict(xla_gpu_autotune_level=0)  # tuning would run kernels


class Program(NamedTuple):
    """What the compiler made of a function."""

    loops: list[int | None]  # the trips of each, or None if only a run can tell
    kernels: int  # a loop's body counts once
    rounded_products: int  # of float32, which the GPU may compute as TF32
    memory: int  # bytes of arguments, results and scratch together
    scratch: int


@functools.cache
def device():
    return topologies.get_topology_desc(
        "h100", "cuda", target_config=_CARD, topology="1x1x1"
    ).devices[0]


def shapes_on(sharding, tree):
    def describe(leaf):
        dtype = jax.dtypes.canonicalize_dtype(leaf.dtype)
        return jax.ShapeDtypeStruct(leaf.shape, dtype, sharding=sharding)

    return jax.tree.map(describe, tree)


def _rounded_products(stablehlo):
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*: \(tensor<\w*f32>", stablehlo)
    return sum("HIGHEST" not in product for product in products)


def _trips(loop):
    known = re.search(r'"known_trip_count":\{"n":"(\d+)"', loop)
    return int(known[1]) if known else None


def compile_lowered(lowered, options):
    compiled = lowered.compile(dict(UNTUNED | options))
    hlo, memory = compiled.as_text(), compiled.memory_analysis()
    fused = set(re.findall(r" fusion\(.*calls=(%[\w.-]+)", hlo))
    launched = "".join(part for part in hlo.split("\n\n") if part.partition(" ")[0] not in fused)
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return Program(
        loops=[_trips(loop) for loop in re.findall(r" while\(.*", hlo)],
        kernels=len(re.findall(r" (?:fusion|custom-call|sort|copy)\(", launched)),
        rounded_products=_rounded_products(lowered.as_text()),
        memory=held + memory.temp_size_in_bytes,
        scratch=memory.temp_size_in_bytes,
    )


def compile_function(function, *arguments, options=None):
    """Compile `function` for arguments of these shapes, by default with jfer's own options."""
    shapes = shapes_on(jax.sharding.make_single_device_sharding(device()), arguments)
    return compile_lowered(jax.jit(function).lower(*shapes), options or accelerator_options())
