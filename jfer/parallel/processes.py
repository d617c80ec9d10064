"""Joining the other processes of a cluster. `jfer.parallel.cluster` divides the work among them."""

import atexit
import os

import jax

from jfer.errors import JferError
from jfer.parallel.cluster import is_leader, wait_for_others
from jfer.runtime import configure

_SECONDS_UNTIL_LOST = 60


def _own_gpus() -> list[int] | None:
    """The numbers of this process's GPUs if the scheduler has hidden all others, or else None.

    JAX gives a node's nth task the nth GPU, but each task numbers those that it sees from zero.
    """
    visible = list(filter(None, os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")))
    are_own = len(visible) == 1 or (visible and "SLURM_GPUS_PER_TASK" in os.environ)
    if are_own and not os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        return list(range(len(visible)))
    return None


def join_cluster(process: int | None = None, processes: int | None = None) -> None:
    """Join the other processes of a run, before any JAX computation.

    Without arguments, JAX finds them in Slurm, MPI or a TPU pod. Under Slurm each task takes one
    of its node's GPUs, or all that `--gpus-per-task` gave it.

    Args:
        process: this one's index, from zero. `JAX_COORDINATOR_ADDRESS` then names the first.
        processes: how many there are.

    Raises:
        JferError: if nothing says where the others are.
    """
    configure()  # joining fixes the devices
    jax.config.update("jax_enable_recoverability", True)
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    jax.config.update("jax_cpu_collectives_implementation", None)
    try:
        jax.distributed.initialize(
            num_processes=processes,
            process_id=process,
            local_device_ids=_own_gpus(),
            heartbeat_timeout_seconds=_SECONDS_UNTIL_LOST,
        )
    except ValueError as error:
        raise JferError(
            f"JAX cannot find the other processes: {error} Start them with srun, or set "
            "JAX_COORDINATOR_ADDRESS=HOST:PORT and give each its --process INDEX/COUNT."
        ) from error
    if is_leader():
        atexit.register(wait_for_others)  # until they have left, since they cannot outlive it
