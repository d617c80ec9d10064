"""Working through samples on all cores in bounded memory."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import cv2
import joblib
import threadpoolctl

from jfer.runtime import fixed_jax_settings

_SAMPLES_PER_CORE = 24  # in one chunk


@contextlib.contextmanager
def _one_thread_each() -> Iterator[None]:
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
    """Results by row, a chunk at a time. Threads work on the next chunk meanwhile."""
    cores = joblib.cpu_count()
    size = per_core * cores
    pool = ThreadPoolExecutor(cores)
    work = fixed_jax_settings()(work)

    def submit(start: int) -> dict[int, Future[Result]]:
        return {row: pool.submit(work, row) for row in range(start, min(start + size, count))}

    with _one_thread_each() if count >= cores else contextlib.nullcontext():
        try:
            for chunk, _ in itertools.pairwise(map(submit, range(0, count + size, size))):
                yield {row: future.result() for row, future in chunk.items()}
        finally:
            pool.shutdown(cancel_futures=True)
