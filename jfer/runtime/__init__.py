"""The process: its devices, memory, caches and JAX settings. Importing it changes nothing."""

import contextlib
import os
from pathlib import Path

import joblib
import platformdirs
lazy import jax

from jfer.runtime.limits import host_memory
from jfer.runtime.settings import current_jax_settings, fixed_jax_settings
lazy from jfer.runtime.compiled import check_compiled_entries

__all__ = [
    "cache_folder",
    "configure",
    "current_jax_settings",
    "describe_devices",
    "fixed_jax_settings",
    "host_memory",
]

_JAX_LEAST_CACHED_SECONDS = 1.0
_GPU_DRIVERS = (Path("/dev/nvidiactl"), Path("/usr/lib/wsl/lib/libcuda.so"))


def cache_folder() -> Path:
    """The user's cache of features and compiled code: `JFER_CACHE_DIR` or the system's usual."""
    return Path(os.environ.get("JFER_CACHE_DIR") or platformdirs.user_cache_dir("jfer")).absolute()


def describe_devices() -> str:
    """What this process computes on, and whether it overlooks a GPU."""
    devices = jax.local_devices()
    text = f"Using {len(devices)} × {devices[0].device_kind}"
    if jax.process_count() > 1:
        text += f" in process {jax.process_index()} of {jax.process_count()}"
    if devices[0].platform == "cpu" and any(path.exists() for path in _GPU_DRIVERS):
        return (
            f"{text}. This machine has an NVIDIA GPU that JAX cannot see: install jfer's gpu "
            "extra, and check the driver, CUDA_VISIBLE_DEVICES and JAX_PLATFORMS."
        )
    return f"{text}."


def configure() -> None:
    """Give JAX one CPU device per core, so that folds run in parallel, and a compilation cache.

    Call it before any JAX computation: afterwards the devices are fixed, and stay as they are.
    Settings made through JAX's environment variables or `jax.config` are left alone. The cache is
    the folder `compiled` in `JFER_CACHE_DIR`, or else in the system's usual cache folder.

    Examples:
        >>> configure()
        >>> jax.config.jax_compilation_cache_dir is not None
        True
    """
    check_compiled_entries()
    chosen = jax.config.values
    in_flags = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if chosen["jax_num_cpu_devices"] < 0 and not in_flags:
        with contextlib.suppress(RuntimeError):  # JAX has started already
            jax.config.update("jax_num_cpu_devices", joblib.cpu_count())

    if chosen["jax_compilation_cache_dir"] is None:
        folder = cache_folder() / "compiled"
        # Whoever can write to this folder can run code as the user.
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError:  # a read-only home only costs time
            return
        jax.config.update("jax_compilation_cache_dir", str(folder))
        least = "jax_persistent_cache_min_compile_time_secs"
        if chosen[least] == _JAX_LEAST_CACHED_SECONDS and least.upper() not in os.environ:
            jax.config.update(least, 0.05)
