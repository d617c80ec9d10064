"""A base for methods that are one Flax network from a sample's features to its targets."""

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
from jaxtyping import Float
from pydantic import Field, model_validator

from jfer.config import TrainSettings
from jfer.cpu_forms import with_cpu_forms
from jfer.errors import JferError
from jfer.methods.contract import SAMPLE_TASKS, Fold, Method, Outputs, Samples, Workspace
from jfer.methods.embeddings import last_layer_input
from jfer.methods.hooks import Hook, check_hooks
from jfer.methods.inner_fits import (
    Thresholded,
    ThresholdFolds,
    fit_with_thresholds,
    split_thresholds,
)
from jfer.methods.learning_curves import training_curves, training_details
from jfer.methods.network_targets import TaskConstants, packed, unpacked
from jfer.parallel.mapping import map_samples
from jfer.reports.panels import Panel
from jfer.tasks.task import Task
from jfer.training.batches import Job
from jfer.training.loop import Trained, train_jobs
from jfer.training.rates import adam
from jfer.training.variables import bind, in_evaluation_mode
from jfer.types import Array, Columns, Details, Tree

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
    """The share of the training samples, as whole subjects, that chooses the epoch. 0 keeps the
    last."""
    balance: bool = False
    """Weight the loss so that all classes count alike. For units it shifts the logits by each
    unit's log odds, and for values it does nothing."""
    threshold_folds: ThresholdFolds = 3
    """The inner splits that choose each action unit's threshold, at the cost of a network each. 0
    keeps 0.5."""


class _WithConstants(TaskConstants):
    """The user's network, beside what its fold's targets say, such as each class's weight."""

    def __init__(self, network: nnx.Module, task: Task) -> None:
        self.network: Any = network
        super().__init__(task)


def _output_count(params: Tree) -> int:
    """How many outputs a trained `_WithConstants` has, whatever its task."""
    return next(len(part) for name, part in params.items() if name != "network")


@dataclasses.dataclass(frozen=True)
class _ClassifierHooks:
    """A `Classifier`'s hooks as the loop's `Trainable`."""

    method: Classifier
    feature_shape: tuple[int, ...]  # of one sample
    classes: int

    @property
    def task(self) -> Task:
        return self.method.task_type.numbered(self.classes)

    def build(self, rngs: nnx.Rngs) -> _WithConstants:
        inputs = jax.eval_shape(self.method.inputs, jnp.zeros(self.feature_shape))
        shape = jax.tree.map(lambda leaf: leaf.shape, inputs)
        return _WithConstants(self.method.network(shape, self.classes, rngs), self.task)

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
        """A saved network's arrays, less those whose shape is of another number of outputs."""
        now = self._array_shapes()
        then = copy.replace(self, classes=_output_count(saved))._array_shapes()
        flat = flatten_dict({"network": saved["network"]})
        return unflatten_dict({at: flat[at] for at in flat if now.get(at) == then.get(at)})

    def _outputs(
        self, model: _WithConstants, features: Array, key: jax.Array | None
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

    def loss(self, model: _WithConstants, batch: Tree, key: jax.Array) -> jax.Array:
        features, targets = batch
        augment_key, dropout_key = jax.random.split(key)
        keys = jax.random.split(augment_key, len(features))
        outputs = self._outputs(model, jax.vmap(self.method.augment)(keys, features), dropout_key)
        outputs, targets, weights = self.task.loss_arguments(
            outputs, unpacked(targets), model.arrays()
        )
        return (self._row_losses(outputs, targets) * weights).mean()

    def validation_scores(self, model: _WithConstants, batch: Tree) -> tuple[Array, Array]:
        features, targets = batch
        outputs = self._outputs(in_evaluation_mode(model), features, None)
        task = self.task
        outputs, targets, weights = task.loss_arguments(outputs, unpacked(targets), model.arrays())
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

    tasks = SAMPLE_TASKS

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
            classes: the number of outputs: of classes, action units or values.
            rngs: for the initial weights.

        Returns:
            A module whose call `(batch, key)` gives logits. The key is None outside training.

        Example:
            >>> class Linear(nnx.Linear):
            ...     def __call__(self, batch, key):
            ...         return super().__call__(batch)
            >>> def network(self, shape, classes, rngs):
            ...     return Linear(shape[0], classes, rngs=rngs)
            >>> jax.eval_shape(lambda: network(..., (8,), 3, nnx.Rngs(0))(jnp.ones((5, 8)), None))
            ShapeDtypeStruct(shape=(5, 3), dtype=float32)
        """

    def inputs(self, features: Array) -> Tree:
        """What the network sees of one sample, as a pure function.

        Args:
            features: what the extractor gave, after `augment` in training.

        Returns:
            An array, or a tree of arrays for a network with several inputs.

        Example:
            >>> def inputs(self, features):
            ...     return {"upper": features[:14], "lower": features[14:]}
            >>> jax.tree.map(np.shape, inputs(..., np.zeros((28, 28, 2))))
            {'lower': (14, 28, 2), 'upper': (14, 28, 2)}
        """
        return features

    def augment(self, key: jax.Array, features: Array) -> Array:
        """Augment one training sample, as a pure function.

        Args:
            key: new for each sample and step.
            features: what the extractor gave.

        Returns:
            A random variant of the features. By default they are unchanged.

        Example:
            >>> def augment(self, key, features):
            ...     return features + 0.1 * jax.random.normal(key, features.shape)
            >>> jax.eval_shape(lambda: augment(..., jax.random.key(0), jnp.ones(8))).shape
            (8,)
        """
        return features

    def loss(self, outputs: Float[Array, "B C"], targets: Array) -> Float[jax.Array, " B"]:
        """The loss to train on. By default it is the task's: for classes, cross-entropy.

        Args:
            outputs: the network's logits for a batch, in float32.
            targets: each row's class number; or, in the shape of `outputs`, 1 or 0 for each action
                unit, or each value standardised by the fold's training rows. A masked entry comes
                as a target of 0 with a perfect output, so a loss needs no mask.

        Returns:
            A loss per row. jfer weighs them by `train.balance` and takes their mean.

        Example:
            >>> def loss(self, outputs, targets):  # for action units
            ...     return optax.sigmoid_focal_loss(outputs, targets).mean(-1)
            >>> jax.eval_shape(lambda: loss(..., jnp.zeros((5, 3)), jnp.ones((5, 3)))).shape
            (5,)
        """
        return self.task_type.numbered(outputs.shape[-1]).loss(outputs, targets)

    def optimizer(self, rate: optax.Schedule) -> optax.GradientTransformation:
        """The optimiser. By default it is Adam, with `train.weight_decay` as an L2 penalty.

        Args:
            rate: the schedule of `train.learning_rate` and `train.schedule` over a fold's steps.

        Returns:
            Any Optax transformation. jfer adds nothing to it, so no weight decay either.

        Example:
            >>> def optimizer(self, rate):
            ...     return optax.chain(optax.clip_by_global_norm(1.0), optax.sgd(rate))
            >>> isinstance(optimizer(..., lambda step: 0.1), optax.GradientTransformation)
            True
        """
        return adam(rate, self.train.weight_decay)

    def fit(self, samples: Samples, folds: Sequence[Fold], workspace: Workspace) -> Iterator[Tree]:
        """Train a network for each fold, and yield its weights and losses. See `Method.fit`."""
        workspace = copy.replace(workspace, start=split_thresholds(workspace.start)[0])
        return fit_with_thresholds(
            lambda some: self._train_networks(samples, some, workspace),
            self._score_network,
            samples,
            folds,
            self.train.threshold_folds,
            balance=self.train.balance,
        )

    def _train_networks(
        self, samples: Samples, folds: Sequence[Fold], workspace: Workspace
    ) -> Iterator[Tree]:
        task = samples.task
        hooks = _ClassifierHooks(self, samples.features.shape[1:], len(task.names))
        saved = hooks.inherited(workspace.start.params) if workspace.start else {}

        def start(job: Job) -> Tree:
            targets = samples.labels[job.rows]
            return saved | task.network_constants(targets, balance=self.train.balance)

        return train_jobs(
            hooks,
            [samples.job(fold, validation=self.train.validation) for fold in folds],
            (samples.features, packed(samples.labels)),
            self.train,
            start=lambda jobs: map(start, jobs),
            compute=self.compute,
            checkpoints=workspace.checkpoints,
            progress=workspace.progress,
        )

    def _network_estimates(self, features: Array, state: Tree) -> Float[jax.Array, " C"]:
        """One sample's outputs before any thresholds, from a state of `_train_networks`."""
        hooks = _ClassifierHooks(self, features.shape, _output_count(state.params))

        @with_cpu_forms
        def estimates() -> jax.Array:
            model = in_evaluation_mode(bind(hooks, state.params))
            batch = jax.tree.map(lambda leaf: leaf[None], self.inputs(features))
            return hooks.task.network_estimates(model.network(batch, None)[0], model.arrays())

        return estimates()

    def _score_network(self, state: Tree, features: np.ndarray) -> Float[np.ndarray, "N C"]:
        return map_samples(self._network_estimates, features, shared=(state,))

    def predict(self, features: Array, state: Trained | Thresholded) -> Float[jax.Array, " C"]:
        """One sample's outputs, such as its probability for each class. See `Method.predict`."""
        network, thresholds = split_thresholds(state)
        return self.task_type.thresholded(self._network_estimates(features, network), thresholds)

    def _network_embedding(self, features: Array, state: Tree) -> Float[jax.Array, " E"]:
        """What the last dense layer sees of one sample, from a state of `_train_networks`."""
        hooks = _ClassifierHooks(self, features.shape, _output_count(state.params))

        def logits() -> jax.Array:
            model = in_evaluation_mode(bind(hooks, state.params))
            return model.network(jax.tree.map(lambda leaf: leaf[None], self.inputs(features)), None)

        return with_cpu_forms(lambda: last_layer_input(logits))()

    def outputs(self, state: Tree, features: np.ndarray, known: Columns) -> Outputs:
        """The scores, and the input of the network's last dense layer. See `Method.outputs`."""
        network, _ = split_thresholds(state)
        embeddings = map_samples(self._network_embedding, features, shared=(network,))
        return Outputs(self.score(state, features, known), embeddings)

    def details(self, state: Tree, test_features: np.ndarray) -> Details:
        """A fold's losses, and its validation results if it has any."""
        return training_details(split_thresholds(state)[0])

    def panels(
        self, samples: Samples, folds: Sequence[Fold], details: Sequence[Details]
    ) -> Sequence[Panel]:
        """The learning curves of all folds."""
        has_own_loss = type(self).loss is not Classifier.loss
        return training_curves(details, samples.task, "Loss" if has_own_loss else "")
