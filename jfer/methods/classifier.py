"""A base for methods that are one Flax network from a sample's features to its class."""

import abc
import copy
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Float, Int
from pydantic import Field

from jfer.config import TrainSettings
from jfer.methods.contract import Fold, Method, Samples, Workspace
from jfer.reports.panels import Curves, Panel
from jfer.training.batches import Job
from jfer.training.loop import Trained, best_epoch, bind, stream_models
from jfer.types import Array, Details, Tree


class ClassifierTraining(TrainSettings):
    epochs: int = Field(50, ge=1, le=100_000)
    validation: float = Field(0, ge=0, le=0.5)
    balance: bool = False


def loss_and_hits(
    logits: Float[jax.Array, "... C"], labels: Int[Array, "..."]
) -> tuple[Float[jax.Array, "..."], Float[jax.Array, "..."]]:
    """Cross-entropy in float32, and one where the largest logit is the label's."""
    loss = optax.softmax_cross_entropy_with_integer_labels(logits.astype(jnp.float32), labels)
    return loss, (logits.argmax(-1) == labels).astype(jnp.float32)


def class_weights(labels: Int[np.ndarray, " n"], classes: int, balance: bool) -> np.ndarray:
    """Weights with a mean of one over the samples; if balanced, with one sum for each class."""
    counts = np.bincount(labels, minlength=classes)
    balanced = len(labels) / np.count_nonzero(counts) / np.maximum(counts, 1)
    return (balanced if balance else np.ones(classes)).astype(np.float32)


def training_details(trained: Trained) -> Details:
    if trained.validation is None:
        return {"losses": trained.losses}
    epoch = np.asarray(best_epoch(trained.validation) + 1)
    return {"losses": trained.losses, "validation": trained.validation, "epoch": epoch}


def training_curves(details: Sequence[Details]) -> list[Panel]:
    """The panels of each fold's `training_details`."""
    losses = {"Training": np.stack([fold["losses"] for fold in details])}
    epochs = np.arange(losses["Training"].shape[1]) + 1
    caption = "Each fold, and their median. Dropout is on in training."
    if not (judged := [fold["validation"] for fold in details if "validation" in fold]):
        return [Curves("Loss", caption, "Epoch", "Cross-entropy", epochs, losses)]
    loss, accuracy = np.moveaxis(np.stack(judged), -1, 0)
    return [
        Curves("Loss", caption, "Epoch", "Cross-entropy", epochs, losses | {"Validation": loss}),
        Curves(
            "Validation accuracy",
            "On training subjects that were held back. Each fold keeps its best epoch.",
            "Epoch",
            "Accuracy",
            epochs,
            {"Validation": accuracy},
        ),
    ]


class _Weighted(nnx.Module):
    def __init__(self, network: nnx.Module, classes: int) -> None:
        self.network: Any = network
        self.class_weights = nnx.Variable(jnp.ones(classes))


@dataclasses.dataclass(frozen=True)
class _Task:
    """A `Classifier` as the training loop's `Network`."""

    method: Classifier
    shape: tuple[int, ...]  # of one sample's features
    classes: int

    def build(self, rngs: nnx.Rngs) -> _Weighted:
        inputs = jax.eval_shape(self.method.inputs, jnp.zeros(self.shape))
        return _Weighted(self.method.network(inputs.shape, self.classes, rngs), self.classes)

    def inherited(self, params: Tree) -> Tree:
        """A saved model's arrays, less those whose shape is of another number of classes."""

        def shapes(task: _Task) -> dict[tuple, tuple[int, ...]]:
            state = nnx.state(nnx.eval_shape(lambda: task.build(nnx.Rngs(0))))
            return {
                path: leaf.shape for path, leaf in flatten_dict(nnx.to_pure_dict(state)).items()
            }

        now = shapes(self)
        then = shapes(copy.replace(self, classes=len(params["class_weights"])))
        saved = flatten_dict(params).items()
        return unflatten_dict(
            {path: leaf for path, leaf in saved if now.get(path) == then.get(path)}
        )

    def loss(self, model: _Weighted, batch: Tree, key: jax.Array) -> jax.Array:
        (features, labels), (augment_key, dropout_key) = batch, jax.random.split(key)
        keys = jax.random.split(augment_key, len(features))
        inputs = jax.vmap(self.method.inputs)(jax.vmap(self.method.augment)(keys, features))
        losses, _ = loss_and_hits(model.network(inputs, dropout_key), labels)
        return (losses * model.class_weights[labels]).mean()

    def judge(self, model: _Weighted, batch: Tree) -> Tree:
        features, labels = batch
        results = loss_and_hits(model.network(jax.vmap(self.method.inputs)(features), None), labels)
        return tuple(values * model.class_weights[labels] for values in results)


class Classifier(Method):
    """Give it an `extractor` and a `network`, and it does the rest."""

    train: ClassifierTraining = ClassifierTraining()

    @abc.abstractmethod
    def network(self, shape: tuple[int, ...], classes: int, rngs: nnx.Rngs) -> nnx.Module:
        """A module whose call `(batch, key)` gives logits. The key is None outside training."""

    def inputs(self, features: Array) -> Array:
        """What the network sees of one sample, as a pure function."""
        return features

    def augment(self, key: jax.Array, features: Array) -> Array:
        """A random variant of one training sample's features, as a pure function."""
        return features

    def fit(
        self, samples: Samples, folds: Sequence[Fold], workspace: Workspace
    ) -> Iterator[Trained]:
        classes = len(samples.classes)
        task = _Task(self, samples.features.shape[1:], classes)
        saved = task.inherited(workspace.start.params) if workspace.start else {}

        def start(job: Job) -> Tree:
            weights = class_weights(samples.labels[job.rows], classes, self.train.balance)
            return saved | {"class_weights": weights}

        return stream_models(
            task,
            [samples.job(fold, validation=self.train.validation) for fold in folds],
            (samples.features, samples.labels),
            self.train,
            start=lambda jobs: map(start, jobs),
            compute=self.compute,
            folder=workspace.checkpoints,
            progress=workspace.progress,
        )

    def predict(self, features: Array, state: Trained) -> Float[jax.Array, " C"]:
        task = _Task(self, features.shape, len(state.params["class_weights"]))
        logits = bind(task, state.params).network(self.inputs(features)[None], None)
        return jax.nn.softmax(logits[0])

    def details(self, state: Trained, test_features: np.ndarray) -> Details:
        return training_details(state)

    def panels(
        self, samples: Samples, folds: Sequence[Fold], details: Sequence[Details]
    ) -> Sequence[Panel]:
        return training_curves(details)
