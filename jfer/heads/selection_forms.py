"""The two forms in which an SVM with an additive kernel is fitted on selected features.

Few samples are fitted on Gram matrices. Many samples of few features are fitted in the primal, on
the terms of the chi-square kernel's series, which gives the same machine in linear memory.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, Real

from jfer.errors import JferError
from jfer.features.kernels import AdditiveKernel, additive_kernel, growing_grams
from jfer.heads.chi_square_series import fit_pivots, series_terms
from jfer.heads.primal import fit_primal, primal_answers
from jfer.heads.solvers import LeastSquaresSvm, solver_for
from jfer.heads.svm import Svm, keep_support
from jfer.parallel.mapping import stream_samples
from jfer.parallel.threads import workers_for
from jfer.tasks.task import Task
from jfer.types import Array

_GRAM_COPIES = 10  # per worker: being computed, fetched, queued and read
_TERM_BYTES = 160  # per sample and feature: about eight terms, in a few copies
_FEWEST_IN_PRIMAL, _SAMPLES_PER_FEATURE = 3000, 10


@dataclasses.dataclass(frozen=True)
class _RankedGrams:
    """For each count, the Gram matrix of that many features from the front of a ranking."""

    kernel: AdditiveKernel
    counts: tuple[int, ...]

    def __call__(self, ranking: Int[Array, " top"], columns: Float[Array, "D N"]) -> jax.Array:
        return growing_grams(self.kernel, columns[ranking], self.counts)


def _kernel_variance(gram: Float[np.ndarray, "N N"], rows: np.ndarray) -> float:
    """The rows' variance in the kernel's space. Divided by it, C suits any features."""
    inside = gram[np.ix_(rows, rows)]
    variance = inside.diagonal().mean(dtype=float) - inside.mean(dtype=float)
    return variance if variance > 1e-6 * np.abs(inside.diagonal()).mean() else 1.0


type _Machine = tuple[Svm | LeastSquaresSvm, np.ndarray, np.ndarray | None]  # support and pivots


@dataclasses.dataclass(frozen=True, eq=False)
class _Problem:
    features: Float[np.ndarray, "N D"]
    labels: Real[np.ndarray, "N ..."]
    task: Task
    counts: Sequence[int]
    kernel: AdditiveKernel
    costs: Sequence[float]


class OnGrams(_Problem):
    """Fits on Gram matrices, which cover all rows so that every fold has one shape.

    An entry depends only on its two rows and the ranking, and a fit reads only those between its
    own rows.
    """

    @functools.cached_property
    def _full_grams(self) -> list[np.ndarray]:
        """That of all features, if it is wanted. It needs no ranking, so all folds share it."""
        if self.features.shape[1] not in self.counts:
            return []
        return [np.asarray(additive_kernel(self.kernel, self.features, self.features))]

    @functools.cached_property
    def _columns(self) -> jax.Array:
        return jnp.asarray(self.features.T)

    def inputs(self, rankings: Int[np.ndarray, "M top"], workers: int) -> Iterator[Sequence]:
        """For each ranking in turn, a Gram matrix for each of `counts`."""
        full = self._full_grams
        ranked_counts = tuple(self.counts[: len(self.counts) - len(full)])
        if not ranked_counts:
            return itertools.repeat(full, len(rankings))
        compute = _RankedGrams(self.kernel, ranked_counts)
        chunks = stream_samples(
            compute, rankings, shared=(self._columns,), group_size=1, most_devices=workers
        )
        return ([*grams, *full] for chunk in chunks for grams in chunk)

    def held_out(self, gram: np.ndarray, train: np.ndarray, test: np.ndarray) -> np.ndarray:
        """For each C, the answers for the rows `test` of a fit on the rows `train`."""
        costs = np.divide(self.costs, _kernel_variance(gram, train))
        return solver_for(self.task).held_out(gram, self.labels, train, test, costs)

    def fit(self, gram: np.ndarray, rows: np.ndarray, kept: np.ndarray, c: float) -> _Machine:
        """The machine of those rows, with its support vectors."""
        scaled = c / _kernel_variance(gram, rows)
        svm = solver_for(self.task).fit(gram[np.ix_(rows, rows)], self.labels[rows], scaled)
        return *keep_support(svm, self.features[rows].take(kept, axis=1)), None


class InPrimal(_Problem):
    """Fits on the terms of the kernel's series. For a Gram matrix stand the features to use."""

    def inputs(self, rankings: Int[np.ndarray, "M top"], workers: int) -> Iterator[Sequence]:
        """For each ranking in turn, the features to use for each of `counts`."""
        dimension = self.features.shape[1]
        return ([kept_features(one, count, dimension) for count in self.counts] for one in rankings)

    def held_out(self, used: np.ndarray, train: np.ndarray, test: np.ndarray) -> np.ndarray:
        """As `OnGrams.held_out`."""
        known, new = (self.features[np.ix_(rows, used)] for rows in (train, test))
        pivots = fit_pivots(known)
        known, new = series_terms(known, pivots), series_terms(new, pivots)
        return primal_answers(known, self.labels[train], new, self.task, self.costs)

    def fit(self, used: np.ndarray, rows: np.ndarray, kept: np.ndarray, c: float) -> _Machine:
        """The machine of those rows, with their mean and its pivots."""
        known = self.features[np.ix_(rows, kept)]
        pivots = fit_pivots(known)
        (svm,) = fit_primal(series_terms(known, pivots), self.labels[rows], self.task, [c])
        return svm, known.mean(0, keepdims=True, dtype=float).astype(np.float32), pivots


def kept_features(
    ranking: Int[np.ndarray, " top"], count: int, dimension: int
) -> Int[np.ndarray, " kept"]:
    """The best features of a ranking; or all of them, which need none."""
    return ranking[:count] if count < dimension else np.arange(dimension)


def form_for(
    kernel: AdditiveKernel, samples: int, counts: Sequence[int]
) -> type[OnGrams | InPrimal]:
    """The form that suits data of that size. The intersection kernel has no short series."""
    are_many = samples >= max(_FEWEST_IN_PRIMAL, _SAMPLES_PER_FEATURE * counts[-1])
    return InPrimal if kernel == "chi-square" and are_many else OnGrams


def selection_workers(
    samples: int, dimension: int, counts: Sequence[int], kernel: AdditiveKernel
) -> int:
    """How many splits can be fitted at once. Data that is too large for one is refused."""
    per_sample = 4 * _GRAM_COPIES * len(counts) * samples
    if form_for(kernel, samples, counts) is InPrimal:
        per_sample = _TERM_BYTES * counts[-1]
    try:
        return workers_for(samples * (per_sample + 12 * dimension))
    except JferError as error:
        raise JferError(
            f"{error} With svm.kernel=chi-square and no select.keep over a tenth of the number of "
            "samples, such as select.keep=100, memory grows only in proportion to them."
        ) from None
