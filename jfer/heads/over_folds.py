"""The heads on plain arrays: one call fits and tunes a head on every fold."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from jaxtyping import Float
from numpy.typing import ArrayLike

from jfer.config import Settings
from jfer.errors import JferError
from jfer.features.kernels import AdditiveKernel
from jfer.heads.fitted import FittedHeads, LabelledRows, group_numbers, one_per_row
from jfer.heads.forest import ForestSettings
from jfer.heads.forest_conditional import (
    ConditionalForest,
    fit_conditional_forest,
    probabilities_by_group,
)
from jfer.heads.rbf import RbfSettings, RbfSvm, fit_rbf_svm, rbf_bytes, rbf_svm_scores
from jfer.heads.selection import (
    SelectionFold,
    SelectionSvm,
    SelectionSvmSettings,
    SelectSettings,
    fit_selection_svms,
    pad_kept,
    selection_svm_scores,
)
from jfer.parallel.threads import map_heads, workers_for
from jfer.runtime import fixed_jax_settings
from jfer.training.folds import Folds
from jfer.training.splits import inner_parts
from jfer.types import Array

type Values = float | Sequence[float] | np.ndarray

_SELECT, _SELECTION_SVM = SelectSettings(), SelectionSvmSettings()
_RBF, _FOREST = RbfSettings(), ForestSettings()


def _checked[Kind: Settings](kind: type[Kind], **arguments: Any) -> Kind:
    try:
        return kind(**arguments)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        raise JferError(f"{name} cannot be {arguments[name]!r}. {problem['msg']}.") from None


def _inner_splits(folds: Folds, count: int, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each fold's training rows, and the inner part that each of them is in."""
    ids = np.arange(folds.train.shape[1])
    # As text, so that the parts are those of a run on the same subjects.
    subjects = (ids if folds.subjects is None else folds.subjects).astype(str)
    return [
        (ids[train], inner_parts(subjects[train], ids[train], count, seed)) for train in folds.train
    ]


@dataclasses.dataclass(frozen=True)
class _ApplySelectionSvm:
    kernel: AdditiveKernel

    def __call__(self, features: Array, state: SelectionSvm) -> Float[jax.Array, " C"]:
        return selection_svm_scores(state, self.kernel, features)


@fixed_jax_settings()
def selection_svm_folds(
    features: ArrayLike,
    labels: ArrayLike,
    folds: Folds,
    *,
    keep: int | Literal["all"] | Sequence[int | Literal["all"]] = _SELECT.keep,
    c: Values = _SELECTION_SVM.c,
    kernel: AdditiveKernel = _SELECTION_SVM.kernel,
    inner_folds: int = _SELECTION_SVM.inner_folds,
    seed: int = 0,
) -> FittedHeads:
    """On every fold, keep the features with the best Fisher scores and fit a kernel SVM on them.

    The SVM is class-balanced and one against one. The number of features and C are those with the
    best selection score on inner splits of the fold's training subjects, and each of those splits
    ranks the features for itself. This is the head of `fisher-top`, and it suits histograms.

    Args:
        features: (N, D).
        labels: (N,), as text or integers.
        folds: the rows that each fold trains on and tests. Inner splits keep its `subjects` whole.
        keep: the numbers of features to choose among. Of equals, the smallest is taken.
        c: the values of C to choose among, each divided by the variance in the kernel's space.
        kernel: `"chi-square"` or `"intersection"`.
        inner_folds: the number of inner splits.
        seed: decides which subjects share an inner split.

    Returns:
        The heads. Their `chosen` has each fold's `keep`, `c` and `inner_score`, and the numbers of
        the features that a fold kept are `states[fold].kept[: chosen["keep"][fold]]`.

    Example:
        >>> import jfer
        >>> labels, subjects = np.arange(24) % 2, np.arange(24) // 6
        >>> features = np.random.default_rng(0).random((24, 30))
        >>> features[:, 7] += 3 * labels
        >>> folds = jfer.loso_folds(subjects)
        >>> heads = selection_svm_folds(features, labels, folds, keep=[1, "all"])
        >>> heads.states[0].kept.tolist(), bool((heads.predicted == labels).all())
        ([7], True)
    """
    data = LabelledRows.of(features, labels, folds)
    counts = _checked(SelectSettings, keep=keep).counts(data.features.shape[1])
    settings = _checked(SelectionSvmSettings, c=c, kernel=kernel, inner_folds=inner_folds)
    splits = [SelectionFold(*split) for split in _inner_splits(folds, inner_folds, seed)]
    heads = list(
        fit_selection_svms(data.features, data.labels, data.task, splits, counts, settings)
    )
    chosen = {
        "keep": np.array([len(head.kept) for head in heads]),
        "c": np.array([head.c for head in heads]),
        "inner_score": np.array([head.inner_score.max() for head in heads]),
    }
    return FittedHeads(list(map(pad_kept, heads)), _ApplySelectionSvm(kernel), chosen, data)


def _apply_rbf_svm(features: Array, state: RbfSvm) -> Float[jax.Array, " C"]:
    return rbf_svm_scores(state, features)


def rbf_svm_folds(
    features: ArrayLike,
    labels: ArrayLike,
    folds: Folds,
    *,
    c: Values = _RBF.c,
    gamma: Values = _RBF.gamma,
    inner_folds: int = _RBF.inner_folds,
    seed: int = 0,
) -> FittedHeads:
    """On every fold, standardise the features and fit an SVM with the RBF kernel.

    The SVM is class-balanced and one against one, with the kernel `exp(−gamma |x − y|² / D)`. C and
    gamma are those with the best selection score on inner splits of the fold's training subjects.
    This is the head of `flow-autoencoder`.

    Args:
        features: (N, D).
        labels: (N,), as text or integers.
        folds: the rows that each fold trains on and tests. Inner splits keep its `subjects` whole.
        c: the values of C to choose among. Of equals, the first listed is taken.
        gamma: the values of gamma to choose among.
        inner_folds: the number of inner splits.
        seed: decides which subjects share an inner split.

    Returns:
        The heads. Their `chosen` has each fold's `c`, `gamma` and `inner_score`.

    Example:
        >>> import jfer
        >>> labels, subjects = np.arange(24) % 2, np.arange(24) // 6
        >>> features = np.random.default_rng(0).random((24, 2)) + 3 * labels[:, None]
        >>> heads = rbf_svm_folds(features, labels, jfer.loso_folds(subjects), c=[1, 4])
        >>> heads.chosen["c"].tolist(), bool((heads.predicted == labels).all())
        ([1.0, 1.0, 1.0, 1.0], True)
    """
    data = LabelledRows.of(features, labels, folds)
    settings = _checked(RbfSettings, c=c, gamma=gamma, inner_folds=inner_folds)

    def fit_fold(split: tuple[np.ndarray, np.ndarray]) -> RbfSvm:
        rows, parts = split
        return fit_rbf_svm(data.features[rows], data.labels[rows], parts, data.task, settings)

    splits = _inner_splits(folds, inner_folds, seed)
    heads = list(map_heads(fit_fold, splits, workers=workers_for(rbf_bytes(*data.features.shape))))
    chosen = {
        name: np.array([getattr(head, name) for head in heads])
        for name in ("c", "gamma", "inner_score")
    }
    return FittedHeads(heads, _apply_rbf_svm, chosen, data)


@dataclasses.dataclass(frozen=True)
class _ApplyForest:
    depth: int

    def __call__(
        self, features: Array, state: ConditionalForest, group: Array | int = -1
    ) -> Float[jax.Array, " C"]:
        by_group, pooled = probabilities_by_group(state, features, self.depth)
        return jnp.vstack([by_group, pooled])[group]  # so that group −1 gets the pooled forest


def forest_folds(
    features: ArrayLike,
    labels: ArrayLike,
    folds: Folds,
    *,
    groups: ArrayLike | None = None,
    trees: int = _FOREST.trees,
    depth: int = _FOREST.depth,
    min_group: int = _FOREST.min_group,
    seed: int = 0,
) -> FittedHeads:
    """On every fold, grow a random forest that splits by entropy. Its scores are probabilities.

    With `groups` it is the conditional forest of `attribute-forest`: each group also gets a forest
    of its own, which answers for that group's rows. A class that a group never showed in training
    keeps the probability that the forest of all rows gives it. Nothing is tuned.

    Args:
        features: (N, D).
        labels: (N,), as text or integers.
        folds: the rows that each fold trains on and tests.
        groups: (N,), such as genders, as text or integers. Empty text stands for unknown.
        trees: the number of trees in each forest.
        depth: the most splits from a root to a leaf.
        min_group: the fewest training rows with which a group gets its own forest.
        seed: for the trees' random samples and features.

    Returns:
        The heads.

    Example:
        >>> import jfer
        >>> sign, groups = np.arange(40) % 2, np.arange(40) // 2 % 2
        >>> labels, folds = sign ^ groups, jfer.loso_folds(np.arange(40) // 20)
        >>> heads = forest_folds(sign[:, None], labels, folds, groups=groups, trees=5, min_group=5)
        >>> bool((heads.predicted == labels).all())
        True
    """
    data = LabelledRows.of(features, labels, folds)
    settings = _checked(ForestSettings, trees=trees, depth=depth, min_group=min_group)
    count = len(data.labels)
    given = np.full(count, "") if groups is None else one_per_row("groups", groups, count)
    names = tuple(sorted(set(map(str, given.tolist())) - {""}))
    group_of = group_numbers(given, names)
    heads = [  # one after another, since each forest grows on all cores
        fit_conditional_forest(
            data.features[rows],
            data.labels[rows],
            group_of[rows],
            len(data.classes),
            len(names),
            settings,
            seed,
        )
        for rows in folds.train
    ]
    known_groups = None if groups is None else group_of
    return FittedHeads(heads, _ApplyForest(depth), {}, data, names, known_groups)
