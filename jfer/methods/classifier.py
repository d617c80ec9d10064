"""A base for methods that are one Flax network from a sample's features to its class."""

import abc
import copy
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Float, Int
from pydantic import Field, model_validator

from jfer.config import TrainSettings
from jfer.errors import JferError
from jfer.methods.contract import Fold, Method, Samples, Workspace
from jfer.methods.hooks import Hook, check_hooks
from jfer.methods.learning_curves import training_curves, training_details
from jfer.reports.panels import Panel
from jfer.tasks.task import Task
from jfer.training.batches import Job
from jfer.training.loop import Trained, train_jobs
from jfer.training.rates import adam
from jfer.training.variables import bind, in_evaluation_mode
from jfer.types import Array, Details, Tree

_HOOKS = frozendict(
    network=Hook(("shape", "classes", "rngs")),
    inputs=Hook(("features",), ("preprocess",)),
    augment=Hook(("key", "features"), ("augmentation", "data_augmentation", "augment_fn")),
    loss=Hook(
        ("outputs", "targets"),
        ("loss_fn", "loss_function", "compute_loss", "get_loss", "criterion", "objective"),
    ),
    optimizer=Hook(("rate",), ("optim", "opt", "tx", "get_optimizer", "configure_optimizers")),
)


class ClassifierTraining(TrainSettings):
    epochs: int = Field(50, ge=1, le=100_000)
    validation: float = Field(0, ge=0, le=0.5)
    balance: bool = False


def class_weights(labels: Int[np.ndarray, " n"], classes: int, balance: bool) -> np.ndarray:
    """Weights with a mean of one over the samples; if balanced, with one sum for each class."""
    counts = np.bincount(labels, minlength=classes)
    balanced = len(labels) / np.count_nonzero(counts) / np.maximum(counts, 1)
    return (balanced if balance else np.ones(classes)).astype(np.float32)


def numbered_task(task_type: type[Task], outputs: int) -> Task:
    """The task of a network with so many outputs, whose names play no part in training."""
    return task_type(tuple(map(str, range(outputs))))


class _WithClassWeights(nnx.Module):
    """The user's network, beside its fold's weight for each class."""

    def __init__(self, network: nnx.Module, classes: int) -> None:
        self.network: Any = network
        self.class_weights = nnx.Variable(jnp.ones(classes))


@dataclasses.dataclass(frozen=True)
class _ClassifierHooks:
    """A `Classifier`'s hooks as the loop's `Trainable`."""

    method: Classifier
    feature_shape: tuple[int, ...]  # of one sample
    classes: int

    def build(self, rngs: nnx.Rngs) -> _WithClassWeights:
        inputs = jax.eval_shape(self.method.inputs, jnp.zeros(self.feature_shape))
        shape = jax.tree.map(lambda leaf: leaf.shape, inputs)
        return _WithClassWeights(self.method.network(shape, self.classes, rngs), self.classes)

    def optimizer(self, rate: optax.Schedule) -> optax.GradientTransformation:
        optimizer = self.method.optimizer(rate)
        if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
            raise JferError(
                f"{type(self.method).__name__}.optimizer must return an Optax transformation, "
                f"such as optax.adamw(rate), not a {type(optimizer).__name__}."
            )
        return optimizer

    def _array_shapes(self) -> dict[tuple, tuple[int, ...]]:
        state = nnx.state(nnx.eval_shape(lambda: self.build(nnx.Rngs(0))))
        return {path: leaf.shape for path, leaf in flatten_dict(nnx.to_pure_dict(state)).items()}

    def inherited(self, saved: Tree) -> Tree:
        """A saved model's arrays, less those whose shape is of another number of classes."""
        now = self._array_shapes()
        then = copy.replace(self, classes=len(saved["class_weights"]))._array_shapes()
        flat = flatten_dict(saved)
        return unflatten_dict({at: flat[at] for at in flat if now.get(at) == then.get(at)})

    def _outputs(
        self, model: _WithClassWeights, features: Array, key: jax.Array | None
    ) -> Float[jax.Array, "B C"]:
        outputs = model.network(jax.vmap(self.method.inputs)(features), key)
        wanted = (len(features), self.classes)
        if getattr(outputs, "shape", None) != wanted:
            raise JferError(
                f"The network must give an array of shape (batch, classes), here {wanted}, and it "
                f"gave {jax.tree.map(jnp.shape, outputs)}."
            )
        return outputs.astype(jnp.float32)

    def _row_losses(self, outputs: jax.Array, targets: jax.Array) -> Float[jax.Array, " B"]:
        losses = self.method.loss(outputs, targets)
        if getattr(losses, "shape", None) != (len(outputs),):
            raise JferError(
                f"{type(self.method).__name__}.loss must give a loss per row, of shape "
                f"({len(outputs)},), and it gave {jax.tree.map(jnp.shape, losses)}. Sum over the "
                "classes, and leave the mean over rows to jfer."
            )
        return losses

    def loss(self, model: _WithClassWeights, batch: Tree, key: jax.Array) -> jax.Array:
        features, targets = batch
        augment_key, dropout_key = jax.random.split(key)
        keys = jax.random.split(augment_key, len(features))
        outputs = self._outputs(model, jax.vmap(self.method.augment)(keys, features), dropout_key)
        return (self._row_losses(outputs, targets) * model.class_weights[targets]).mean()

    def validation_scores(self, model: _WithClassWeights, batch: Tree) -> tuple[Array, Array]:
        features, targets = batch
        outputs = self._outputs(in_evaluation_mode(model), features, None)
        weights = model.class_weights[targets]
        task = numbered_task(self.method.task_type, self.classes)
        losses, scores = self._row_losses(outputs, targets), task.validation_score(outputs, targets)
        return losses * weights, scores * weights


class Classifier(Method):
    """A method that is one Flax network. Define `extractor` and `network`, and it does the rest.

    The other hooks are `inputs`, `augment`, `loss` and `optimizer`. One that is misspelt or has
    the wrong signature is an error. All folds train at once, in the loop of `train_folds`.

    Args:
        train: the `train` table: epochs, batch size, learning rate, validation and so on.

    Example:
        >>> import jfer
        >>> class Linear(nnx.Linear):
        ...     def __call__(self, batch, key):
        ...         return super().__call__(batch)
        >>> class Probe(jfer.Classifier):
        ...     def extractor(self):
        ...         return jfer.Descriptor()
        ...     def network(self, shape, classes, rngs):
        ...         return Linear(shape[0], classes, rngs=rngs)
        ...     def optimizer(self, rate):
        ...         return optax.sgd(rate, momentum=0.9)
        >>> Probe(method="probe", train={"epochs": 5}).train.epochs
        5
    """

    train: ClassifierTraining = ClassifierTraining()

    @model_validator(mode="after")
    def _hooks_are_sound(self) -> Self:
        check_hooks(self, _HOOKS)
        return self

    @abc.abstractmethod
    def network(self, shape: Tree, classes: int, rngs: nnx.Rngs) -> nnx.Module:
        """Build the network.

        Args:
            shape: that of one sample's `inputs`; if they are a tree, the same tree of shapes.
            classes: the number of outputs.
            rngs: for the initial weights.

        Returns:
            A module whose call `(batch, key)` gives logits. The key is None outside training.
        """

    def inputs(self, features: Array) -> Tree:
        """What the network sees of one sample, as a pure function.

        Args:
            features: what the extractor gave, after `augment` in training.

        Returns:
            An array, or a tree of arrays for a network with several inputs.
        """
        return features

    def augment(self, key: jax.Array, features: Array) -> Array:
        """Augment one training sample, as a pure function.

        Args:
            key: new for each sample and step.
            features: what the extractor gave.

        Returns:
            A random variant of the features. By default they are unchanged.
        """
        return features

    def loss(self, outputs: Float[Array, "B C"], targets: Array) -> Float[jax.Array, " B"]:
        """The loss to train on. By default it is the task's: for classes, cross-entropy.

        Args:
            outputs: the network's logits for a batch, in float32.
            targets: each row's class number.

        Returns:
            A loss per row. jfer weighs them by `train.balance` and takes their mean.
        """
        return numbered_task(self.task_type, outputs.shape[-1]).loss(outputs, targets)

    def optimizer(self, rate: optax.Schedule) -> optax.GradientTransformation:
        """The optimiser. By default it is Adam, with `train.weight_decay` as an L2 penalty.

        Args:
            rate: the schedule of `train.learning_rate` and `train.schedule` over a fold's steps.

        Returns:
            Any Optax transformation. jfer adds nothing to it, so no weight decay either.
        """
        return adam(rate, self.train.weight_decay)

    def fit(
        self, samples: Samples, folds: Sequence[Fold], workspace: Workspace
    ) -> Iterator[Trained]:
        """Train a network for each fold, and yield its weights and losses. See `Method.fit`."""
        classes = len(samples.classes)
        hooks = _ClassifierHooks(self, samples.features.shape[1:], classes)
        saved = hooks.inherited(workspace.start.params) if workspace.start else {}

        def start(job: Job) -> Tree:
            weights = class_weights(samples.labels[job.rows], classes, self.train.balance)
            return saved | {"class_weights": weights}

        return train_jobs(
            hooks,
            [samples.job(fold, validation=self.train.validation) for fold in folds],
            (samples.features, samples.labels),
            self.train,
            start=lambda jobs: map(start, jobs),
            compute=self.compute,
            checkpoints=workspace.checkpoints,
            progress=workspace.progress,
        )

    def predict(self, features: Array, state: Trained) -> Float[jax.Array, " C"]:
        """One sample's probability for each class. See `Method.predict`."""
        classes = len(state.params["class_weights"])
        hooks = _ClassifierHooks(self, features.shape, classes)
        model = in_evaluation_mode(bind(hooks, state.params))
        batch = jax.tree.map(lambda leaf: leaf[None], self.inputs(features))
        return numbered_task(self.task_type, classes).activate(model.network(batch, None)[0])

    def details(self, state: Trained, test_features: np.ndarray) -> Details:
        """A fold's losses, and its validation results if it has any."""
        return training_details(state)

    def panels(
        self, samples: Samples, folds: Sequence[Fold], details: Sequence[Details]
    ) -> Sequence[Panel]:
        """The learning curves of all folds."""
        has_own_loss = type(self).loss is not Classifier.loss
        return training_curves(details, samples.task, "Loss" if has_own_loss else "")
