"""An SVM with an additive kernel on the features with the best Fisher scores, for many folds.

The number of features and C are chosen on inner splits, each with a ranking of its own: a ranking
that had seen the held-out part would make few features look far better than they are.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jfer.features.fisher import masked_fisher_scores
from jfer.features.kernels import (
    AdditiveKernel,
    additive_kernel,
    additive_kernel_row,
    growing_grams,
)
from jfer.heads.svm import (
    Svm,
    SvmSettings,
    fit_svm,
    held_out_predictions,
    keep_support,
    pooled_scores,
    svm_scores,
)
from jfer.parallel.mapping import map_folds, stream_samples
from jfer.parallel.threads import map_heads, workers_for
from jfer.types import Array

_GRAM_COPIES = 10  # per worker: being computed, fetched, queued and read


class SelectionSvmSettings(SvmSettings):
    kernel: AdditiveKernel = "chi-square"


class Problem(NamedTuple):
    """One fold, as indices into the shared features."""

    rows: Int[np.ndarray, " n"]
    parts: Int[np.ndarray, " n"]  # the inner split that holds out each of `rows`
    also_ranked: Bool[np.ndarray, " N"]  # rows outside training that the rankings see; a leak


class SelectionSvm(NamedTuple):
    kept: Int[Array, " q"]
    support: Float[Array, "S q"]
    svm: Svm
    c: Float[Array, ""]
    ranking: Int[Array, " top"]
    inner_uf1: Float[Array, " counts"]  # for each number of features, at its best C
    inner_accuracy: Float[Array, " counts"]


@dataclasses.dataclass(frozen=True)
class _Rank:
    top: int

    def __call__(self, masks: Bool[Array, "M N"], features: Array, members: Array) -> jax.Array:
        return jax.lax.top_k(masked_fisher_scores(features, members, masks), self.top)[1]


@dataclasses.dataclass(frozen=True)
class _Grams:
    kernel: AdditiveKernel
    counts: tuple[int, ...]

    def __call__(self, ranking: Int[Array, " top"], columns: Float[Array, "D N"]) -> jax.Array:
        return growing_grams(self.kernel, columns[ranking], self.counts)


def _ranking_masks(problem: Problem, splits: int) -> Bool[np.ndarray, "splits+1 N"]:
    """One for each inner split, then one for the final fit. A leaky ranking sees every row."""
    masks = np.tile(problem.also_ranked, (splits + 1, 1))
    in_training = problem.parts != np.arange(splits + 1)[:, None]
    masks[:, problem.rows] = True if problem.also_ranked.any() else in_training
    return masks


def _spread(gram: Float[np.ndarray, "N N"], rows: np.ndarray) -> float:
    """The rows' variance in the kernel's space. Over it, C means the same for any features."""
    inside = gram[np.ix_(rows, rows)]
    variance = inside.diagonal().mean(dtype=float) - inside.mean(dtype=float)
    return variance if variance > 1e-6 * np.abs(inside.diagonal()).mean() else 1.0


def fit_selection_svms(
    features: Float[np.ndarray, "N D"],
    labels: Int[np.ndarray, " N"],
    classes: int,
    problems: Sequence[Problem],
    counts: Sequence[int],
    settings: SelectionSvmSettings,
    group_size: int = 0,
) -> Iterator[SelectionSvm]:
    """Fit each problem, keeping the one of the rising `counts` with the best inner UF1.

    Gram matrices cover all rows, so that every fold has one shape. An entry depends only on its two
    rows and the ranking, and a fit reads only those between its own rows.
    """
    dimension = features.shape[1]
    selecting = tuple(count for count in counts if count < dimension)
    workers = workers_for(
        4 * len(features) * (_GRAM_COPIES * len(counts) * len(features) + 3 * dimension)
    )
    whole = []
    if dimension in counts:  # which needs no ranking, so all folds share it
        whole.append(np.asarray(additive_kernel(settings.kernel, features, features)))
    masks = np.stack([_ranking_masks(problem, settings.inner_folds) for problem in problems])
    rankings = np.zeros((*masks.shape[:2], 0), int)
    if selecting:
        shared = features, labels == np.arange(classes)[:, None]
        rankings = map_folds(_Rank(selecting[-1]), masks, shared=shared, group_size=group_size)
    columns = jnp.asarray(features.T)

    def grams_of(rankings: Int[np.ndarray, "M top"]) -> Iterator[list[np.ndarray]]:
        if not selecting:
            return itertools.repeat(whole, len(rankings))
        chunks = stream_samples(
            _Grams(settings.kernel, selecting), rankings, shared=(columns,), most_devices=workers
        )
        return ([*grams, *whole] for chunk in chunks for grams in chunk)

    def predict_part(
        split: tuple[int, int], grams: list[np.ndarray]
    ) -> Int[np.ndarray, "counts costs m"]:
        (rows, parts, _), part = problems[split[0]], split[1]
        train, test = rows[parts != part], rows[parts == part]
        return np.stack(
            [
                held_out_predictions(
                    gram, labels, train, test, np.divide(settings.c, _spread(gram, train))
                )
                for gram in grams
            ]
        )

    splits = [
        (fold, part) for fold, one in enumerate(problems) for part in range(one.parts.max() + 1)
    ]
    inner_grams = grams_of(rankings[tuple(np.transpose(splits))])
    held_out = map_heads(predict_part, splits, inner_grams, workers=workers)
    for (rows, parts, _), ranking, grams in zip(
        problems, rankings[:, -1], grams_of(rankings[:, -1]), strict=True
    ):
        inner = pooled_scores(labels[rows], parts, itertools.islice(held_out, parts.max() + 1))
        best_cs = inner["uf1"].argmax(1)
        uf1, accuracy = (
            inner[name][np.arange(len(counts)), best_cs] for name in ("uf1", "accuracy")
        )
        best = int(uf1.argmax())
        gram, c = grams[best], settings.c[best_cs[best]]
        kept = ranking[: counts[best]] if counts[best] < dimension else np.arange(dimension)
        svm = fit_svm(gram[np.ix_(rows, rows)], labels[rows], classes, c / _spread(gram, rows))
        svm, support = keep_support(svm, features[np.ix_(rows, kept)])
        yield SelectionSvm(kept, support, svm, np.asarray(c), ranking, uf1, accuracy)
    next(held_out, None)  # nothing is left, but this lets its threads end


def padded(head: SelectionSvm) -> SelectionSvm:
    """As many features as were ranked, so that folds share compiled code. Zeros change no score."""
    extra = 0, max(0, len(head.ranking) - len(head.kept))
    return head._replace(
        kept=np.pad(head.kept, extra), support=np.pad(head.support, ((0, 0), extra))
    )


def selection_svm_scores(
    head: SelectionSvm, kernel: AdditiveKernel, features: Float[Array, " D"]
) -> Float[jax.Array, " C"]:
    """One sample's score for each class; the largest is the prediction."""
    return svm_scores(
        head.svm, additive_kernel_row(kernel, jnp.asarray(features)[head.kept], head.support)
    )


@functools.partial(jax.jit, static_argnums=1)
def feature_support(
    head: SelectionSvm, kernel: AdditiveKernel, features: Float[Array, " D"]
) -> Float[jax.Array, " q"]:
    """Each kept feature's share in the predicted class's margins, since the kernel is a sum.

    It is counted from the share that the support vectors' mean value would have.
    """
    winner = selection_svm_scores(head, kernel, features).argmax()
    weights = head.svm.coefficients @ head.svm.sides[:, winner]

    def share(value: Array, column: Array) -> jax.Array:
        return additive_kernel_row(kernel, value[None], column[:, None]) @ weights

    usual = head.support.mean(0, where=head.svm.coefficients.any(1, keepdims=True))
    shares = functools.partial(jax.vmap(share), column=head.support.T)
    return shares(jnp.asarray(features)[head.kept]) - shares(usual)
