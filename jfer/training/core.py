"""The public core: train any model on all folds at once, and predict each row from its fold."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from jfer.config import ComputeSettings, TrainSettings
from jfer.cpu_forms import with_cpu_forms
from jfer.errors import JferError
from jfer.parallel.cluster import require_one_process
from jfer.parallel.keys import wrap_keys
from jfer.parallel.mapping import in_groups, map_samples
from jfer.parallel.memory import shapes_of
from jfer.runtime import current_jax_settings
from jfer.storage import digest
from jfer.training.arguments import checked_data, checked_settings, key_integers
from jfer.training.batches import Job
from jfer.training.feeding import take
from jfer.training.fingerprints import array_digest, claim_for_call, program_digest
from jfer.training.folds import Folds
from jfer.training.logs import best_epoch
from jfer.training.loop import Trained, state_shapes, train_jobs
from jfer.training.steps import Initializer, Learner, TrainState
from jfer.training.variables import Blueprint, blueprint_of, in_evaluation_mode
from jfer.types import Progress, Tree, no_progress

type Loss = Callable[[Any, Tree, jax.Array], Float[jax.Array, ""]]

_BATCHES_AT_ONCE = 64  # that `predict_folds` copies out of the data


# Never equal to another, so each call traces its functions anew and sees changed globals.
@dataclasses.dataclass(frozen=True, eq=False)
class _Functions:
    """A user's functions as the loop's `Trainable`."""

    init: Callable[[jax.Array], Any]
    loss: Loss
    transformation: optax.GradientTransformation
    casts_floats: ClassVar[bool] = False

    def build(self, rngs: nnx.Rngs) -> Any:
        return self.init(rngs())

    def optimizer(self, rate: optax.Schedule) -> optax.GradientTransformation:
        return self.transformation

    def validation_scores(self, model: Any, batch: Tree) -> tuple[jax.Array, jax.Array]:
        """The batch's loss for each of its rows. All epochs get one key, to be comparable."""
        loss = self.loss(in_evaluation_mode(model), batch, jax.random.key(0))
        losses = jnp.full(len(jax.tree.leaves(batch)[0]), loss)
        return losses, -losses


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TrainedFolds:
    """A trained model for each fold, as `train_folds` returns them.

    Attributes:
        folds: the folds that they were trained on, with the `validation` rows that were held out.
        batch_size: the rows in a batch, also for `predict_folds`.
        losses: the mean training loss, of shape (folds, epochs).
        validation_losses: the loss on the held-out rows, of the same shape; None without any.
        kept_epochs: for each fold, the index of the epoch whose weights it has.

    Example:
        >>> from jfer import loso_folds
        >>> trained = train_folds(
        ...     jax.random.key(0), lambda key: {"mean": 0.0},
        ...     lambda model, batch, key: jnp.mean((model["mean"] - batch) ** 2), optax.sgd(0.5),
        ...     np.array([1.0, 3.0]), loso_folds(["ann", "bo"]), epochs=2)
        >>> float(trained.model("ann")["mean"]), trained.losses.tolist()
        (3.0, [[9.0, 0.0], [1.0, 0.0]])
    """

    folds: Folds
    batch_size: int
    _blueprint: Blueprint
    _models: tuple[Trained, ...]

    def __repr__(self) -> str:
        return f"TrainedFolds({len(self.folds)} folds, {self.losses.shape[1]} epochs)"

    @property
    def losses(self) -> Float[np.ndarray, "F epochs"]:
        return np.stack([one.losses for one in self._models])

    @property
    def validation_losses(self) -> Float[np.ndarray, "F epochs"] | None:
        histories = [one.validation[:, 0] for one in self._models if one.validation is not None]
        return np.stack(histories) if histories else None

    @property
    def kept_epochs(self) -> Int[np.ndarray, " F"]:
        last = self.losses.shape[1] - 1
        histories = [one.validation for one in self._models]
        return np.array([last if one is None else best_epoch(one) for one in histories])

    def model(self, fold: int | str) -> Any:
        """One fold's model, in the form that `init` gave it.

        Args:
            fold: the fold's position, or its name as text.

        Returns:
            A new module or tree. Modules are in evaluation mode; `model.train()` changes that.

        Example:
            See the class.
        """
        names = self.folds.names
        if fold not in (*names, *range(-len(names), len(names))):
            raise JferError(
                f"There is no fold {fold!r}. Give a position below {len(names)}, or a name such as "
                f"{names[0]!r}."
            )
        arrays = self._models[names.index(fold) if isinstance(fold, str) else fold].params
        return in_evaluation_mode(self._blueprint.build(jax.tree.map(jnp.array, arrays)))


def _jobs(seed: list[int], folds: Folds) -> list[Job]:
    rows = np.arange(folds.train.shape[1])
    return [
        Job.of(seed, rows, train, digest(rows[held_out].tolist()), held_out)
        for train, held_out in zip(folds.train, folds.validation, strict=True)
    ]


def _describe_functions(functions: _Functions, batch: Tree) -> dict[str, str]:
    """Hashes of what the three functions compute, so that any edit shows, and no mere renaming."""
    learner, key = Learner(functions), jax.eval_shape(jax.random.key, 0)
    state = state_shapes(Initializer(learner))

    def initial_arrays(key: jax.Array) -> Tree:
        return blueprint_of(functions).arrays_of(functions.init(key))

    def update(state: TrainState) -> Tree:
        params, optimizer = state.variables.params, learner.optimizer(jnp.asarray)
        extras = {"value": jnp.zeros(()), "grad": params, "value_fn": optax.tree.sum}
        updated = optimizer.update(params, wrap_keys(state.optimizer), params, **extras)
        return optimizer.init(params), updated

    variables = state.variables
    return {
        "model (`init`)": digest([str(shapes_of(variables)), program_digest(initial_arrays, key)]),
        "loss": program_digest(learner.loss, variables.params, variables, batch, key),
        "optimizer": program_digest(update, state),
    }


def _describe_call(
    seed: list[int], functions: _Functions, data: Tree, folds: Folds, settings: TrainSettings
) -> dict[str, Any]:
    """All that the result depends on, under the names that a refusal gives."""
    batch = shapes_of(take(data, np.zeros(settings.batch_size, int)))
    return {
        "key": seed,
        "data": [array_digest(leaf) for leaf in jax.tree.leaves(data)],
        "folds": [array_digest(folds.train), array_digest(folds.test)],
        "validation": digest(np.argwhere(folds.validation).tolist()),
        "epochs": settings.epochs,
        "batch_size": settings.batch_size,
        **_describe_functions(functions, batch),
        "JAX settings": digest(list(map(str, current_jax_settings()))),
    }


def _require_folds(folds: Any) -> None:
    if not isinstance(folds, Folds):
        raise JferError("Give `folds` as jfer.loso_folds(subjects) or jfer.Folds(train, test).")


def train_folds(
    key: jax.Array | np.ndarray | int,
    init: Callable[[jax.Array], Any],
    loss: Loss,
    optimizer: optax.GradientTransformation,
    data: Tree,
    folds: Folds,
    *,
    epochs: int = 50,
    batch_size: int = 32,
    validation: float | ArrayLike | None = None,
    checkpoints: str | os.PathLike[str] | None = None,
    checkpoint_seconds: float = 30,
    group_size: int = 0,
    progress: Progress = no_progress,
) -> TrainedFolds:
    """Train one model for each fold, on all devices, and as many at once as memory holds.

    An epoch shows each training row once, in `ceil(rows / batch_size)` steps, and its first rows
    fill up its last batch. A fold's weights, batch order and keys depend on `key` and on its own
    training rows, and on no other fold.

    Args:
        key: a typed or raw random key, or a seed.
        init: `init(key)` gives a new model: an NNX module, or any tree of arrays and modules. A
            module's `nnx.Param`s are trained, as are a tree's floats. A module's other
            variables, such as batch statistics and random streams, carry on from step to step.
        loss: `loss(model, batch, key)` gives a scalar. The key is new at each step.
        optimizer: any Optax transformation. It sees a module's parameters as nested dicts.
        data: a tree of arrays with a row per sample. A batch is that tree with fewer rows.
        folds: the rows that each fold trains on.
        epochs: passes over the training rows.
        batch_size: the rows in a batch.
        validation: as in `Folds`, and in place of theirs. Each fold then keeps the epoch with the
            lowest `loss` on its held-out rows, in evaluation mode.
        checkpoints: a folder to save in. The same call resumes from it and ends exactly as an
            unbroken one would, on the same devices. Any other call is refused.
        checkpoint_seconds: the time between checkpoints.
        group_size: folds per `vmap`. 0 chooses by platform.
        progress: called with "Training", the steps done and the steps in all.

    Returns:
        The models and their losses, for `predict_folds`.

    Raises:
        JferError: an argument is at fault, or the loss is no longer finite.

    Example:
        >>> from jfer import loso_folds
        >>> x = np.linspace(-1, 1, 12)[:, None]
        >>> folds = loso_folds(np.arange(12) % 3)
        >>> def loss(model, batch, key):
        ...     inputs, targets = batch
        ...     return jnp.mean((model(inputs) - targets) ** 2)
        >>> trained = train_folds(
        ...     jax.random.key(0), lambda key: nnx.Linear(1, 1, rngs=nnx.Rngs(key)), loss,
        ...     optax.sgd(0.3), (x, 2 * x), folds, epochs=30, batch_size=4)
        >>> trained.losses.shape, round(trained.model(0).kernel[...].item(), 2)
        ((3, 30), 2.0)
    """
    require_one_process("train_folds")
    _require_folds(folds)
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise JferError("`optimizer` must be an Optax transformation, such as optax.adam(1e-3).")
    if isinstance(init, nnx.Module) or not callable(init):
        raise JferError("`init` must be a function from a key to a new model, and not a model.")
    if validation is not None:
        folds = Folds(
            folds.train, folds.test, folds.names, subjects=folds.subjects, validation=validation
        )
    seed, data = key_integers(key), checked_data(data, folds.train.shape[1])
    settings = checked_settings(TrainSettings, epochs=epochs, batch_size=batch_size)
    compute = checked_settings(
        ComputeSettings, checkpoint_seconds=checkpoint_seconds, group_size=group_size
    )
    functions = _Functions(init, loss, optimizer)
    folder = None if checkpoints is None else Path(checkpoints).expanduser()
    if folder:
        claim_for_call(folder, _describe_call(seed, functions, data, folds, settings))
    models = train_jobs(
        functions,
        _jobs(seed, folds),
        data,
        settings,
        compute=compute,
        checkpoints=folder,
        keep_checkpoints=True,
        progress=progress,
    )
    return TrainedFolds(folds, settings.batch_size, blueprint_of(functions), tuple(models))


def _tested_rows(
    trained: TrainedFolds, folds: Folds, rows: ArrayLike | None
) -> Bool[np.ndarray, "F N"]:
    """The test masks within `rows`. Each such row must have one fold, which never saw it."""
    _require_folds(folds)
    if folds.test.shape != trained.folds.train.shape or (folds.test & trained.folds.train).any():
        raise JferError(
            "These folds do not fit the models, or test rows that they were trained on. Give the "
            "folds that train_folds was given. For new data, use trained.model(fold)."
        )
    wanted = np.ones(folds.test.shape[1], bool) if rows is None else np.asarray(rows)
    if wanted.dtype != bool or wanted.shape != folds.test.shape[1:] or not wanted.any():
        raise JferError(
            f"`rows` must be a boolean mask that marks some of {folds.test.shape[1]} rows."
        )
    testers = folds.test.sum(axis=0)
    if (untested := np.flatnonzero(wanted & (testers == 0))).size:
        raise JferError(
            f"{len(untested)} rows, such as row {untested[0]}, are tested by no fold. For the "
            "outputs of the others, give rows=folds.test.any(axis=0)."
        )
    if (repeated := np.flatnonzero(wanted & (testers > 1))).size:
        raise JferError(
            f"{len(repeated)} rows, such as row {repeated[0]}, are tested by several folds. "
            "Apply trained.model(fold) to each fold's test rows yourself."
        )
    return folds.test & wanted


def predict_folds(
    apply: Callable[[Any, Tree], Tree],
    trained: TrainedFolds,
    data: Tree,
    folds: Folds,
    *,
    rows: ArrayLike | None = None,
) -> Tree:
    """Each row's output from the fold that tests it, with modules in evaluation mode.

    Dropout is then off, and batch norm uses its running statistics.

    Args:
        apply: `apply(model, batch)` gives an array, or a tree of them, with a row per sample.
        trained: what `train_folds` returned.
        data: a tree of arrays with a row per sample. It need not hold the targets.
        folds: the folds that the models were trained on.
        rows: a boolean mask of the rows to predict; by default all. Each of them must be tested
            by exactly one fold.

    Returns:
        What `apply` gives, as NumPy arrays with those rows in the data's order.

    Example:
        >>> from jfer import loso_folds
        >>> values, folds = np.array([1.0, 3.0]), loso_folds(["ann", "bo"])
        >>> trained = train_folds(
        ...     jax.random.key(0), lambda key: 0.0,
        ...     lambda mean, batch, key: jnp.mean((mean - batch) ** 2), optax.sgd(0.5),
        ...     values, folds, epochs=1)
        >>> predict_folds(lambda mean, batch: batch - mean, trained, values, folds).tolist()
        [-2.0, 2.0]
    """
    tests = _tested_rows(trained, folds, rows)
    data, size = checked_data(data, tests.shape[1]), trained.batch_size

    def apply_to_batch(batch: Tree, arrays: Tree) -> Tree:
        outputs = apply(in_evaluation_mode(trained._blueprint.build(arrays)), batch)
        shapes = [jnp.shape(leaf) for leaf in jax.tree.leaves(outputs)]
        if not shapes or any(shape[:1] != (size,) for shape in shapes):
            raise JferError(
                f"`apply` must give a row per sample, and for a batch of {size} it gave shapes "
                f"{shapes}."
            )
        return outputs

    fast_apply = with_cpu_forms(apply_to_batch)

    def predict(some_rows: np.ndarray, model: Trained) -> Tree:
        batches = take(data, in_groups(some_rows, size))
        outputs = map_samples(fast_apply, batches, shared=(model.params,))
        return jax.tree.map(lambda leaf: np.concatenate(leaf)[: len(some_rows)], outputs)

    parts, chunk = [], _BATCHES_AT_ONCE * size
    for test, model in zip(tests, trained._models, strict=True):
        own = np.flatnonzero(test)
        parts += [predict(own[start : start + chunk], model) for start in range(0, len(own), chunk)]
    _, rows_by_fold = np.nonzero(tests)
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[np.argsort(rows_by_fold)], *parts)
