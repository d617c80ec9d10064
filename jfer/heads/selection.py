"""An SVM with an additive kernel on the features with the best Fisher scores, for many folds.

The number of features and C are chosen on inner splits, each with a ranking of its own: a ranking
that had seen the held-out part would make few features look far better than they are.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int, Real
from pydantic import PositiveInt

from jfer.config import Settings
from jfer.features.fisher import masked_fisher_scores
from jfer.features.kernels import (
    AdditiveKernel,
    additive_kernel_row,
)
from jfer.heads.chi_square_series import series_terms
from jfer.heads.selection_forms import form_for, kept_features, selection_workers
from jfer.heads.solvers import LeastSquaresSvm, machine_scores, solver_for
from jfer.heads.svm import Svm, SvmSettings
from jfer.heads.tuning import Grid, pool_parts
from jfer.parallel.mapping import map_folds
from jfer.parallel.threads import map_heads
from jfer.tasks.task import Task
from jfer.types import Array

_RESOLUTION = 1e-6  # of a float32 sum of squares


class SelectSettings(Settings):
    """The numbers of features to choose among."""

    keep: Grid[PositiveInt | Literal["all"]] = (100, 200, 400, 800, 1600, 3200, "all")
    """The numbers of features to choose among, or one number."""

    def counts(self, dimension: int) -> list[int]:
        """The distinct numbers that `keep` comes to for that many features, in rising order."""
        return sorted({dimension if n == "all" else min(n, dimension) for n in self.keep})


class SelectionSvmSettings(SvmSettings):
    """The kernel, and the grid of C."""

    kernel: AdditiveKernel = "chi-square"
    """The chi-square kernel is the additive one."""


class SelectionFold(NamedTuple):
    """One fold's training rows, as indices into the shared features."""

    rows: Int[np.ndarray, " n"]
    parts: Int[np.ndarray, " n"]  # the inner split that holds out each of `rows`
    also_ranked: Sequence[int] | np.ndarray = ()  # other rows that the rankings see, which leaks


class SelectionSvm(NamedTuple):
    """A fitted SVM, with the features that it reads and the course of its search.

    One that was fitted in the primal has `pivots`, and the mean training row as its `support`.
    """

    kept: Int[Array, " kept"]
    support: Float[Array, "S kept"]
    svm: Svm | LeastSquaresSvm
    c: Float[Array, ""]
    ranking: Int[Array, " top"]  # the features with the best Fisher scores, the best first
    inner_score: Float[Array, " counts"]  # for each number of features, at its best C
    inner_plain_score: Float[Array, " counts"]  # the task's plain metric at the same points
    thresholds: Float[Array, " C"] | None = None  # if the task has any
    pivots: Float[Array, "terms kept"] | None = None


@dataclasses.dataclass(frozen=True)
class _TopFeatures:
    """For each mask of rows, the features with the best Fisher scores on those rows."""

    top: int

    def __call__(self, masks: Bool[Array, "M N"], features: Array, members: Array) -> jax.Array:
        return jax.lax.top_k(masked_fisher_scores(features, members, masks), self.top)[1]


def _explained_scatter(
    features: Real[Array, "N D"], targets: Float[Array, "N C"], masks: Bool[Array, "M N"]
) -> Float[jax.Array, "M C D"]:
    """Under each mask, how much of each column's scatter a line through each feature explains.

    For a binary column, that orders the features as their Fisher scores do.
    """
    used = jnp.any(masks, axis=0)
    # Measured from a row in use, a constant feature is exactly zero and a large offset is gone.
    values = jnp.where(used[:, None], features - features[jnp.argmax(used)][None], 0)
    known = masks[:, None] & ~jnp.isnan(targets.T)[None]
    counts = jnp.maximum(known.sum(-1, keepdims=True), 1)
    columns = jnp.where(known, targets.T[None], 0)
    centred = jnp.where(known, columns - columns.sum(-1, keepdims=True) / counts, 0)

    multiply = functools.partial(jnp.matmul, precision="highest")
    weights = known.astype(jnp.float32)
    squares = multiply(weights, values * values)
    scatter = squares - jnp.square(multiply(weights, values)) / counts
    varies = scatter > _RESOLUTION * squares
    return jnp.where(varies, jnp.square(multiply(centred, values)) / scatter, 0)


@dataclasses.dataclass(frozen=True)
class _TopFeaturesInTurn:
    """For each mask of rows, every column's best feature, then every column's second, and so on."""

    top: int

    def __call__(self, masks: Bool[Array, "M N"], features: Array, targets: Array) -> jax.Array:
        scores, best = jax.lax.top_k(_explained_scatter(features, targets, masks), self.top)
        places = jnp.where(scores > 0, jnp.arange(self.top)[None, None], self.top)
        unplaced = jnp.full((len(masks), features.shape[1]), self.top)
        first_place = unplaced.at[jnp.arange(len(masks))[:, None, None], best].min(places)
        return jax.lax.top_k(-first_place.astype(jnp.float32), self.top)[1]


def _ranker(task: Task, labels: np.ndarray, top: int) -> tuple[Callable[..., Array], np.ndarray]:
    """What ranks the features for a task, and the targets in the form that it takes."""
    if task.is_multi_target:
        return _TopFeaturesInTurn(top), labels.astype(np.float32)
    return _TopFeatures(top), labels == np.arange(len(task.names))[:, None]


def _ranking_masks(fold: SelectionFold, splits: int, samples: int) -> Bool[np.ndarray, "M N"]:
    """The rows that each ranking sees: one for each inner split, then one for the final fit."""
    masks = np.zeros((splits + 1, samples), bool)
    masks[:, fold.rows] = True
    if len(fold.also_ranked):
        masks[:, fold.also_ranked] = True
    else:
        masks[fold.parts, fold.rows] = False
    return masks


def fit_selection_svms(
    features: Float[np.ndarray, "N D"],
    labels: Real[np.ndarray, "N ..."],
    task: Task,
    folds: Sequence[SelectionFold],
    counts: Sequence[int],
    settings: SelectionSvmSettings,
    group_size: int = 0,
) -> Iterator[SelectionSvm]:
    """Fit each fold, keeping the one of the rising `counts` with the best inner score."""
    (samples, dimension), solver = features.shape, solver_for(task)
    workers = selection_workers(samples, dimension, counts, settings.kernel)
    form_type = form_for(settings.kernel, samples, counts)
    form = form_type(features, labels, task, counts, settings.kernel, settings.c)

    masks = np.stack([_ranking_masks(fold, settings.inner_folds, samples) for fold in folds])
    rankings = np.zeros((*masks.shape[:2], 0), int)
    if counts[0] < dimension:
        rank, members = _ranker(task, labels, max(one for one in counts if one < dimension))
        # One fold is wide enough for a GPU, and alone it rounds the same when a run is resumed.
        rankings = map_folds(rank, masks, shared=(features, members), group_size=group_size or 1)

    def predict_split(split: tuple[int, int], by_count: Sequence[np.ndarray]) -> np.ndarray:
        """Every grid point's answers for one inner part, by SVMs of the other parts."""
        fold, part = folds[split[0]], split[1]
        train, test = fold.rows[fold.parts != part], fold.rows[fold.parts == part]
        return np.stack([form.held_out(one, train, test) for one in by_count])

    splits = [(i, part) for i, fold in enumerate(folds) for part in range(fold.parts.max() + 1)]
    inner_inputs = form.inputs(np.stack([rankings[split] for split in splits]), workers)
    held_out = map_heads(predict_split, splits, inner_inputs, workers=workers)

    final_inputs = form.inputs(rankings[:, -1], workers)
    for fold, ranking, by_count in zip(folds, rankings[:, -1], final_inputs, strict=True):
        targets = labels[fold.rows]
        answers = pool_parts(fold.parts, itertools.islice(held_out, fold.parts.max() + 1), axis=2)
        predicted = solver.predictions(answers, targets)
        grid = task.selection_score(targets, predicted)
        best_costs, inner_score = grid.argmax(1), grid.max(1)
        at_best_costs = predicted[np.arange(len(counts)), best_costs]
        plain_score = task.scores(targets, at_best_costs)[task.plain.key]

        best = int(inner_score.argmax())
        kept, c = kept_features(ranking, counts[best], dimension), settings.c[best_costs[best]]
        svm, support, pivots = form.fit(by_count[best], fold.rows, kept, c)
        thresholds = task.choose_thresholds(answers[best, best_costs[best]], targets)
        yield SelectionSvm(
            kept, support, svm, np.asarray(c), ranking, inner_score, plain_score, thresholds, pivots
        )
    next(held_out, None)  # nothing is left, but this lets its threads end


def pad_kept(head: SelectionSvm) -> SelectionSvm:
    """The head with as many features as were ranked, so that folds share compiled code.

    The support vectors are zero in the added features, which changes no score.
    """
    if head.pivots is not None or len(head.kept) >= len(head.ranking):
        return head
    extra = 0, len(head.ranking) - len(head.kept)
    return head._replace(
        kept=np.pad(head.kept, extra), support=np.pad(head.support, ((0, 0), extra))
    )


def selection_svm_scores(
    head: SelectionSvm, kernel: AdditiveKernel, features: Float[Array, " D"]
) -> Float[jax.Array, " C"]:
    """One sample's score for each class, or its estimates before any thresholds."""
    values = jnp.asarray(features)[head.kept]
    if head.pivots is not None:
        return machine_scores(head.svm, series_terms(values[None], head.pivots)[0])
    return machine_scores(head.svm, additive_kernel_row(kernel, values, head.support))


@functools.partial(jax.jit, static_argnums=1)
def feature_support(
    head: SelectionSvm, kernel: AdditiveKernel, features: Float[Array, " D"]
) -> Float[jax.Array, " q"]:
    """Each kept feature's share in the predicted class's margins, since the kernel is a sum.

    It is counted from the share that the support vectors' mean value would have.
    """
    assert isinstance(head.svm, Svm)
    winner = selection_svm_scores(head, kernel, features).argmax()
    weights = head.svm.coefficients @ head.svm.sides[:, winner]
    values = jnp.asarray(features)[head.kept]
    if head.pivots is not None:
        own, of_mean = series_terms(jnp.vstack([values, head.support]), head.pivots)
        return ((own - of_mean) * weights).reshape(head.pivots.shape).sum(0)

    def share(value: Array, column: Array) -> jax.Array:
        return additive_kernel_row(kernel, value[None], column[:, None]) @ weights

    usual = head.support.mean(0, where=head.svm.coefficients.any(1, keepdims=True))
    shares = functools.partial(jax.vmap(share), column=head.support.T)
    return shares(values) - shares(usual)
