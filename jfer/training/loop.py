"""The one training loop: many models of one architecture, advanced together with Adam."""

import dataclasses
import functools
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Float, Int, UInt32

from jfer.config import ComputeSettings, TrainSettings
from jfer.errors import JferError
from jfer.training import checkpoints
from jfer.training.batches import Job
from jfer.training.mapping import map_folds
from jfer.types import Progress, Tree, no_progress

_MOST_STEPS_PER_CALL = 256
_SECONDS_PER_CALL = 2.0  # between progress updates


class Network(Protocol):
    """What the loop trains. It must be hashable, so that equal networks share compiled code."""

    def __hash__(self) -> int: ...

    def build(self, rngs: nnx.Rngs) -> nnx.Module: ...

    def loss(self, model: Any, batch: Tree, key: jax.Array) -> Float[jax.Array, ""]: ...


class Trained(NamedTuple):
    """One model's parameters, as nested dicts, and its mean loss in each epoch."""

    params: Tree
    losses: Float[np.ndarray, " epochs"]


@functools.lru_cache(maxsize=64)
def _structure(network: Network) -> nnx.GraphDef:
    return nnx.graphdef(nnx.eval_shape(lambda: network.build(nnx.Rngs(0))))


def bind(network: Network, params: Tree) -> Any:
    """The network's module, holding `params`."""
    return nnx.merge(_structure(network), params)


def _keys(job_key: UInt32[jax.Array, "2"]) -> jax.Array:
    """One key for the initial weights and one for the steps."""
    return jax.random.split(jax.random.wrap_key_data(job_key, impl="threefry2x32"))


@dataclasses.dataclass(frozen=True)
class _Trainer:
    """Calling it advances one model; as a value, it lets the mapper reuse compiled code."""

    network: Network
    learning_rate: float

    def __call__(
        self,
        state: Tree,
        job_key: UInt32[jax.Array, "2"],
        batches: Int[jax.Array, "slots batch"],
        steps: Int[jax.Array, ""],
        first_step: Int[jax.Array, ""],
        data: Tree,
    ) -> tuple[Tree, Float[jax.Array, " slots"]]:
        optimizer, key = optax.adam(self.learning_rate), _keys(job_key)[1]

        def step(slot: jax.Array, carry: tuple[Tree, jax.Array]) -> tuple[Tree, jax.Array]:
            state, losses = carry
            batch = jax.tree.map(lambda leaf: leaf[batches[slot]], data)
            step_key = jax.random.fold_in(key, first_step + slot)
            loss, gradient = jax.value_and_grad(
                lambda params: self.network.loss(bind(self.network, params), batch, step_key)
            )(state["params"])
            updates, moments = optimizer.update(gradient, state["adam"])
            state = {"params": optax.apply_updates(state["params"], updates), "adam": moments}
            return state, losses.at[slot].set(loss)

        return jax.lax.fori_loop(0, steps, step, (state, jnp.zeros(len(batches))))


@dataclasses.dataclass(frozen=True)
class _Initializer:
    network: Network

    def __call__(self, job_key: UInt32[jax.Array, "2"]) -> Tree:
        params = nnx.to_pure_dict(nnx.state(self.network.build(nnx.Rngs(_keys(job_key)[0]))))
        return {"params": params, "adam": optax.adam(0.0).init(params)}


def train_models(
    network: Network,
    jobs: Sequence[Job],
    data: Tree,
    settings: TrainSettings,
    *,
    compute: ComputeSettings = ComputeSettings(),
    folder: Path | None = None,
    progress: Progress = no_progress,
) -> list[Trained]:
    """Train one model per job on that job's rows of `data`, all at once.

    With a `folder`, progress is saved there and picked up from there. How the steps fall into
    calls depends on the clock, but no result does.
    """
    # Jobs with one key are one model, as when every fold is fitted on all samples.
    keys, firsts, job_rows = np.unique(
        [job.key for job in jobs], axis=0, return_index=True, return_inverse=True
    )
    distinct = [jobs[first] for first in firsts.tolist()]
    per_epoch = np.array([job.steps_per_epoch(settings.batch_size) for job in distinct])
    last_steps = per_epoch * settings.epochs
    total = int(last_steps.max())
    mapped = functools.partial(map_folds, group_size=compute.group_size)

    state = mapped(_Initializer(network), keys)
    state["losses"] = np.zeros((len(keys), settings.epochs))
    step, state = checkpoints.restore(folder, keys, state) if folder else (0, state)
    losses = state.pop("losses")
    progress("Training", step, total)

    trainer, stride, saved_at = _Trainer(network, settings.learning_rate), 1, time.monotonic()
    while step < total:
        started = time.monotonic()
        counts = np.clip(last_steps - step, 0, stride)
        batches = np.zeros((len(keys), _MOST_STEPS_PER_CALL, settings.batch_size), np.int32)
        for job, slots, count in zip(distinct, batches, counts.tolist(), strict=True):
            if count:
                slots[:count] = job.batches(step, step + count, settings.batch_size)

        state, step_losses = mapped(trainer, state, keys, batches, counts, shared=(step, data))
        if not np.isfinite(step_losses).all():
            raise JferError("The training loss is no longer finite. Lower train.learning_rate.")
        row, slot = np.nonzero(np.arange(_MOST_STEPS_PER_CALL) < counts[:, None])
        epoch = (step + slot) // per_epoch[row]
        np.add.at(losses, (row, epoch), step_losses[row, slot] / per_epoch[row])
        step = min(step + stride, total)

        now = time.monotonic()
        affordable = int(stride * _SECONDS_PER_CALL / max(now - started, 1e-6))
        stride = int(np.clip(affordable, 1, _MOST_STEPS_PER_CALL))
        if folder and (step == total or now - saved_at >= compute.checkpoint_seconds):
            checkpoints.save(folder, step, keys, {**state, "losses": losses})
            saved_at = time.monotonic()
        progress("Training", step, total)

    return [
        Trained(jax.tree.map(lambda leaf, row=row: leaf[row], state["params"]), losses[row])
        for row in job_rows
    ]
