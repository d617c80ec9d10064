"""Checking that a `fit` which jfer did not write keeps to its fold's training rows.

A fold is fitted twice, the second time with other labels and features in every row that it may not
read. An honest fit cannot tell the difference.

The last fold is the one tested, and the first is fitted before it each time, which catches a model
that is carried from fold to fold. The run is not leak-free if the state or the scores differ, or if
two fits on the same data give different scores.
"""

import copy
import inspect
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool

from jfer.datasets import spilling
from jfer.evaluation.runner import Runner
from jfer.extraction.stacks import Sequences
from jfer.methods.contract import Fold, Method, Samples

# These are given a single sample, training rows alone, or no data at all.
_BLIND_HOOKS = frozenset(
    {"extractor", "network", "inputs", "augment", "estimator", "predict", "score"}
    | {"annotate", "evidence", "details", "panels", "prepare", "loss", "optimizer"}
)
_NAMING_COLUMNS = ("id", "subject", "split", "dataset")


def needs_audit(method: Method) -> bool:
    """Whether the user's code replaces `fit`, or a part of jfer's that `fit` may call."""
    classes = [one for one in type(method).__mro__ if not one.__module__.startswith("pydantic")]
    built_in = [one for one in classes if one.__module__.partition(".")[0] == "jfer"]
    users = [one for one in classes if one not in (*built_in, object)]
    steps = {name for one in built_in for name, part in vars(one).items() if callable(part)}
    replaced = {
        name
        for one in users
        for name, part in vars(one).items()
        if name in steps and not name.startswith("__") and not inspect.isclass(part)
    }
    return bool(replaced - _BLIND_HOOKS)


def _other_values(values: np.ndarray) -> np.ndarray:
    """Values of the same type and sign, beyond the earlier ones' range where the type allows."""
    if values.dtype.kind in "bu":  # booleans and unsigned integers
        return ~values
    if values.dtype.kind == "i":
        return values // 2 + 1
    return values * 1.5 + abs(values).max(initial=0) / 2 + 1e-3


def _changed_features(features: Any, hidden: Bool[np.ndarray, " N"]) -> Any:
    if isinstance(features, Sequences):
        frames = _changed_features(features.frames, np.repeat(hidden, features.lengths))
        return copy.replace(features, frames=frames)

    def parts() -> Iterator[np.ndarray]:  # the features may be larger than memory
        for block in spilling.blocks(features):
            part, rows = np.array(features[block]), hidden[block]
            part[rows] = _other_values(part[rows])
            yield part

    return spilling.concatenate(parts())


def _changed_labels(samples: Samples, fold: Fold) -> Samples:
    """Every hidden row gets the label and the annotations of one training row."""
    hidden, training = ~fold.train, np.flatnonzero(fold.train)
    donor = training[samples.task.most_unlike(samples.labels[training], samples.labels[hidden])]
    columns = {
        name: cells if name in _NAMING_COLUMNS else np.where(hidden, cells[donor], cells)
        for name, cells in samples.columns.items()
    }
    labels = samples.labels[np.where(hidden, donor, np.arange(len(hidden)))]
    return copy.replace(samples, labels=labels, columns=columns)


def _as_numbers(leaf: Any) -> np.ndarray:
    """A copy, since the next fit may write in place. Other objects show only in the scores."""
    if isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        leaf = jax.random.key_data(leaf)
    is_data = isinstance(leaf, jax.Array | np.ndarray | np.generic | int | float | str)
    return np.array(leaf) if is_data else np.zeros(0)


def _are_equal(first: np.ndarray | None, second: np.ndarray | None) -> bool:
    if first is None or second is None or first.shape != second.shape:
        return False
    if first.dtype.kind == second.dtype.kind == "f":
        return np.allclose(first, second, rtol=1e-6, atol=0, equal_nan=True)
    return np.array_equal(first, second)


def _differing(first: dict[str, np.ndarray], second: dict[str, np.ndarray]) -> set[str]:
    return {name for name in first | second if not _are_equal(first.get(name), second.get(name))}


def audit_fit(runner: Runner, folds: Sequence[Fold]) -> str:
    """Why the method's fit is not leak-free, or an empty string if it passes.

    The last fold is audited. The first is fitted before it, so that a model which is carried over
    from one fold to the next is caught too.
    """
    samples, fold = runner.samples, folds[-1]
    fitted = [folds[0], fold] if len(folds) > 1 else [fold]
    other_features = _changed_features(samples.features, ~fold.train)

    def outcome(given: Samples) -> dict[str, np.ndarray]:
        """The fold's state, and its scores, which show what a fit keeps outside its state."""
        with tempfile.TemporaryDirectory() as scratch:
            workspace = copy.replace(runner.workspace, checkpoints=Path(scratch))
            fits = Runner(runner.method, given, workspace).fit(fitted)
            state = next(state for one, state in fits if one is fold)
            parts = jax.tree.leaves_with_path(state)
            scores = [
                runner.outputs(fold, state, features[fold.test])
                for features in (samples.features, other_features)
            ]
        found = {f"state{jax.tree_util.keystr(path)}": _as_numbers(leaf) for path, leaf in parts}
        return found | {"scores": np.array(scores)}

    relabelled = _changed_labels(samples, fold)
    true = outcome(samples)
    changed = _differing(true, outcome(copy.replace(relabelled, features=other_features)))
    if not changed:
        return ""
    unsteady = _differing(true, outcome(samples))  # such as a time stamp in a stored estimator
    if changed - unsteady:
        cause = "labels" if _differing(true, outcome(relabelled)) - unsteady else "features"
        return (
            f"the method's fit failed the audit. What it learns in fold '{fold.name}' changes "
            f"with the {cause} of that fold's test samples. It must read only the rows of "
            "fold.train, and carry nothing from one fold to the next."
        )
    if "scores" in unsteady:
        return (
            "the method's fit could not be audited, since two fits on the same data give "
            "different scores. Take everything random from fold.seed, and keep nothing between "
            "fits."
        )
    return ""
