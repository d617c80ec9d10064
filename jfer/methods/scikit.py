"""A base for methods whose classifier is any scikit-learn estimator."""

import abc
import contextlib
import functools
import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import jax
import numpy as np
from jaxtyping import Float
lazy import skops.io
lazy from scipy import special
lazy from sklearn.dummy import DummyRegressor
lazy from sklearn.utils import get_tags

from jfer.datasets.dataset import Dataset
from jfer.errors import JferError
from jfer.methods.contract import SAMPLE_TASKS, Fold, Method, Samples, Workspace
from jfer.methods.hooks import Hook, check_hooks
from jfer.methods.inner_fits import fit_with_thresholds, split_thresholds
from jfer.parallel.threads import map_heads, workers_for
from jfer.runtime.user_code import LOADED_NAME
from jfer.types import Array, Columns, Tree


def _as_written(type_name: str) -> str:
    """`Scaler` or `helpers.Scaler`, for a type of the user's, whose module has a private name."""
    return re.sub(rf"^{LOADED_NAME.pattern}(_folder)?\.", "", type_name)


def _pointing_to(module: str, stored: bytes) -> bytes:
    """A saved estimator with the user's types taken from `module`, whose name follows each edit."""
    renamed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(stored)) as old, zipfile.ZipFile(renamed, "w") as new:
        for name in old.namelist():
            if name == "schema.json":
                new.writestr(name, LOADED_NAME.sub(module, old.read(name).decode()))
            else:
                new.writestr(name, old.read(name))
    return renamed.getvalue()


def _class_scores(fitted: Any, rows: np.ndarray, classes: int) -> Float[np.ndarray, "N C"]:
    scores = np.zeros((len(rows), classes), np.float32)
    if hasattr(fitted, "predict_proba"):
        found = fitted.predict_proba(rows)
    elif hasattr(fitted, "decision_function"):
        found = fitted.decision_function(rows)
        found = np.stack([-found, found], axis=1) if found.ndim == 1 else found
        scores += found.min(axis=1, keepdims=True) - 1  # for classes unseen in training
    else:
        found = fitted.predict(rows)[:, None] == fitted.classes_
    scores[:, fitted.classes_] = found
    return scores


def _fit_column(estimator: Any, rows: np.ndarray, column: Float[np.ndarray, " N"]) -> Any:
    """The estimator fitted on one target's known rows; a constant if those do not vary."""
    known = ~np.isnan(column)
    if len(np.unique(column[known])) < 2:
        return DummyRegressor().fit([[0]], [column[known][0] if known.any() else 0])
    return estimator.fit(rows[known], column[known])


def _column_estimates(fitted: Any, rows: np.ndarray) -> Float[np.ndarray, " N"]:
    """A regressor's prediction, or how likely a binary classifier finds the second class."""
    if hasattr(fitted, "predict_proba"):
        return fitted.predict_proba(rows)[:, 1]
    if hasattr(fitted, "decision_function"):
        return special.expit(fitted.decision_function(rows))
    return np.ravel(fitted.predict(rows))


def _estimates(fitted: Any, features: np.ndarray, outputs: int) -> Float[np.ndarray, "N C"]:
    """The scores of one classifier, or the estimates of a list with an estimator per target."""
    rows = np.reshape(features, (len(features), -1))
    if not isinstance(fitted, list):
        return _class_scores(fitted, rows, outputs)
    return np.column_stack([_column_estimates(one, rows) for one in fitted]).astype(np.float32)


class ScikitMethod(Method):
    """A method whose classifier is any scikit-learn estimator or pipeline.

    A subclass defines `extractor` and `estimator`. Each fold fits a new estimator on its training
    rows, and keeps it in skops's format, so that nothing is pickled. Its scores are the estimator's
    `predict_proba`, or else its `decision_function`, or else a one for its prediction.

    For action units and values, each target gets an estimator of its own, on the rows in which it
    is known. Values need a regressor, and action units take either kind.

    Attributes:
        trusted: the names of types that may be loaded, beyond those that skops trusts.
        threshold_folds: the inner folds that choose each action unit's threshold.

    Example:
        >>> import jfer
        >>> from sklearn.neighbors import NearestCentroid
        >>> class Centroids(ScikitMethod):
        ...     def extractor(self):
        ...         return jfer.Descriptor(kind="hog")
        ...
        ...     def estimator(self, seed):
        ...         return NearestCentroid()
        >>> Centroids(method="centroids").estimator(seed=0)
        NearestCentroid()
    """

    tasks = SAMPLE_TASKS
    trusted: ClassVar[tuple[str, ...]] = ()
    threshold_folds: ClassVar[int] = 5

    @abc.abstractmethod
    def estimator(self, seed: int) -> Any:
        """Make an estimator that is not yet fitted.

        Args:
            seed: for everything random in it.

        Returns:
            An estimator or pipeline, which gets each sample's features as one flat row.
        """

    def prepare(self, dataset: Dataset) -> Dataset:
        """Refuse an estimator of the wrong kind for the task. See `Method.prepare`."""
        check_hooks(self, {"estimator": Hook(("seed",))})
        estimator, task, kind = self.estimator(self.seed), self.task_type, None
        with contextlib.suppress(AttributeError):  # an estimator of the user's need have no tags
            kind = get_tags(estimator).estimator_type
        if kind in ("classifier", "regressor") and kind not in task.estimator_kinds:
            raise JferError(
                f"{type(self).__name__}.estimator gives a {kind}, and task={task.name} needs "
                f"a {task.estimator_kinds[0]}."
            )
        return dataset

    def fit(self, samples: Samples, folds: Sequence[Fold], workspace: Workspace) -> Iterator[Tree]:
        outputs = len(samples.classes)

        def fit_fold(fold: Fold) -> Any:
            rows = samples.rows(fold.train)
            features, targets = samples.features[rows].reshape(len(rows), -1), samples.labels[rows]
            if targets.ndim == 1:
                return self.estimator(fold.seed).fit(features, targets)
            return [_fit_column(self.estimator(fold.seed), features, one) for one in targets.T]

        def as_arrays(state: Any) -> Tree:
            fitted, thresholds = split_thresholds(state)
            stored = np.frombuffer(skops.io.dumps(fitted), np.uint8)
            arrays = {"skops": stored, "classes": np.arange(outputs)}
            return arrays if thresholds is None else arrays | {"thresholds": thresholds}

        workers = workers_for(4 * samples.features.nbytes)
        states = fit_with_thresholds(
            # As an iterator, so that only a few fitted estimators wait in memory.
            lambda some: map_heads(fit_fold, iter(some), workers=workers),
            functools.partial(_estimates, outputs=outputs),
            samples,
            folds,
            self.threshold_folds,
        )
        return map(as_arrays, states)

    def _load(self, stored: bytes) -> Any:
        """The estimator in those bytes, unless it holds a type that nobody has trusted."""
        types = skops.io.get_untrusted_types(data=stored)
        unknown = sorted(set(map(_as_written, types)).difference(self.trusted))
        if unknown:
            raise JferError(
                f"The estimator holds types that skops does not trust. If you do, add "
                f"`trusted = {tuple(unknown)}` to {type(self).__name__}."
            )
        module = type(self).__module__
        if LOADED_NAME.fullmatch(module) and any(map(LOADED_NAME.match, types)):
            stored = _pointing_to(module, stored)
            types = [LOADED_NAME.sub(module, name) for name in types]
        return skops.io.loads(stored, trusted=types)

    def score(self, state: Tree, features: np.ndarray, known: Columns) -> Float[np.ndarray, "N C"]:
        fitted = self._load(np.asarray(state["skops"]).tobytes())
        estimates = _estimates(fitted, features, len(state["classes"]))
        return np.asarray(self.task_type.thresholded(estimates, state.get("thresholds")))

    def predict(self, features: Array, state: Tree) -> Float[jax.Array, " C"]:
        def on_host(features: np.ndarray, state: Tree) -> np.ndarray:
            return self.score(state, np.asarray(features)[None], {})[0]

        result = jax.ShapeDtypeStruct(state["classes"].shape, np.float32)
        return jax.pure_callback(on_host, result, features, state, vmap_method="sequential")
