"""Fine-tuning a vision transformer's later blocks, on the cached tokens of its earlier ones."""

import copy
import functools
from collections.abc import Iterator, Sequence
from typing import Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Float
from pydantic import Field, PrivateAttr

from jfer.config import FaceSettings
from jfer.extraction.transformer_tokens import FrozenTokens, TransformerSettings, ViewSettings
from jfer.methods.classifier import Classifier, ClassifierTraining
from jfer.methods.contract import Fold, Samples, Workspace
from jfer.methods.inner_fits import ThresholdFolds
from jfer.models.vit.network import Block, BlockSizes, LayerNorm
from jfer.training.loop import Trained
from jfer.types import Array, Tree

_WARM_UP_STEPS = 40
_HEAD_RATE = 10  # times the blocks' rate, since the head starts from nothing


class _FinetuneFaces(FaceSettings):
    size: int = Field(84, ge=16, le=1024)


class _FinetuneTraining(ClassifierTraining):
    epochs: int = Field(3, ge=1, le=100_000)
    learning_rate: float = Field(1e-4, gt=0)
    schedule: Literal["constant", "cosine"] = "cosine"
    weight_decay: float = Field(0.05, ge=0)
    threshold_folds: ThresholdFolds = 0


class LateBlocks(nnx.Module):
    """The blocks that are trained, and a dense layer on the class token and the patches' mean."""

    def __init__(self, sizes: BlockSizes, count: int, classes: int, rngs: nnx.Rngs) -> None:
        self.blocks = nnx.List(Block(sizes, rngs) for _ in range(count))
        self.norm = LayerNorm(sizes.width)
        zeros = nnx.initializers.zeros
        self.head = nnx.Linear(2 * sizes.width, classes, kernel_init=zeros, rngs=rngs)

    def __call__(
        self, tokens: Float[Array, "B T D"], key: jax.Array | None
    ) -> Float[jax.Array, "B C"]:
        values = jnp.asarray(tokens, self.head.kernel.dtype)
        for block in self.blocks:
            values = block(values)
        values = self.norm(values)
        return self.head(jnp.concatenate([values[:, 0], values[:, 1:].mean(1)], axis=1))


def _is_of_head(params: Tree) -> Tree:
    return jax.tree.map_with_path(lambda path, _: "head" in jax.tree_util.keystr(path), params)


def _is_kernel(params: Tree) -> Tree:
    return jax.tree.map_with_path(lambda path, _: "kernel" in jax.tree_util.keystr(path), params)


class DinoFinetune(Classifier):
    """The method `dino-finetune`, for stills or a clip's apex. It trains with AdamW."""

    face: _FinetuneFaces = _FinetuneFaces()
    backbone: TransformerSettings = TransformerSettings()
    views: ViewSettings = ViewSettings()
    train: _FinetuneTraining = _FinetuneTraining()

    # Taken from the arrays at hand, so that a saved model needs none of the backbone's files.
    _sizes: BlockSizes = PrivateAttr()

    def _sized(self, network: Tree) -> Self:
        sized = self.model_copy()
        sized._sizes = BlockSizes.of(network["blocks"][0])
        return sized

    def extractor(self) -> FrozenTokens:
        return FrozenTokens(backbone=self.backbone, views=self.views)

    def network(self, shape: Tree, classes: int, rngs: nnx.Rngs) -> LateBlocks:
        return LateBlocks(self._sizes, self.backbone.last - self.backbone.frozen, classes, rngs)

    def inputs(self, features: Float[Array, "views T D"]) -> Float[Array, "T D"]:
        return features[0]

    def augment(self, key: jax.Array, features: Array) -> Array:
        return features[jax.random.randint(key, (1,), 0, len(features))]

    def optimizer(self, rate: optax.Schedule) -> optax.GradientTransformation:
        return optax.chain(
            optax.clip_by_global_norm(1.0),
            optax.adamw(rate, weight_decay=self.train.weight_decay, mask=_is_kernel),
            optax.scale_by_schedule(optax.linear_schedule(1 / _WARM_UP_STEPS, 1, _WARM_UP_STEPS)),
            optax.masked(optax.scale(_HEAD_RATE), _is_of_head),
        )

    def _pretrained(self, samples: Samples) -> Trained:
        """The backbone's later blocks, in the form of a model to start from."""
        params, numbers = self.backbone.params(), range(self.backbone.frozen, self.backbone.last)
        blocks = {place: params["blocks"][number] for place, number in enumerate(numbers)}
        constants = dict.fromkeys(samples.task.constant_names, np.ones(len(samples.classes)))
        network = {"blocks": blocks, "norm": params["norm"]}
        return Trained({"network": network, **constants}, losses=np.zeros(0))

    def _train_networks(
        self, samples: Samples, folds: Sequence[Fold], workspace: Workspace
    ) -> Iterator[Tree]:
        start = workspace.start or self._pretrained(samples)
        sized = self._sized(start.params["network"])
        return Classifier._train_networks(
            sized, samples, folds, copy.replace(workspace, start=start)
        )

    def _network_estimates(self, features: Array, state: Tree) -> Float[jax.Array, " C"]:
        """The mean over the face and any mirror image."""
        estimate = functools.partial(
            Classifier._network_estimates, self._sized(state.params["network"])
        )
        upright = features[: 2 if self.views.mirror else 1, None]
        return jax.vmap(estimate, (0, None))(upright, state).mean(0)

    def _network_embedding(self, features: Array, state: Tree) -> Float[jax.Array, " E"]:
        return Classifier._network_embedding(self._sized(state.params["network"]), features, state)
