"""Training ordinary networks on all folds through `train_folds`, beside PyTorch with fused Adam.

The peer trains one model on all cores, or one on each, whichever is faster. The two sides take
turns, since a shared machine's speed drifts.
"""

import functools
import math
import time
from typing import NamedTuple

import numpy as np
lazy import jax
lazy import optax
lazy import torch
lazy from flax import nnx

from benchmarks.timing import CORES, Timing, peak_bytes, processes, row
lazy import jfer
lazy from benchmarks.networks import in_flax, in_torch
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
_OUR_SECONDS, _SECONDS = (
    10,
    0.7,
)  # of all of jfer's turns at the peer's speed, and of one peer's turn


def init(name, shape, key):
    return getattr(in_flax, NETWORKS[name].in_flax)(shape, nnx.Rngs(key))


def loss(model, batch, key):
    inputs, labels = batch
    return optax.softmax_cross_entropy_with_integer_labels(model(inputs), labels).mean()


def samples(shape, count=_SAMPLES):
    rng = np.random.default_rng(0)
    return rng.standard_normal((count, *shape), np.float32), rng.integers(3, size=count)


@functools.cache
def _torch_step(name, shape):
    """A function that takes one step of Adam on a random batch."""
    network, device = NETWORKS[name], "cuda" if torch.cuda.is_available() else "cpu"
    model = getattr(in_torch, network.in_torch)(shape).to(device)
    inputs, labels = (torch.from_numpy(array).to(device) for array in samples(shape))
    if len(shape) > 2:
        model.to(memory_format=torch.channels_last if len(shape) == 3 else torch.channels_last_3d)
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=True)

    def step():
        rows = torch.randint(len(labels), (network.batch,), device=device)
        batch = inputs[rows].movedim(-1, 1) if len(shape) > 2 else inputs[rows]
        value = torch.nn.functional.cross_entropy(model(batch), labels[rows])
        optimizer.zero_grad()
        value.backward()
        optimizer.step()
        return value

    return step


def torch_seconds_per_step(name, shape, threads):
    torch.set_num_threads(threads)
    step = _torch_step(name, shape)
    step().item()
    started, steps = time.perf_counter(), 1
    while time.perf_counter() - started < _SECONDS:
        step()
        steps += 1
    step().item()  # which waits for a GPU
    return (time.perf_counter() - started) / steps


def train_in_turns(name, shape, steps, between):
    """Train all folds for about so many steps together, and call `between` in each pause.

    Returns the seconds until the first step was done, and the seconds per step after that.
    """
    subjects = _SUBJECTS_ON_CPU if jax.default_backend() == "cpu" else _SUBJECTS_ON_GPU
    folds, batch_size = jfer.loso_folds(np.arange(_SAMPLES) % subjects), NETWORKS[name].batch
    epochs = math.ceil(steps / np.ceil(folds.train.sum(1) / batch_size).sum())
    seconds, steps_done, resumed_at = [], [], time.perf_counter()

    def progress(stage, done, total):
        nonlocal resumed_at
        if done:
            seconds.append(time.perf_counter() - resumed_at)
            steps_done.append(done)
            between()
            resumed_at = time.perf_counter()

    build, adam = functools.partial(init, name, shape), optax.adam(1e-4)
    options = {"epochs": epochs, "batch_size": batch_size, "progress": progress}
    jfer.train_folds(0, build, loss, adam, samples(shape), folds, **options)
    return seconds[0], sum(seconds[1:]) / (steps_done[-1] - steps_done[0])


def gradient_error(name, shape):
    """How far the gradient lies from plain Flax's, relative to its length."""
    model = nnx.jit(functools.partial(init, name, shape))(0)
    graph, params, others = nnx.split(model, nnx.Param, ...)

    @jax.grad
    def gradient(params, batch):
        return loss(nnx.merge(graph, params, others, copy=True), batch, None)

    batch = samples(shape, NETWORKS[name].batch)
    plain, ours = (jax.jit(fn)(params, batch) for fn in (gradient, with_cpu_forms(gradient)))
    return optax.tree.norm(optax.tree.sub(ours, plain)) / optax.tree.norm(plain)


def measure(case):
    name, shape = case
    on_cpu = jax.default_backend() == "cpu"
    with processes(1) as alone, processes() as together:

        def with_own_threads():
            return alone.submit(torch_seconds_per_step, *case, CORES).result()

        def on_each_core():
            seconds = together.map(functools.partial(torch_seconds_per_step, *case), [1] * CORES)
            return 1 / sum(1 / one for one in seconds)

        peers = [with_own_threads, on_each_core] if on_cpu else [with_own_threads]
        warm = [peer() for peer in peers]
        steps, turns = _OUR_SECONDS / min(warm) * (1 if on_cpu else 50), []
        first, ours = train_in_turns(*case, steps, lambda: turns.append([peer() for peer in peers]))
    theirs = np.mean(turns, axis=0)
    timing = Timing(ours, first, peak_bytes(), None)
    agreement = f"gradient within {gradient_error(name, shape):.0e}" if on_cpu else ""
    work = f"{name}, {'×'.join(map(str, shape))}, per step"
    return row(work, timing, min(theirs), agreement=agreement)
