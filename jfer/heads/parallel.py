"""Running one head per fold on all cores."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import joblib
import sklearn
import threadpoolctl

Result = TypeVar("Result")


def map_heads(fit: Callable[..., Result], *per_fold: Iterable) -> Iterator[Result]:
    """Yield `fit` of each fold's arguments, in order.

    Threads do, since scikit-learn's solvers release the GIL, and they share the features.
    """

    def fit_unchecked(*arguments: object) -> Result:
        # Inputs were checked on entry, and on small problems the checks outweigh the solver.
        with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
            return fit(*arguments)

    calls = (joblib.delayed(fit_unchecked)(*row) for row in zip(*per_fold, strict=True))
    with threadpoolctl.threadpool_limits(1, user_api="blas"):
        results = joblib.Parallel(n_jobs=-1, backend="threading", return_as="generator")(calls)
        try:
            for result in results:  # noqa: UP028 (`yield from` would close it before we do)
                yield result
        finally:
            with warnings.catch_warnings(action="ignore"):  # of cancelled tasks, after Ctrl-C
                results.close()
