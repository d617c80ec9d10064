"""One fitted head per fold, and the checks on the plain arrays that heads are fitted on."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from jfer.errors import JferError
from jfer.parallel.mapping import map_samples
from jfer.tasks.classes import Classes
from jfer.tasks.classes.labels import of_arrays
from jfer.tasks.task import Task
from jfer.training.folds import Folds
from jfer.types import Array, Tree


def one_per_row(name: str, values: ArrayLike, count: int) -> np.ndarray:
    """`values` as an array, which must have an entry for each of `count` rows."""
    if np.shape(values) != (count,):
        raise JferError(
            f"The {name} have shape {np.shape(values)}, and the features have {count} rows. "
            "Give one for each row."
        )
    return np.asarray(values)


def _feature_table(features: ArrayLike) -> Float[np.ndarray, "N D"]:
    table = np.asarray(features)
    if table.ndim != 2 or not table.size or table.dtype.kind not in "biuf":
        raise JferError(
            f"The features must be numbers of shape (samples, features), not {table.dtype} of "
            f"shape {table.shape}. To flatten each sample, use features.reshape(len(features), -1)."
        )
    with np.errstate(over="ignore"):  # the next check names such a row
        table = table.astype(np.float32, copy=False)
    bad_rows = np.flatnonzero(~np.isfinite(table).all(axis=1))
    if len(bad_rows):
        raise JferError(
            f"Row {bad_rows[0]} of the features holds NaN or infinity ({len(bad_rows)} rows do). "
            "Fill in those values, or leave the rows out."
        )
    return table


class LabelledRows(NamedTuple):
    """A user's arrays, checked, with the labels as class numbers."""

    features: Float[np.ndarray, "N D"]
    labels: Int[np.ndarray, " N"]
    classes: np.ndarray  # each class number's label, as the user wrote it
    task: Task
    folds: Folds

    @classmethod
    def of(cls, features: ArrayLike, labels: ArrayLike, folds: Folds) -> LabelledRows:
        table = _feature_table(features)
        given = one_per_row("labels", labels, len(table))
        names, numbers, _ = of_arrays(given, [])
        if not isinstance(folds, Folds):
            raise JferError("Give folds from jfer.loso_folds or jfer.Folds(train, test).")
        if folds.train.shape[1] != len(table):
            raise JferError(
                f"The folds have {folds.train.shape[1]} rows, and the features {len(table)}. "
                "Make the folds from the subjects of these rows."
            )
        for name, mask in zip(folds.names, folds.train, strict=True):
            if len(np.unique(numbers[mask])) < 2:
                raise JferError(
                    f"The training rows of fold '{name}' have fewer than two classes. "
                    "Add samples of another class, or leave that fold out."
                )
        first_of_each_class = np.unique(numbers, return_index=True)[1]
        return cls(table, numbers, given[first_of_each_class], Classes(names), folds)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class FittedHeads:
    """What `selection_svm_folds`, `rbf_svm_folds` and `forest_folds` return.

    Attributes:
        states: each fold's head, as a tree of arrays.
        apply: the pure function `apply(features, state)`, from one sample's features, (D,), to its
            score for each class, (C,). It suits `jax.jit` and `jax.vmap`. A conditional forest's
            takes the number of the sample's group as a third argument.
        chosen: for each name, such as `c` or `inner_score`, what the search gave in each fold.
        groups: a conditional forest's groups, in the order of their numbers.

    Example:
        >>> import jfer
        >>> features, labels = np.tile([[0.0], [1.0]], (6, 1)), ["joy", "fear"] * 6
        >>> heads = jfer.rbf_svm_folds(features, labels, jfer.loso_folds(np.arange(12) // 4))
        >>> heads.classes.tolist(), heads.scores.shape, heads.predicted[:2].tolist()
        (['fear', 'joy'], (12, 2), ['joy', 'fear'])
        >>> heads.predict([[0.9], [0.1]], fold=0).tolist()
        ['fear', 'joy']
    """

    states: Sequence[Tree]
    apply: Callable[..., Float[jax.Array, " C"]]
    chosen: dict[str, np.ndarray]
    _rows: LabelledRows
    groups: tuple[str, ...] = ()
    _group_of: Int[np.ndarray, " N"] | None = None

    def __repr__(self) -> str:
        return f"FittedHeads({len(self.states)} folds, classes {self.classes.tolist()})"

    @property
    def classes(self) -> np.ndarray:
        """The sorted labels, which are the columns of all scores."""
        return self._rows.classes

    @property
    def tested(self) -> Bool[np.ndarray, " N"]:
        """The rows that a fold tests, which with `loso_folds` are all."""
        return np.asarray(self._rows.folds.test.any(axis=0))

    @functools.cached_property
    def scores(self) -> Float[np.ndarray, "tested C"]:
        """For each `tested` row in order, its score for each class from the fold that tests it."""
        features, test = self._rows.features, self._rows.folds.test
        tested_twice = np.flatnonzero(test.sum(axis=0) > 1)
        if len(tested_twice):
            raise JferError(
                f"Several folds test row {tested_twice[0]}, so it has no single score. "
                "Ask each fold, with score(features, fold=...)."
            )
        scores = np.zeros((len(features), len(self.classes)), np.float32)
        for fold, rows in enumerate(test):
            if rows.any():
                group_of = None if self._group_of is None else self._group_of[rows]
                scores[rows] = self._score(features[rows], group_of, fold)
        return scores[self.tested]

    @property
    def predicted(self) -> np.ndarray:
        """For each `tested` row in order, the label with the largest of its `scores`."""
        return self._labels(self.scores)

    def score(
        self, features: ArrayLike, *, fold: int, groups: ArrayLike | None = None
    ) -> Float[np.ndarray, "M C"]:
        """Score new rows with one fold's head.

        Args:
            features: (M, D), with the columns that the head was fitted on.
            fold: the number of the fold.
            groups: for a conditional forest, each row's group. The forest of all rows answers
                where it is not given, is empty text, or was not seen in training.

        Returns:
            Each row's score for each of `classes`. The largest is the prediction.
        """
        table, width = _feature_table(features), self._rows.features.shape[1]
        if table.shape[1] != width:
            raise JferError(
                f"The heads were fitted on {width} features, and these rows have {table.shape[1]}."
            )
        if fold not in range(len(self.states)):
            raise JferError(f"There is no fold {fold!r}: they are 0 to {len(self.states) - 1}.")
        if groups is None:
            return self._score(table, None, fold)
        if self._group_of is None:
            raise JferError("These heads were fitted without groups, so give none here.")
        names = one_per_row("groups", groups, len(table))
        return self._score(table, group_numbers(names, self.groups), fold)

    def predict(
        self, features: ArrayLike, *, fold: int, groups: ArrayLike | None = None
    ) -> np.ndarray:
        """The labels that one fold's head predicts for new rows. It takes what `score` takes."""
        return self._labels(self.score(features, fold=fold, groups=groups))

    def _labels(self, scores: np.ndarray) -> np.ndarray:
        return self.classes[self._rows.task.decode(scores)]

    def _score(self, features: np.ndarray, group_of: np.ndarray | None, fold: int) -> np.ndarray:
        state = self.states[fold]
        if group_of is None:
            return map_samples(self.apply, features, shared=(state,))
        return map_samples(_GivenGroup(self.apply), features, group_of, shared=(state,))


@dataclasses.dataclass(frozen=True)
class _GivenGroup:
    """`apply` with the state last, as the mapper wants it. As a value, it shares compiled code."""

    apply: Callable[..., Any]

    def __call__(self, features: Array, group: Array, state: Tree) -> jax.Array:
        return self.apply(features, state, group)


def group_numbers(names: np.ndarray, groups: Sequence[str]) -> Int[np.ndarray, " N"]:
    """The place of each name among `groups`, or −1 if it is not there."""
    places = {group: place for place, group in enumerate(groups)}
    return np.array([places.get(str(name), -1) for name in names.tolist()])
