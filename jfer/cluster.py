"""Several processes on one run. JAX joins them and holds the barriers; files carry the results.

Each process computes on its own devices alone, so losing one stops no other.
"""

import atexit
import contextlib
from collections.abc import Sequence

import jax
lazy from jax.experimental.multihost_utils import ProcessFailureError, live_devices

from jfer.errors import JferError

_SECONDS_UNTIL_LOST = 60


def join_cluster(process: int | None = None, processes: int | None = None) -> None:
    """Join the other processes. Without arguments, JAX finds them in Slurm, MPI or a TPU pod."""
    jax.config.update("jax_enable_recoverability", True)
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    jax.config.update("jax_cpu_collectives_implementation", None)
    try:
        jax.distributed.initialize(
            num_processes=processes,
            process_id=process,
            heartbeat_timeout_seconds=_SECONDS_UNTIL_LOST,
        )
    except ValueError as error:
        raise JferError(
            f"JAX cannot find the other processes: {error} Start them with srun, or set "
            "JAX_COORDINATOR_ADDRESS=HOST:PORT and give each its --process INDEX/COUNT."
        ) from error
    if is_leader():
        atexit.register(wait_for_others)  # until they have left, since they cannot outlive it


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
