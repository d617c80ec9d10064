"""Running one head per fold on all cores."""

import warnings
from collections.abc import Callable, Iterable, Iterator

import joblib
import threadpoolctl

from jfer.errors import JferError
from jfer.runtime import fixed_jax_settings, host_memory


def workers_for(bytes_each: int) -> int:
    """One worker per core, or as many as fit in three quarters of the machine's memory."""
    memory = host_memory()
    if bytes_each > memory:
        raise JferError(
            f"Fitting one fold needs about {bytes_each / 1e9:.0f} GB, and this machine has "
            f"{memory / 1e9:.0f} GB. Use fewer samples, or a larger machine."
        )
    return max(1, min(joblib.cpu_count(), int(0.75 * memory / bytes_each)))


def map_heads[Result](
    fit: Callable[..., Result], *per_fold: Iterable, workers: int
) -> Iterator[Result]:
    """Yield `fit` of each fold's arguments, in order.

    Threads do, since scikit-learn's solvers release the GIL, and they share the features.
    """
    fit = fixed_jax_settings()(fit)
    calls = (joblib.delayed(fit)(*row) for row in zip(*per_fold, strict=True))
    with threadpoolctl.threadpool_limits(1, user_api="blas"):
        results = joblib.Parallel(workers, backend="threading", return_as="generator")(calls)
        try:
            for result in results:  # noqa: UP028 (`yield from` would close it before we do)
                yield result
        finally:
            with warnings.catch_warnings(module=warnings, action="ignore"):  # of cancelled tasks
                results.close()
