"""What an accelerator must be told, to give results that repeat and float32 that is float32."""

import contextlib
import os

import jax

from jfer.platforms import on_cpu

# No atomic additions of floats, and no choice of kernels by timing them.
_DETERMINISTIC = "xla_gpu_deterministic_ops"


def accelerator_options() -> dict[str, bool]:
    """Give XLA's options under which a GPU repeats its results, so that resuming is exact.

    `XLA_FLAGS=--xla_gpu_deterministic_ops=false` overrides them. Other platforms ignore them.

    Returns:
        The `compiler_options` for `jax.jit`.

    Examples:
        >>> accelerator_options()
        {'xla_gpu_deterministic_ops': True}
    """
    return {} if _DETERMINISTIC in os.environ.get("XLA_FLAGS", "") else {_DETERMINISTIC: True}


def full_precision() -> contextlib.AbstractContextManager[object]:
    """Make the float32 products and convolutions that are traced inside use all their bits.

    By default a GPU rounds their factors to 10 bits (TF32) and a TPU to 7. A CPU rounds nothing.

    Returns:
        A context manager, which does nothing if `jax_default_matmul_precision` is set already.

    Examples:
        >>> with full_precision():
        ...     float(jax.numpy.dot(1 + 2.0**-20, 1.0)) > 1
        True
    """
    if on_cpu() or jax.config.jax_default_matmul_precision is not None:
        return contextlib.nullcontext()
    return jax.default_matmul_precision("highest")


def describe_accelerator() -> str:
    """Name the kind of accelerator, since each kind rounds in its own way.

    Returns:
        Text such as `NVIDIA H100 80GB HBM3`, which is empty on a CPU.

    Examples:
        >>> bool(describe_accelerator()) == (not on_cpu())
        True
    """
    return "" if on_cpu() else jax.local_devices()[0].device_kind
