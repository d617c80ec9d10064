"""Joining the other processes of a cluster. `jfer.parallel.cluster` divides the work among them."""

import atexit

import jax

from jfer.errors import JferError
from jfer.parallel.cluster import is_leader, wait_for_others
from jfer.runtime import configure

_SECONDS_UNTIL_LOST = 60


def join_cluster(process: int | None = None, processes: int | None = None) -> None:
    """Join the other processes. Without arguments, JAX finds them in Slurm, MPI or a TPU pod."""
    configure()  # joining fixes the devices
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
