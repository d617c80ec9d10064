"""Cross-validation folds as boolean masks over the rows of one shared array."""

import dataclasses
import numbers
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool
from numpy.typing import ArrayLike

from jfer.errors import JferError
from jfer.runtime import configure
from jfer.training.splits import validation_part

type Masks = Bool[np.ndarray, "F N"]


def _as_masks(name: str, given: ArrayLike) -> Masks:
    """A read-only copy with a row per fold."""
    remedy = "Give a boolean array of shape (folds, rows), not row numbers."
    try:
        masks = np.array(given, ndmin=2)
    except ValueError as error:
        raise JferError(f"The `{name}` masks differ in length. {remedy}") from error
    if masks.dtype != bool or masks.ndim != 2 or not masks.size:
        raise JferError(f"`{name}` holds {masks.dtype} of shape {masks.shape}. {remedy}")
    masks.flags.writeable = False
    return masks


def _as_subjects(given: ArrayLike) -> np.ndarray:
    subjects = np.asarray(given)
    if subjects.ndim != 1:
        raise JferError(f"Give one subject per row, not an array of shape {subjects.shape}.")
    values = subjects.tolist()
    # Only NaN differs from itself.
    missing = [row for row, one in enumerate(values) if one in (None, "") or one != one]
    if missing:
        raise JferError(f"Row {missing[0]} has no subject. Give every row one, or drop the row.")
    subjects = np.array(values)
    return subjects.astype(str) if subjects.dtype.kind in "SOM" else subjects


@dataclasses.dataclass(frozen=True, eq=False, repr=False, init=False)
class Folds:
    """Which rows each fold trains on, and which it tests.

    Folds may differ in size. A row may be tested by no fold or by several, but no fold may both
    train on a row and test it. Making folds calls `configure`, so that if JAX has not computed
    anything yet, each core gets folds of its own.

    Args:
        train: boolean masks of shape (folds, rows), or (rows,) for a single split.
        test: the same for the test rows.
        names: one for each fold; by default its number.
        subjects: each row's subject, so that validation holds out whole subjects. Without them,
            it holds out single rows.
        validation: what each fold holds out of its training rows to choose its best epoch: a
            share of up to 0.5, or masks.

    Attributes:
        train: boolean, (folds, rows). It includes the rows of `validation`.
        test: boolean, (folds, rows).
        names: a tuple of text.
        subjects: an array, or None.
        validation: boolean, (folds, rows).

    Example:
        >>> test = np.arange(6) % 2 == np.array([[0], [1]])
        >>> folds = Folds(~test, test, names=["even", "odd"])
        >>> len(folds), folds.train[0].tolist()
        (2, [False, True, False, True, False, True])
    """

    train: Masks
    test: Masks
    names: tuple[str, ...]
    subjects: np.ndarray | None
    validation: Masks

    def __init__(
        self,
        train: ArrayLike,
        test: ArrayLike,
        names: Sequence[object] | np.ndarray | None = None,
        *,
        subjects: ArrayLike | None = None,
        validation: float | ArrayLike = 0,
    ) -> None:
        configure()
        fields = vars(self)  # the class is frozen
        fields["train"], fields["test"] = _as_masks("train", train), _as_masks("test", test)
        fields["names"] = tuple(map(str, range(len(self)) if names is None else names))
        fields["subjects"] = None if subjects is None else _as_subjects(subjects)
        self._check_sizes()
        self._refuse_any(self.train & self.test, "both trains on and tests", "the two masks")
        fields["validation"] = self._validation_masks(validation)
        is_empty = ~(self.train & ~self.validation).any(axis=1)
        if is_empty.any():
            raise JferError(
                f"Fold '{self.names[is_empty.argmax()]}' has no rows to train on. Give it some "
                "that are not held out for validation."
            )

    def __len__(self) -> int:
        return len(self.train)

    def __repr__(self) -> str:
        return f"Folds({len(self)} folds of {self.train.shape[1]} rows)"

    def _check_sizes(self) -> None:
        folds, rows = self.train.shape
        if self.test.shape != self.train.shape:
            raise JferError(
                f"`train` has shape {self.train.shape} and `test` {self.test.shape}. "
                "Both must be (folds, rows)."
            )
        if len(self.names) != folds:
            raise JferError(f"There are {len(self.names)} names for {folds} folds. Give one each.")
        if self.subjects is not None and len(self.subjects) != rows:
            raise JferError(
                f"There are {len(self.subjects)} subjects for {rows} rows. Give one each."
            )

    def _refuse_any(self, faulty: Masks, fault: str, culprit: str) -> None:
        if faulty.any():
            fold, row = np.argwhere(faulty)[0]
            raise JferError(
                f"Fold '{self.names[fold]}' {fault} row {row}, so its score would be inflated. "
                f"Take the overlap out of {culprit}."
            )

    def _validation_masks(self, validation: float | ArrayLike) -> Masks:
        if isinstance(validation, numbers.Real):
            return _as_masks("validation", self._held_out_share(float(validation)))
        masks = _as_masks("validation", validation)
        if masks.shape != self.train.shape:
            raise JferError(f"`validation` has shape {masks.shape}, not {self.train.shape}.")
        self._refuse_any(masks & self.test, "both validates on and tests", "`validation`")
        if (masks & ~self.train).any():
            raise JferError("`validation` holds out training rows, so mark them in `train` too.")
        return masks

    def _held_out_share(self, share: float) -> Masks:
        if not 0 <= share <= 0.5:
            raise JferError(f"`validation` must be a share from 0 to 0.5, or masks, not {share}.")
        ids = np.arange(self.train.shape[1])
        subjects = ids if self.subjects is None else self.subjects
        masks = np.zeros_like(self.train)
        for held_out, train in zip(masks, self.train, strict=True):
            if train.any():
                held_out[train] = validation_part(subjects[train], ids[train], share, seed=0)
        return masks


def loso_folds(subjects: ArrayLike, *, validation: float = 0) -> Folds:
    """Leave-one-subject-out folds: each tests one subject, and trains on all the others.

    Args:
        subjects: each row's subject, as text or numbers.
        validation: the share of its training rows, in whole subjects, that each fold holds out to
            choose its best epoch. At most 0.5.

    Returns:
        A fold for each subject, in sorted order and named after them.

    Example:
        >>> folds = loso_folds(["bo", "ann", "bo", "cy"])
        >>> folds.names, folds.test[1].tolist()
        (('ann', 'bo', 'cy'), [True, False, True, False])
    """
    subjects = _as_subjects(subjects)
    names, subject_of = np.unique(subjects, return_inverse=True)
    if len(names) < 2:
        raise JferError(f"Leaving one subject out takes two subjects or more, not {len(names)}.")
    test = subject_of == np.arange(len(names))[:, None]
    return Folds(~test, test, names, subjects=subjects, validation=validation)
