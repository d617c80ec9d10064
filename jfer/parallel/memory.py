"""How much the devices can hold."""

import jax

from jfer.errors import JferError
from jfer.runtime import host_memory

_DATA_SHARE, _MODEL_SHARE = 0.2, 0.6


def _pools() -> tuple[int, int]:
    """How many separate memories there are, and the bytes of each. CPU devices share one."""
    stats = jax.local_devices()[0].memory_stats()
    return (jax.local_device_count(), stats["bytes_limit"]) if stats else (1, host_memory())


def fits_on_devices(size: int, devices: int) -> bool:
    """Whether a copy of the data can lie on each of so many devices, beside the models."""
    pools, each = _pools()
    return size * max(1, devices // pools) <= _DATA_SHARE * each


def models_at_once(state_bytes: int, step_bytes: int) -> int:
    """How many models can be trained together. One that cannot fit alone is refused."""
    pools, each = _pools()
    # A state is held again on its way to a checkpoint, and again while a group is replaced.
    alone, in_group = 2 * state_bytes + step_bytes, 3 * state_bytes + step_bytes
    if alone > each:
        raise JferError(
            f"Training one fold needs about {alone / 1e9:.1f} GB, and the device has "
            f"{each / 1e9:.1f} GB. Use a smaller network or batch, or a preset that ends in -small."
        )
    return pools * max(1, int(_MODEL_SHARE * each / in_group))


def fewer_after(error: Exception, models: int) -> int:
    """How many models to try at once, after so many ran out of memory. Other errors are raised."""
    if not (isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)):
        raise error
    if models == 1:
        raise JferError(
            "The device ran out of memory on a single fold. Lower train.batch_size, or stop other "
            "programs that use it."
        ) from error
    return models // 2
