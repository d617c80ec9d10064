"""Working through samples on all cores in bounded memory."""

import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import joblib

_SAMPLES_PER_CORE = 24  # in one chunk

Result = TypeVar("Result")


def in_chunks(
    work: Callable[[int], Result], count: int, per_core: int = _SAMPLES_PER_CORE
) -> Iterator[dict[int, Result]]:
    """Results by row, a chunk at a time. Threads work on the next chunk meanwhile."""
    cores = joblib.cpu_count()
    size = per_core * cores
    pool = ThreadPoolExecutor(cores)

    def submit(start: int) -> dict[int, Future[Result]]:
        return {row: pool.submit(work, row) for row in range(start, min(start + size, count))}

    try:
        for chunk, _ in itertools.pairwise(map(submit, range(0, count + size, size))):
            yield {row: future.result() for row, future in chunk.items()}
    finally:
        pool.shutdown(cancel_futures=True)
