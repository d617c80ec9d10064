"""What all benchmarks share: clocks, worker processes and the rows of the table."""

import copy
import dataclasses
import multiprocessing
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import joblib

CORES = joblib.cpu_count()


def processes(count=CORES):
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def in_new_process(fn, *arguments):
    with processes(1) as pool:
        return pool.submit(fn, *arguments).result()


@dataclasses.dataclass(frozen=True)
class Timing:
    seconds: float  # the median, once warm
    first_seconds: float
    peak_bytes: int  # of this process so far, so time jfer before its peer
    result: object


def peak_bytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else 1024 * peak


def timed(fn, repeats=3):
    """The first call counts as compiling, so resolve `fn`'s lazy imports before this."""
    times = []
    for _ in range(1 + repeats):
        started = time.perf_counter()
        result = fn()
        times.append(time.perf_counter() - started)
    return Timing(statistics.median(times[1:] or times), times[0], peak_bytes(), result)


def timed_in_turns(*functions, repeats=5):
    """Time each, taking turns, since a shared machine's speed drifts by more than they differ."""
    turns = [[timed(fn, repeats=0) for fn in functions] for _ in range(1 + repeats)]
    return [
        copy.replace(first, seconds=statistics.median(one.seconds for one in later))
        for first, *later in zip(*turns, strict=True)
    ]


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def row(work, ours, peer_seconds, per=1, agreement=""):
    """A line of the table. Both times are divided by `per`."""
    cells = [
        work,
        duration(ours.seconds / per),
        duration(peer_seconds / per),
        f"{peer_seconds / ours.seconds:.1f}×",
        f"{max(0, ours.first_seconds - ours.seconds):.1f} s",
        f"{ours.peak_bytes / 1e9:.1f} GB",
        agreement,
    ]
    return f"| {' | '.join(cells)} |"
