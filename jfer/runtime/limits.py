"""How much memory this process may use."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_MOUNT = Path("/sys/fs/cgroup")


def _limit_files() -> Iterator[Path]:
    """The memory limit of this process's cgroup and of each one above it, in cgroup v1 and v2."""
    try:
        lines = os.fsdecode(_OWN_CGROUPS.read_bytes()).splitlines()
    except OSError:  # not Linux
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers:
            mount, name = _CGROUP_MOUNT, "memory.max"
        elif "memory" in controllers.split(","):
            mount, name = _CGROUP_MOUNT / controllers, "memory.limit_in_bytes"
        else:
            continue
        # A container may mount its own cgroup as the top, and the walk ends there too.
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            yield mount / folder / name


def _slurm_megabytes() -> int:
    """The job's memory on this node, or zero. Slurm can enforce it without any cgroup."""

    def number(name: str) -> int:
        text = os.environ.get(f"SLURM_{name}", "")
        return int(text) if text.isdecimal() else 0

    return number("MEM_PER_NODE") or number("MEM_PER_CPU") * number("CPUS_ON_NODE")


def host_memory() -> int:
    """The bytes of memory that the machine has, or the limit of a container or a Slurm job."""
    limits = [psutil.virtual_memory().total, _slurm_megabytes() * 2**20]
    for file in _limit_files():
        with contextlib.suppress(OSError, ValueError):  # no such cgroup, or "max"
            limits.append(int(file.read_text()))
    return min(limit for limit in limits if limit > 0)
