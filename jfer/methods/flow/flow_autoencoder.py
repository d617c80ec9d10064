"""Onset-to-apex optical flow, one autoencoder per component, and an RBF SVM on the codes.

Wen, Yang, Ma, Zhang and Li, 2021, doi:10.3778/j.issn.1002-8331.1911-0399.
"""

import copy
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from pydantic import Field, PositiveInt
lazy from flax import nnx

from jfer.config import Settings, TrainSettings
from jfer.datasets.dataset import Dataset
from jfer.extraction.apex_flow import ApexFlow
from jfer.features.flow import Normalization, normalize_flow
from jfer.heads.rbf import RbfSettings, RbfSvm, fit_rbf_svm, rbf_bytes, rbf_svm_scores
from jfer.methods.contract import SAMPLE_TASKS, Fold, Method, Outputs, Samples, Workspace
from jfer.parallel.mapping import in_groups, map_samples
from jfer.parallel.threads import map_heads, workers_for
from jfer.platforms import on_cpu
from jfer.reports.panels import Curves, Gallery, Panel, spread
from jfer.training.batches import Job
from jfer.training.trained import Trained
from jfer.types import Array, Columns, Details, Tree
lazy from jfer.models import Autoencoder
lazy from jfer.models.grouping import mean_loss_by_groups
lazy from jfer.training.loop import train_jobs
lazy from jfer.training.variables import bind

_PIXELS_AT_ONCE = 40_000  # of a batch, so that their maps stay in a CPU's cache
_COMPONENTS = ("u", "v")
_ENCODING_GROUP = 32
_KEPT_PER_FOLD = 6
_GALLERY_COLUMNS = 12


class FlowSettings(Settings):
    size: int = Field(28, ge=4, le=256, multiple_of=4)
    """The side of the flow images, a multiple of 4."""
    normalize: Normalization = "minmax"
    """`minmax` scales each image. `median` removes head translation and gives u and v one scale."""

    def __call__(self, flow: Float[Array, "H W 2"]) -> Float[jax.Array, "2 H W"]:
        """The two grey images that the autoencoders see."""
        return jnp.moveaxis(normalize_flow(flow, mode=self.normalize), -1, 0)


class AutoencoderSettings(Settings):
    filters: tuple[PositiveInt, PositiveInt] = (16, 8)
    """The channels of the outer convolutions, and of the inner ones and the code."""

    def build(self, rngs: nnx.Rngs) -> Autoencoder:
        return Autoencoder(filters=self.filters, rngs=rngs)

    def loss(self, model: Autoencoder, batch: Float[Array, "B H W"], key: jax.Array) -> jax.Array:
        structure, params = nnx.split(model)

        def squared_error(params: nnx.State, images: Array) -> jax.Array:
            return jnp.square(nnx.merge(structure, params)(images) - images).mean()

        pixels = _PIXELS_AT_ONCE if on_cpu() else batch.size
        return mean_loss_by_groups(squared_error, params, jnp.asarray(batch), pixels)


class AutoencoderState(NamedTuple):
    autoencoders: tuple[Trained, ...]  # none for a dataset of ready features
    head: RbfSvm


class FlowAutoencoder(Method):
    tasks = SAMPLE_TASKS

    flow: FlowSettings = FlowSettings()
    autoencoder: AutoencoderSettings = AutoencoderSettings()
    train: TrainSettings = TrainSettings()
    svm: RbfSettings = RbfSettings()

    def check_size(self, dataset: Dataset) -> None:
        workers_for(rbf_bytes(len(dataset), features=0))

    def extractor(self) -> ApexFlow:
        return ApexFlow(size=self.flow.size)

    def fit(
        self, samples: Samples, folds: Sequence[Fold], workspace: Workspace
    ) -> Iterator[AutoencoderState]:
        workers = workers_for(rbf_bytes(len(samples.features), samples.features[0].size))
        if samples.features.ndim == 2:
            trained: list[tuple[Trained, ...]] = [()] * len(folds)
            images = samples.features
        else:
            images = map_samples(self.flow, samples.features)
            trained = self._train_autoencoders(images, samples, folds, workspace)

        def fit_head(fold: Fold, autoencoders: tuple[Trained, ...]) -> AutoencoderState:
            rows = samples.rows(fold.train)
            codes = images[rows]
            if autoencoders:
                codes = _encode_in_groups(self.autoencoder, autoencoders, codes)
            parts = samples.inner_parts(rows, self.svm.inner_folds, fold.seed)
            head = fit_rbf_svm(codes, samples.labels[rows], parts, samples.task, self.svm)
            return AutoencoderState(autoencoders, head)

        return map_heads(fit_head, folds, trained, workers=workers)

    def _train_autoencoders(
        self,
        images: Float[np.ndarray, "N 2 H W"],
        samples: Samples,
        folds: Sequence[Fold],
        workspace: Workspace,
    ) -> list[tuple[Trained, ...]]:
        jobs, starts = [], {}
        saved = workspace.start.autoencoders if workspace.start else ()
        for fold in folds:
            for index, component in enumerate(_COMPONENTS):
                job = Job.of(fold.seed, samples.ids, fold.learn, component)
                # In the flattened images, each sample's components lie side by side.
                jobs.append(copy.replace(job, rows=len(_COMPONENTS) * job.rows + index))
                starts[job.name] = saved[index].params if saved else {}
        trained = train_jobs(
            self.autoencoder,
            jobs,
            images.reshape(-1, *images.shape[2:]),
            self.train,
            start=lambda some: [starts[job.name] for job in some],
            compute=self.compute,
            checkpoints=workspace.checkpoints,
            progress=workspace.progress,
        )
        return list(itertools.batched(trained, len(_COMPONENTS), strict=True))

    def predict(self, features: Array, state: AutoencoderState) -> Float[jax.Array, " C"]:
        if state.autoencoders:
            features = _encode(self.autoencoder, state.autoencoders, self.flow(features)[None])[0]
        return self.task_type.thresholded(
            rbf_svm_scores(state.head, features), state.head.thresholds
        )

    def outputs(self, state: AutoencoderState, features: np.ndarray, known: Columns) -> Outputs:
        """The embedding is the autoencoders' codes."""
        if not state.autoencoders:
            return super().outputs(state, features, known)
        images = map_samples(self.flow, features)
        codes = _encode_in_groups(self.autoencoder, state.autoencoders, images)
        return Outputs(self.score(state, features, known), codes)

    def details(self, state: AutoencoderState, test_features: np.ndarray) -> Details:
        head = state.head
        chosen = {
            "features": np.asarray(len(head.mean)),
            "C": head.c,
            "gamma": head.gamma,
            self.task_type.inner_key(): head.inner_score,
        }
        if not state.autoencoders:
            return chosen
        flows = test_features[spread(len(test_features), _KEPT_PER_FOLD)]
        images, rebuilt = _reconstruct(self, state.autoencoders, flows)
        losses = np.stack([autoencoder.losses for autoencoder in state.autoencoders])
        return {**chosen, "losses": losses, "images": images, "rebuilt": rebuilt}

    def panels(
        self, samples: Samples, folds: Sequence[Fold], details: Sequence[Details]
    ) -> Sequence[Panel]:
        if "losses" not in details[0]:
            return ()
        losses = np.stack([fold["losses"] for fold in details])
        shown = samples.examples(folds, _KEPT_PER_FOLD, _GALLERY_COLUMNS)
        curves = Curves(
            title="Autoencoder loss",
            caption="Mean squared error on the training flows: each fold, and their median.",
            x_label="Epoch",
            y_label="Mean squared error",
            x=np.arange(self.train.epochs) + 1,
            series={name: losses[:, i] for i, name in enumerate(_COMPONENTS)},
            log_y=True,
        )
        gallery = Gallery(
            title="Flows and reconstructions",
            caption="Test samples, and what their folds' autoencoders make of them. "
            "Red is further to the right in u, and further down in v.",
            columns=[samples.task.caption(samples.labels[row]) for row, _, _ in shown],
            rows={
                f"{name}{suffix}": np.stack(
                    [details[fold][key][kept, i] for _, fold, kept in shown]
                )
                for i, name in enumerate(_COMPONENTS)
                for key, suffix in (("images", ""), ("rebuilt", " rebuilt"))
            },
        )
        return curves, gallery


@functools.partial(jax.jit, static_argnums=0)
def _encode(
    network: AutoencoderSettings, autoencoders: Sequence[Trained], images: Float[Array, "B 2 H W"]
) -> Float[jax.Array, "B code"]:
    codes = [bind(network, one.params).encode(images[:, i]) for i, one in enumerate(autoencoders)]
    return jnp.stack(codes, axis=1).reshape(len(images), -1)


def _encode_in_groups(
    network: AutoencoderSettings, autoencoders: Sequence[Trained], images: np.ndarray
) -> Float[np.ndarray, "N code"]:
    codes = [_encode(network, autoencoders, group) for group in in_groups(images, _ENCODING_GROUP)]
    return np.concatenate(codes)[: len(images)]


@functools.partial(jax.jit, static_argnums=0)
def _reconstruct(method: FlowAutoencoder, autoencoders: Sequence[Trained], flows: Array) -> Tree:
    images = jax.vmap(method.flow)(flows)
    models = [bind(method.autoencoder, one.params) for one in autoencoders]
    return images, jnp.stack([model(images[:, i]) for i, model in enumerate(models)], axis=1)
