"""The JAX settings on which results depend, held fixed while jfer works."""

import contextlib
from collections.abc import Iterator
from typing import Any

lazy import jax

# JAX has public context managers for only some of these settings.
lazy from jax._src.config import config_states

_FIXED: frozendict[str, Any] = frozendict(
    # Random numbers.
    jax_default_prng_impl="threefry2x32",
    jax_threefry_partitionable=True,
    jax_random_seed_offset=0,
    jax_random_normal_mode="low",
    jax_legacy_random_uniform=True,
    jax_high_dynamic_range_gumbel=False,
    jax_enable_custom_prng=False,
    # Precision and rounding.
    jax_enable_x64=False,
    jax_explicit_x64_dtypes="warn",
    jax_default_matmul_precision=None,
    jax_accurate_erf_inv=True,
    jax_accurate_logistic=False,
    jax_use_hlo_logistic_lowering=None,
    jax_tanh_sech_jvp=False,
    jax_softmax_custom_jvp=True,
    jax_cpu_flush_subnormals=True,
    # What is compiled, which decides the order of sums.
    jax_disable_jit=False,
    jax_optimization_level="UNKNOWN",
    eager_constant_folding=False,
    jax_embedded_constants_max_bytes=1024,
    jax_use_direct_linearize=True,
    jax_scan3=False,
    jax_remat3=False,
    jax_custom_jvp3=False,
    jax_custom_vjp3=False,
    # Stricter modes, which refuse ordinary NumPy code.
    jax_numpy_rank_promotion="allow",
    jax_numpy_dtype_promotion="standard",
    jax_legacy_prng_key="allow",
    jax_allow_f16_reductions=True,
    jax_allowed_constants_max_bytes=-1,
    jax_transfer_guard_host_to_device="allow",
    jax_transfer_guard_device_to_device="allow",
    jax_transfer_guard_device_to_host="allow",
)
"""JAX's own defaults. It removes a setting once the default is the only choice."""

_UNOPTIMISED = "jax_disable_most_optimizations"


@contextlib.contextmanager
def fixed_jax_settings() -> Iterator[None]:
    """Use JAX's default for each setting that can change a result, so one seed gives one result.

    As a context manager or a decorator, it overrides environment variables, `jax.config` and
    enclosing contexts. It applies to the current thread, so a worker thread must enter it too.
    The caller's settings are back afterwards.
    """
    with contextlib.ExitStack() as stack:
        for name, value in _FIXED.items():
            if name in config_states:
                stack.enter_context(config_states[name](value))
        if jax.config.values.get(_UNOPTIMISED):  # it has no value per thread
            jax.config.update(_UNOPTIMISED, False)
            stack.callback(jax.config.update, _UNOPTIMISED, True)
        yield


def current_jax_settings() -> tuple[Any, ...]:
    """This thread's values of those settings, as a key for compiled code."""
    return tuple(config_states[name].value for name in _FIXED if name in config_states)
