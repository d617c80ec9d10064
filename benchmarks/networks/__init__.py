"""Training ordinary networks on all folds through `train_folds`, beside PyTorch."""

import functools
import math
from typing import NamedTuple

import numpy as np
lazy import jax
lazy import optax
lazy from flax import nnx

from benchmarks.networks.turns import PeerTraining, in_turns
from benchmarks.timing import row
lazy import jfer
lazy from benchmarks.networks import in_flax
lazy from jfer.cpu_forms import with_cpu_forms


class Network(NamedTuple):
    in_flax: str
    in_torch: str
    shapes: list[tuple[int, ...]]  # of one sample
    batch: int = 32


NETWORKS = {
    "Small CNN": Network("SmallCnn", "small_cnn", [(28, 28, 3), (64, 64, 3)]),
    "ResNet": Network("ResNet", "resnet", [(28, 28, 3), (48, 48, 3)]),
    "Separable CNN": Network("SeparableCnn", "separable_cnn", [(28, 28, 3), (64, 64, 3)]),
    "3-D CNN": Network("Cnn3d", "cnn_3d", [(8, 28, 28, 1), (12, 40, 40, 2)]),
    "Transformer": Network("Transformer", "Transformer", [(28, 28, 3), (48, 48, 3)]),
    "GRU": Network("Gru", "Gru", [(16, 128), (40, 512)]),
    "EfficientNet-B0": Network("EfficientNetB0", "efficientnet_b0", [(112, 112, 3)], batch=16),
}
CASES = [(name, shape) for name, network in NETWORKS.items() for shape in network.shapes]

_SAMPLES, _SUBJECTS_ON_CPU, _SUBJECTS_ON_GPU = 136, 4, 68


def init(name, shape, key):
    return getattr(in_flax, NETWORKS[name].in_flax)(shape, nnx.Rngs(key))


def loss(model, batch, key):
    inputs, labels = batch
    return optax.softmax_cross_entropy_with_integer_labels(model(inputs), labels).mean()


def samples(shape, count=_SAMPLES):
    rng = np.random.default_rng(0)
    return rng.standard_normal((count, *shape), np.float32), rng.integers(3, size=count)


def _train(name, shape, steps, progress):
    """Train all folds, for about so many steps together."""
    subjects = _SUBJECTS_ON_CPU if jax.default_backend() == "cpu" else _SUBJECTS_ON_GPU
    folds, batch_size = jfer.loso_folds(np.arange(_SAMPLES) % subjects), NETWORKS[name].batch
    epochs = math.ceil(steps / np.ceil(folds.train.sum(1) / batch_size).sum())
    build, adam = functools.partial(init, name, shape), optax.adam(1e-4)
    options = {"epochs": epochs, "batch_size": batch_size, "progress": progress}
    jfer.train_folds(0, build, loss, adam, samples(shape), folds, **options)


def agreement(name, shape):
    """How far outputs and gradients lie from plain Flax's, relative to their length.

    An input of ReLU that rounds to the other side of zero changes a gradient by far more than
    rounding does, so the median and the worst of three batches are given.
    """
    model = nnx.jit(functools.partial(init, name, shape))(jax.random.key(0))
    graph, params, others = nnx.split(model, nnx.Param, ...)

    @functools.partial(jax.grad, has_aux=True)
    def gradient_and_outputs(params, inputs, labels):
        outputs = nnx.merge(graph, params, others, copy=True)(inputs)
        return optax.softmax_cross_entropy_with_integer_labels(outputs, labels).mean(), outputs

    def error(found, wanted):
        return optax.tree.norm(optax.tree.sub(found, wanted)) / optax.tree.norm(wanted)

    ours, plain = jax.jit(with_cpu_forms(gradient_and_outputs)), jax.jit(gradient_and_outputs)
    batches = zip(
        *[np.split(array, 3) for array in samples(shape, 3 * NETWORKS[name].batch)], strict=True
    )
    errors = [
        list(map(error, ours(params, *one), plain(params, *one), strict=True)) for one in batches
    ]
    gradients, outputs = np.transpose(errors)
    usual, worst = np.median(gradients), max(gradients)
    return f"outputs {max(outputs):.0e}; gradients {usual:.0e}, worst {worst:.0e}"


def measure(case):
    name, shape = case
    peer = PeerTraining(NETWORKS[name].in_torch, shape, NETWORKS[name].batch)
    ours, theirs = in_turns(functools.partial(_train, name, shape), peer)
    on_cpu = jax.default_backend() == "cpu"
    work = f"{name}, {'×'.join(map(str, shape))}, per step"
    return row(work, ours, theirs, agreement=agreement(name, shape) if on_cpu else "")
