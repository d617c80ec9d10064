"""A base for methods whose classifier is any scikit-learn estimator."""

import abc
import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import jax
import numpy as np
from jaxtyping import Float
lazy import skops.io

from jfer.errors import JferError
from jfer.methods.contract import Fold, Method, Samples, Workspace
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


class ScikitMethod(Method):
    """A method whose classifier is any scikit-learn estimator or pipeline.

    A subclass defines `extractor` and `estimator`. Each fold fits a new estimator on its training
    rows, and keeps it in skops's format, so that nothing is pickled. Its scores are the estimator's
    `predict_proba`, or else its `decision_function`, or else a one for its prediction.

    Attributes:
        trusted: the names of types that may be loaded, beyond those that skops trusts.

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

    trusted: ClassVar[tuple[str, ...]] = ()

    @abc.abstractmethod
    def estimator(self, seed: int) -> Any:
        """Make an estimator that is not yet fitted.

        Args:
            seed: for everything random in it.

        Returns:
            A classifier or pipeline, which gets each sample's features as one flat row.
        """

    def fit(self, samples: Samples, folds: Sequence[Fold], workspace: Workspace) -> Iterator[Tree]:
        def fit_fold(fold: Fold) -> Tree:
            rows = samples.rows(fold.train)
            features = samples.features[rows].reshape(len(rows), -1)
            fitted = self.estimator(fold.seed).fit(features, samples.labels[rows])
            stored = np.frombuffer(skops.io.dumps(fitted), np.uint8)
            return {"skops": stored, "classes": np.arange(len(samples.classes))}

        return map_heads(fit_fold, folds, workers=workers_for(4 * samples.features.nbytes))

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
        rows = np.reshape(features, (len(features), -1))
        scores = np.zeros((len(rows), len(state["classes"])), np.float32)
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

    def predict(self, features: Array, state: Tree) -> Float[jax.Array, " C"]:
        def on_host(features: np.ndarray, state: Tree) -> np.ndarray:
            return self.score(state, np.asarray(features)[None], {})[0]

        result = jax.ShapeDtypeStruct(state["classes"].shape, np.float32)
        return jax.pure_callback(on_host, result, features, state, vmap_method="sequential")
