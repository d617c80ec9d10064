"""Work on the host, such as decoding or fitting heads, in a thread per core.

Threads suffice, since NumPy, OpenCV and scikit-learn's solvers release the GIL.
"""

import collections
import contextlib
import itertools
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import joblib
import threadpoolctl
lazy import cv2

from jfer.errors import JferError
from jfer.runtime import fixed_jax_settings, host_memory

_SAMPLES_PER_CORE = 24  # in one chunk
_HEAD_SHARE = 0.75  # of the machine's memory


def _map_in_threads[Result](
    work: Callable[..., Result], calls: Iterable[tuple[Any, ...]], workers: int, ahead: int
) -> Generator[Result]:
    """Yield `work(*call)` in order, with at most `ahead` later calls begun or waiting."""
    pending: collections.deque[Future[Result]] = collections.deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for call in calls:
            pending.append(pool.submit(work, *call))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


@contextlib.contextmanager
def one_library_thread_each() -> Iterator[None]:
    """With a sample on each core, the libraries' own threads would only spin."""
    usual = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with threadpoolctl.threadpool_limits(1, user_api="blas"):
            yield
    finally:
        cv2.setNumThreads(usual)


def in_chunks[Result](
    work: Callable[[int], Result], count: int, per_core: int = _SAMPLES_PER_CORE
) -> Iterator[dict[int, Result]]:
    """`work` of each of `count` rows, a chunk at a time. Threads work on the next meanwhile.

    Work that uses JAX must enter `fixed_jax_settings`, which takes longer than hashing an image.
    """
    cores = joblib.cpu_count()
    size = per_core * cores
    results = _map_in_threads(work, zip(range(count)), cores, ahead=size)
    limits = one_library_thread_each() if count >= cores else contextlib.nullcontext()
    with limits, contextlib.closing(results):
        yield from map(dict, itertools.batched(enumerate(results), size, strict=False))


def map_heads[Result](
    fit: Callable[..., Result], *per_fold: Iterable, workers: int
) -> Iterator[Result]:
    """Yield `fit` of each fold's arguments, in order."""
    # Arguments that are made on demand may be large, so only a few are fetched ahead.
    are_ready = all(isinstance(arguments, Sized) for arguments in per_fold)
    ahead = sys.maxsize if are_ready and workers > 1 else 2 * (workers - 1)
    calls = zip(*per_fold, strict=True)
    with threadpoolctl.threadpool_limits(1, user_api="blas"):
        yield from _map_in_threads(fixed_jax_settings()(fit), calls, workers, ahead)


def workers_for(bytes_each: int) -> int:
    """One thread per core, or as many as fit in the machine's memory if each needs so much."""
    memory = host_memory()
    if bytes_each > memory:
        raise JferError(
            f"Fitting one fold needs about {bytes_each / 1e9:.0f} GB, and this machine has "
            f"{memory / 1e9:.0f} GB. Use fewer samples, a larger machine, or a method for many "
            "samples: dino-probe, which also takes ready features, or a network such as sssnet."
        )
    return max(1, min(joblib.cpu_count(), int(_HEAD_SHARE * memory / bytes_each)))
