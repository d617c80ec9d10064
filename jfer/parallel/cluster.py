"""Several processes on one run. JAX joins them and holds the barriers; files carry the results.

Each process computes on its own devices alone, so losing one stops no other.
"""

import contextlib
from collections.abc import Sequence

import jax
lazy from jax.experimental.multihost_utils import ProcessFailureError, live_devices

from jfer.errors import JferError


def is_leader() -> bool:
    return jax.process_index() == 0


def share[Item](items: Sequence[Item]) -> Sequence[Item]:
    """This process's stretch of the items."""
    index, count = jax.process_index(), jax.process_count()
    return items[len(items) * index // count : len(items) * (index + 1) // count]


def wait_for_others() -> None:
    """Return once each process has come here too, or is lost."""
    if jax.process_count() > 1:
        with contextlib.suppress(ProcessFailureError), live_devices(jax.devices()):
            pass


def require_one_process(task: str) -> None:
    if jax.process_count() > 1:
        raise JferError(f"{task} takes one process. Only a run is shared among several.")
