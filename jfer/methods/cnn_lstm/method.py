"""VGG-16 on each frame and stacked LSTMs with skip features, over windows of a clip.

Chen, Tong, Chen and Cao, "Video expression recognition with an end-to-end feature-enhanced neural
network".
"""

import copy
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Float
from pydantic import Field, PositiveInt, model_validator

from jfer.config import ComputeSettings, FaceSettings, Settings, TrainSettings
from jfer.extraction.stacks import Sequences
from jfer.extraction.vgg_frames import VggFrames
from jfer.methods.cnn_lstm.windows import WindowBatch, WindowSettings
from jfer.methods.contract import SAMPLE_TASKS, Fold, Method, Outputs, Samples, Workspace
from jfer.methods.embeddings import as_vectors
from jfer.methods.learning_curves import training_curves, training_details
from jfer.methods.network_targets import TaskConstants, packed, unpacked
from jfer.models.vgg import feature_count
from jfer.models.vgg.weights import Preprocessing, dense_params
from jfer.models.video import VideoNet
from jfer.parallel.mapping import map_samples, on_devices
from jfer.reports.panels import Panel, Timelines, spread
from jfer.store.weight_files import load_weights
from jfer.tasks.task import Task
from jfer.training.batches import Job
from jfer.training.loop import Start, Trained, train_jobs
from jfer.training.variables import bind
from jfer.types import Array, Columns, Details, Tree

_SCORED_BYTES = 2**28  # of windows at once
_SCORED_GROUP = 16
_FRAME_NORM = 16  # whatever the number of features, so that one learning rate suits all layers
_KEPT_PER_FOLD, _TIMELINES = 6, 6


class CnnSettings(Settings):
    weights: str = "timm/vgg16.tv_in1k"
    """A name on the model hub, or a safetensors file. Layers are found by their shapes and the
    order of their names."""
    preprocessing: Preprocessing | Literal["auto"] = "auto"
    """`auto` serves timm's weights only. `vgg-face` is RGB from 0 to 255 less the mean face colour,
    as the MatConvNet conversions expect; `vgg-face-bgr` is for Caffe's."""
    blocks: int = Field(5, ge=1, le=5)
    """How many of VGG's blocks run."""
    frame_stride: int = Field(1, ge=1)
    """Use every so many frames."""
    fewest_frames: int = Field(10, ge=1)
    """A clip that the stride would leave with fewer gives so many, evenly spread, or all it has."""
    mirror: bool = False
    """Also cache, train on and average over mirrored frames."""
    dense: int = Field(4096, ge=1, le=2**16)
    """The width of both dense layers."""
    pretrained_dense: bool = True
    """If false, they start at random, on features standardised in each fold."""


class LstmSettings(Settings):
    variant: Literal["separate", "end-to-end", "skip"] = "skip"
    """`separate` trains the dense layers frame by frame, and then freezes them. `end-to-end` trains
    them with the LSTMs, and `skip` adds the skip, which needs two layers."""
    widths: tuple[PositiveInt, ...] = Field((2048, 2048), min_length=1, max_length=8)
    """One number for each layer."""


class _LstmTraining(TrainSettings):
    epochs: int = Field(20, ge=1, le=100_000)
    learning_rate: float = Field(1e-5, gt=0)
    precision: Literal["float32", "bfloat16", "auto"] = "auto"
    dropout: float = Field(0.5, ge=0, lt=1)
    """After each dense layer and the last LSTM."""
    validation: float = Field(0.2, ge=0, le=0.5)
    """The share of the training clips, as whole subjects, that chooses the epoch."""


class _Faces(FaceSettings):
    size: int = Field(224, ge=16, le=1024)


class _Compute(ComputeSettings):
    checkpoint_seconds: float = Field(300, ge=0)  # a checkpoint is 4 GB per fold


@dataclasses.dataclass(frozen=True)
class _WindowNetwork:
    """The dense layers and the LSTMs as the loop's `Trainable`."""

    inputs: int
    task: Task
    dense: int
    widths: tuple[int, ...]  # none to classify frame by frame
    variant: str
    dropout: float

    @property
    def trainable(self) -> nnx.filterlib.Filter:
        is_second_stage = self.variant == "separate" and bool(self.widths)
        return nnx.Not(nnx.PathContains("dense")) if is_second_stage else True

    def build(self, rngs: nnx.Rngs) -> VideoNet:
        sizes: Any = {"dense": self.dense, "widths": self.widths, "skip": self.variant == "skip"}
        model: Any = VideoNet(
            self.inputs, len(self.task.names), **sizes, dropout=self.dropout, rngs=rngs
        )
        if self.task.is_multi_target:
            model.constants = TaskConstants(self.task)
        return model

    def _constants(self, model: Any) -> dict[str, jax.Array]:
        """A model of classes holds none, and weighs them all alike."""
        return getattr(model, "constants", TaskConstants(self.task)).arrays()

    def _states(self, model: VideoNet, batch: WindowBatch, key: jax.Array | None) -> Tree:
        """What the classifier sees at each step, and each step's share in its window's result."""
        step = jnp.arange(batch.steps.shape[1])[:, None]
        lengths = batch.lengths[None]
        counted = step == lengths - 1 if self.widths else step < lengths
        states = model.encode(jnp.swapaxes(batch.steps, 0, 1), key)
        return states, counted / counted.sum(0, keepdims=True)

    def validation_scores(
        self, model: VideoNet, batch: WindowBatch, key: jax.Array | None = None
    ) -> tuple[Float[jax.Array, " B"], Float[jax.Array, " B"]]:
        """Each window's loss and score. A key turns dropout on."""
        states, shares = self._states(model, batch, key)
        targets = jnp.broadcast_to(unpacked(batch.labels), (len(shares), *batch.labels.shape))
        logits, targets, _ = self.task.loss_arguments(
            model.classifier(states).astype(jnp.float32), targets, self._constants(model)
        )
        losses = self.task.loss(logits, targets)
        scores = self.task.validation_score(logits, targets)
        return (losses * shares).sum(0), (scores * shares).sum(0)

    def loss(self, model: VideoNet, batch: WindowBatch, key: jax.Array) -> jax.Array:
        losses, _ = self.validation_scores(model, batch, key)
        return losses.mean()

    def __call__(self, window: WindowBatch, params: Tree) -> tuple[jax.Array, jax.Array]:
        """One window's estimates, such as its class probabilities, and its embedding."""
        batch = jax.tree.map(lambda leaf: leaf[None], window)
        model = bind(self, params)
        states, shares = self._states(model, batch, None)
        logits = model.classifier(states)[:, 0]
        estimates = self.task.network_estimates(logits, self._constants(model))
        return shares[:, 0] @ estimates, shares[:, 0] @ states[:, 0]


class CnnLstmState(NamedTuple):
    network: Trained
    inner_score: Float[np.ndarray, ""] | None  # of the validation clips
    thresholds: Float[Array, " C"] | None = None  # if the task has any


def _standardisation(clips: Sequences) -> Tree:
    """The frames' mean, and one scale for all features, since many of them are rarely active."""
    total, squares = np.zeros(clips.frames.shape[-1]), 0.0
    for frames in clips:
        values = frames.reshape(-1, len(total)).astype(np.float32)
        total, squares = total + values.sum(0), squares + float(np.vdot(values, values))
    count = clips.lengths.sum() * clips.frames.shape[1]
    mean = total / count
    return {"mean": mean, "scale": np.sqrt(max(squares / count - mean @ mean, 1e-12)) / _FRAME_NORM}


class CnnLstm(Method):
    tasks = SAMPLE_TASKS

    face: _Faces = _Faces()
    compute: _Compute = _Compute()
    cnn: CnnSettings = CnnSettings()
    windows: WindowSettings = WindowSettings()
    lstm: LstmSettings = LstmSettings()
    train: _LstmTraining = _LstmTraining()

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        cnn = self.cnn
        if cnn.preprocessing == "auto" and not cnn.weights.startswith("timm/"):
            raise ValueError(
                "with weights of your own, set cnn.preprocessing to imagenet, vgg-face or "
                "vgg-face-bgr, as they were trained"
            )
        if not feature_count(self.face.size, cnn.blocks):
            raise ValueError(f"{cnn.blocks} cnn.blocks need a face.size of {2**cnn.blocks} or more")
        if cnn.pretrained_dense and (self.face.size // 32, cnn.blocks, cnn.dense) != (7, 5, 4096):
            raise ValueError(
                "the pretrained dense layers need face.size=224, cnn.blocks=5 and cnn.dense=4096. "
                "For other sizes, set cnn.pretrained_dense=false"
            )
        return self

    def extractor(self) -> VggFrames:
        cnn = self.cnn
        return VggFrames(
            weights=cnn.weights,
            preprocessing="imagenet" if cnn.preprocessing == "auto" else cnn.preprocessing,
            blocks=cnn.blocks,
            stride=cnn.frame_stride,
            mirror=cnn.mirror,
            fewest_frames=cnn.fewest_frames,
        )

    def _network(self, inputs: int, classes: int) -> _WindowNetwork:
        lstm = self.lstm
        task = self.task_type.numbered(classes)
        return _WindowNetwork(
            inputs, task, self.cnn.dense, lstm.widths, lstm.variant, self.train.dropout
        )

    def _network_of(self, params: Tree) -> _WindowNetwork:
        return self._network(len(params["mean"]), len(params["classifier"]["bias"]))

    def fit(
        self, samples: Samples, folds: Sequence[Fold], workspace: Workspace
    ) -> Iterator[CnnLstmState]:
        clips: Sequences = samples.features
        windows, of_clip = self.windows.cut(clips, packed(samples.labels))
        network = self._network(clips.frames.shape[-1], len(samples.classes))
        clip_jobs = [samples.job(fold, validation=self.train.validation) for fold in folds]
        jobs = [job.over(lambda rows: np.concatenate([*of_clip[rows]])) for job in clip_jobs]
        fold_of = {job.name: fold for job, fold in zip(jobs, folds, strict=True)}

        def with_constants(start: Start, some: Sequence[Job]) -> Iterator[Tree]:
            weights = start(some) if callable(start) else [start] * len(some)
            for job, own in zip(some, weights, strict=True):
                targets = samples.labels[samples.rows(fold_of[job.name].train)]
                constants = samples.task.network_constants(targets, balance=False)
                yield own | {"constants": constants} if samples.task.is_multi_target else own

        def train(
            network: _WindowNetwork, jobs: Sequence[Job], start: Start, name: str
        ) -> Iterator[Trained]:
            return train_jobs(
                network,
                jobs,
                windows,
                self.train,
                start=functools.partial(with_constants, start),
                compute=self.compute,
                checkpoints=workspace.checkpoints / name if workspace.checkpoints else None,
                progress=workspace.progress,
            )

        def first_weights(some: Sequence[Job]) -> Iterable[Tree]:
            if self.cnn.pretrained_dense:
                return [{"dense": dense_params(load_weights(self.cnn.weights))}] * len(some)
            return (_standardisation(clips[samples.rows(fold_of[job.name].learn)]) for job in some)

        def trained_per_frame(some: Sequence[Job]) -> Iterable[Tree]:
            models = train(copy.replace(network, widths=()), some, first_weights, "frames")
            return (_without_classifier(model.params) for model in models)

        start: Start = trained_per_frame if self.lstm.variant == "separate" else first_weights
        if workspace.start:
            start = _without_classifier(workspace.start.network.params)
        models = train(network, jobs, start, "windows")
        return map(functools.partial(self._state, samples), clip_jobs, models, strict=True)

    def _state(self, samples: Samples, job: Job, trained: Trained) -> CnnLstmState:
        """The network, with what its validation clips say of its score and its thresholds."""
        task = samples.task
        if job.held_out is None:
            return CnnLstmState(trained, None, task.fixed_thresholds(samples.labels[job.rows]))
        held_out = as_vectors(self._by_window(trained, samples.features[job.held_out])[0])
        estimates = np.vstack([held_out, np.full((len(job.rows), len(task.names)), np.nan)])
        thresholds = task.choose_thresholds(estimates, samples.labels[[*job.held_out, *job.rows]])
        predicted = task.decode(task.thresholded(held_out, thresholds))
        score = task.selection_score(samples.labels[job.held_out], predicted)
        return CnnLstmState(trained, score if np.isfinite(score) else None, thresholds)

    def predict(
        self, features: Float[Array, "T views D"], state: CnnLstmState
    ) -> Float[jax.Array, " C"]:
        windows, _ = self.windows.cut(Sequences.of(features, np.array([len(features)])))  # type: ignore[arg-type]
        params = state.network.params
        by_window = jax.vmap(self._network_of(params), (0, None))
        estimates, _ = by_window(windows.batch(slice(None)), params)
        return self.task_type.thresholded(estimates.mean(0), state.thresholds)

    def _by_window(self, trained: Trained, clips: Sequences) -> list[Sequences]:
        """Each clip's estimates, and its embeddings, window by window. It compiles one shape."""
        windows, of_clip = self.windows.cut(clips)
        params = on_devices(trained.params)
        size = max(1, _SCORED_BYTES // windows.batch(slice(1)).steps.nbytes)
        chunks = [
            map_samples(
                self._network_of(params),
                windows.batch(slice(start, start + size)),
                shared=(params,),
                group_size=_SCORED_GROUP,
            )
            for start in range(0, len(windows.lengths), size)
        ]
        kinds = zip(*chunks, strict=True)
        return [Sequences.of(np.concatenate(kind), of_clip.lengths) for kind in kinds]

    def outputs(self, state: CnnLstmState, features: Sequences, known: Columns) -> Outputs:
        """The embedding is the last LSTM's output, averaged over the clip's windows."""
        estimates, embeddings = map(as_vectors, self._by_window(state.network, features))
        return Outputs(self.task_type.thresholded(estimates, state.thresholds), embeddings)

    def score(
        self, state: CnnLstmState, features: Sequences, known: Columns
    ) -> Float[np.ndarray, "N C"]:
        return self.outputs(state, features, known).scores

    def evidence(self, state: CnnLstmState, features: Array) -> Mapping[str, Array]:
        if self.task_type.is_multi_target:
            return {}  # there is no one label to explain
        return {"Support for the label": _support(self, state, features)}

    def details(self, state: CnnLstmState, test_features: Sequences) -> Details:
        views, kept = test_features.frames.shape[1], spread(len(test_features), _KEPT_PER_FOLD)
        timelines = {
            f"timeline {place}": windows.reshape(-1, views, windows.shape[1]).mean(1)
            for place, windows in enumerate(self._by_window(state.network, test_features[kept])[0])
        }
        inner = {} if state.inner_score is None else {self.task_type.inner_key(): state.inner_score}
        return {**training_details(state.network), **inner, **timelines}

    def panels(
        self, samples: Samples, folds: Sequence[Fold], details: Sequence[Details]
    ) -> Sequence[Panel]:
        clips = {}
        for row, fold, place in samples.examples(folds, _KEPT_PER_FOLD, _TIMELINES):
            length = samples.features.lengths[row]
            middles = self.windows.starts(length) + (min(length, self.windows.length) - 1) / 2
            name = f"{samples.ids[row][-32:]}: {samples.task.caption(samples.labels[row])}"
            clips[name] = self.cnn.frame_stride * middles, details[fold][f"timeline {place}"]
        timelines = Timelines(
            "Estimates over time",
            "Some test clips with their true targets. A clip takes its windows' mean.",
            "The middle of the window, in frames from the onset",
            samples.classes,
            clips,  # type: ignore[arg-type]
            y_label="Probability" if samples.task.plotted_range else samples.task.plotted_title,
            y_range=samples.task.plotted_range,
        )
        return *training_curves(details, samples.task), timelines


@functools.partial(jax.jit, static_argnums=0)
def _support(
    method: CnnLstm, state: CnnLstmState, features: Float[Array, "T views D"]
) -> Float[jax.Array, "side side"]:
    """Gradient times input for the likeliest class, summed at each place of the face."""
    features = jnp.asarray(features, jnp.float32)
    side = method.face.size // 2**method.cnn.blocks  # each block halves it
    gradient = jax.grad(lambda features: jnp.log(method.predict(features, state).max()))(features)
    shares = gradient[:, 0] * (features[:, 0] - state.network.params["mean"][None])
    return shares.reshape(len(shares), side, side, -1).sum((0, 3))


def _without_classifier(params: Tree) -> Tree:
    return {name: part for name, part in params.items() if name not in ("classifier", "constants")}
