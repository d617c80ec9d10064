"""The one training loop: many models of one architecture, advanced together with Adam."""

import dataclasses
import functools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from jfer.config import ComputeSettings, TrainSettings
from jfer.errors import JferError
from jfer.parallel.mapping import Layout, abstract, in_groups, tree_bytes
from jfer.parallel.memory import fewer_after, models_at_once
from jfer.training import checkpoints
from jfer.training.batches import Job
from jfer.training.feeding import Feeder, take
from jfer.training.signals import deferred_signals
from jfer.training.steps import Initializer, Judge, Network, Trainer, bind, keep_best, variables
from jfer.types import Progress, Tree, no_progress

__all__ = ["Network", "Trained", "best_epoch", "bind", "stream_models", "train_models"]

_SECONDS_PER_CALL = 2.0  # between progress updates
_LARGE_BYTES = 2**23  # of parameters, from which one model is worth several accelerators


class Trained(NamedTuple):
    """One model's arrays, as nested dicts, and its mean loss in each epoch.

    If its job held rows out, `validation` has their loss and score, and `params` the best epoch's.
    """

    params: Tree
    losses: Float[np.ndarray, " epochs"]
    validation: Float[np.ndarray, "epochs 2"] | None = None


def best_epoch(validation: Float[np.ndarray, "epochs 2"]) -> int:
    """The index with the highest score, and of those the lowest loss. With no rows, the last."""
    if np.isnan(validation).all():
        return len(validation) - 1
    return int(np.lexsort((validation[:, 0], -validation[:, 1]))[0])


def _trainer(network: Network, settings: TrainSettings) -> Trainer:
    mixed = {"auto": jax.default_backend() != "cpu", "bfloat16": True, "float32": False}
    dtype = "bfloat16" if mixed[settings.precision] else "float32"
    return Trainer(network, settings.weight_decay, dtype)


def _rates(settings: TrainSettings, done: Float[np.ndarray, "..."]) -> Float[np.ndarray, "..."]:
    """The learning rate when those shares of the steps are done."""
    factor = (1 + np.cos(np.pi * done)) / 2 if settings.schedule == "cosine" else np.ones_like(done)
    return (settings.learning_rate * factor).astype(np.float32)


@functools.partial(jax.jit, static_argnums=0)
def _held_by_a_step(trainer: Trainer, state: Tree, batch: Tree) -> Tree:
    """What the backward pass needs, and arrays like the gradient. Only their shapes are used."""
    params, rest = state["params"], (state, batch, jax.random.key(0))
    return jax.vjp(lambda params: trainer.loss(params, *rest)[0], params)[1], params


@dataclasses.dataclass
class _Group:
    """Jobs that are trained at once. Their `state` stays on the devices, and `log` on the host."""

    jobs: Sequence[Job]
    settings: TrainSettings
    trainer: Trainer
    feeder: Feeder
    state: Tree
    log: dict[str, np.ndarray]

    def __post_init__(self) -> None:
        self.layout, self.keys = self.feeder.layout, np.array([job.key for job in self.jobs])
        self.per_epoch = np.array(
            [job.steps_per_epoch(self.settings.batch_size) for job in self.jobs]
        )
        self.last_steps = self.per_epoch * self.settings.epochs
        self.log["steps"] = np.minimum(self.log["steps"], self.last_steps)

    @property
    def validates(self) -> bool:
        return "judged" in self.log

    @property
    def is_finished(self) -> bool:
        epochs = self.log["judged"] if self.validates else self.log["steps"] // self.per_epoch
        return bool(np.all(epochs == self.settings.epochs))

    def _feed(self, batches: Iterable[np.ndarray]) -> tuple[Tree, Int[np.ndarray, " jobs"]]:
        rows = np.zeros((len(self.jobs), self.feeder.slots, self.settings.batch_size), np.int32)
        counts = np.zeros(len(self.jobs), np.int32)
        for index, some in enumerate(batches):
            rows[index, : len(some)], counts[index] = some, len(some)
        return self.feeder(rows), counts

    def advance(self, stride: int) -> int:
        """Take up to `stride` steps, and say how many. Jobs wait for each other to be judged."""
        done, size = self.log["steps"], self.settings.batch_size
        epochs = self.log["judged"] + 1 if self.validates else self.settings.epochs
        stops = np.minimum(epochs * self.per_epoch, self.last_steps)
        feed, counts = self._feed(
            job.batches(start, min(start + stride, stop), size)
            for job, start, stop in zip(self.jobs, done.tolist(), stops.tolist(), strict=True)
        )
        steps = done[:, None] + np.arange(self.feeder.slots)
        rates = _rates(self.settings, steps / self.last_steps[:, None])
        keys, rates, *numbers = self.layout.deal((self.keys, rates, counts, done))
        arguments = self.state, keys, feed, rates, *numbers
        self.state, losses = self.layout.run(
            self.trainer, *arguments, shared=(self.feeder.resident,), consume=1
        )
        if not np.isfinite(losses := self.layout.collect(losses)).all():
            raise JferError("The training loss is no longer finite. Lower train.learning_rate.")
        job, slot = np.nonzero(np.arange(self.feeder.slots) < counts[:, None])
        epoch = steps[job, slot] // self.per_epoch[job]
        np.add.at(self.log["losses"], (job, epoch), losses[job, slot] / self.per_epoch[job])
        self.log["steps"] = done + counts
        if self.validates and np.all(self.log["steps"] == stops):
            self._judge()
        return int(counts.max())

    def _judge(self) -> None:
        """Score the held-out rows, and keep the weights of those jobs that are at their best."""
        size, slots = self.settings.batch_size, self.feeder.slots
        held = [job.rows[:0] if job.held_out is None else job.held_out for job in self.jobs]
        batches = [in_groups(rows, size) for rows in held]
        judge, parts = Judge(self.trainer.network, self.trainer.dtype), []
        for start in range(0, max(1, *map(len, batches)), slots):
            feed, counts = self._feed(some[start : start + slots] for some in batches)
            arguments = self.state, feed, self.layout.deal(counts)
            parts.append(self.layout.run(judge, *arguments, shared=(self.feeder.resident,)))
        results = np.concatenate(self.layout.collect(parts), 1).reshape(len(held), -1, 2)

        is_due = self.log["judged"] < self.settings.epochs  # resumed jobs may be at different ones
        is_best = np.zeros_like(is_due)
        for job in np.flatnonzero(is_due):
            epoch, history = self.log["judged"][job], self.log["validation"][job]
            count = len(held[job])
            history[epoch] = results[job, :count].mean(0) if count else np.nan
            is_best[job] = best_epoch(history[: epoch + 1]) == epoch
        self.state = self.layout.run(keep_best, self.state, self.layout.deal(is_best), consume=1)
        self.log["judged"] += is_due

    def train(self, folder: Path | None, seconds: float, report: Callable[[int], None]) -> None:
        stride, saved_at = 1, time.monotonic()
        report(int(self.log["steps"].sum()))
        while not self.is_finished:
            with deferred_signals() as signals:
                started = time.monotonic()
                taken, now = self.advance(stride), time.monotonic()
                if folder and (self.is_finished or signals or now - saved_at >= seconds):
                    state = self.layout.collect(self.state) | self.log
                    checkpoints.save(folder, self.keys, state, is_finished=self.is_finished)
                    del state
                    saved_at = time.monotonic()
            affordable = int(taken * _SECONDS_PER_CALL / max(now - started, 1e-6))
            stride = int(np.clip(affordable, 1, self.feeder.slots))
            report(int(self.log["steps"].sum()))

    def results(self) -> list[Trained]:
        params = self.layout.collect(variables(self.state | self.state.get("best", {})))
        together = Trained(params, self.log["losses"], self.log.get("validation"))
        return [take(together, index) for index in range(len(self.jobs))]


def _blank_log(count: int, epochs: int, *, validates: bool) -> dict[str, np.ndarray]:
    log = {"steps": np.zeros(count, int), "losses": np.zeros((count, epochs))}
    judging = {"judged": np.zeros(count, int), "validation": np.zeros((count, epochs, 2))}
    return log | judging if validates else log


def stream_models(
    network: Network,
    jobs: Sequence[Job],
    data: Tree,
    settings: TrainSettings,
    *,
    start: Tree | Callable[[Sequence[Job]], Iterable[Tree]] = None,
    compute: ComputeSettings = ComputeSettings(),
    folder: Path | None = None,
    progress: Progress = no_progress,
) -> Iterator[Trained]:
    """Train one model per job on that job's rows of `data`, as many at once as memory holds.

    `start` has some or all of the arrays to begin with, or gives them for each of some jobs. With
    a `folder`, the group at work is saved there and picked up from there. How the steps fall into
    calls depends on the clock, but no result does.
    """
    validates = any(job.held_out is not None for job in jobs)
    trainer, initializer = _trainer(network, settings), Initializer(network, validates)
    like = jax.eval_shape(initializer, jobs[0].key, {})
    batch = abstract(take(data, np.zeros(settings.batch_size, int)))
    most = models_at_once(
        tree_bytes(like), tree_bytes(_held_by_a_step.eval_shape(trainer, like, batch))
    )

    is_worth_it = jax.default_backend() != "cpu" and tree_bytes(like["params"]) > _LARGE_BYTES
    split = {"auto": is_worth_it, "always": True, "never": False}[compute.split_batches]

    def open_group(candidates: Sequence[Job]) -> _Group:
        keys = np.array([job.key for job in candidates])
        blank = functools.partial(_blank_log, epochs=settings.epochs, validates=validates)
        count, saved = len(keys), None
        if folder:
            count, saved = checkpoints.restore(folder, keys, like | blank(0))
        candidates, keys, log = candidates[:count], keys[:count], blank(count)
        layout = Layout.of_folds(count, compute.group_size, split=split)
        if saved:
            log = {name: saved.pop(name) for name in log}
            state = layout.deal(saved)
        else:
            starts = start(candidates) if callable(start) else [start or {}] * len(keys)
            stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *starts)
            state = layout.run(initializer, *layout.deal((keys, stacked)))
        feeder = Feeder.of(layout, data, settings.batch_size)
        return _Group(candidates, settings, trainer, feeder, state, log)

    def steps_of(some: Iterable[Job]) -> int:
        return settings.epochs * sum(job.steps_per_epoch(settings.batch_size) for job in some)

    # Jobs with one key are one model, as when every fold is fitted on all samples.
    waiting = list({job.name: job for job in jobs}.values())
    last_use, total = {job.name: index for index, job in enumerate(jobs)}, steps_of(waiting)
    ready: dict[bytes, Trained] = {}

    def train_group(candidates: Sequence[Job]) -> dict[bytes, Trained]:
        group, before = open_group(candidates), total - steps_of(waiting)
        group.train(
            folder,
            compute.checkpoint_seconds,
            lambda done: progress("Training", before + done, total),
        )
        return dict(zip((job.name for job in group.jobs), group.results(), strict=True))

    for index, job in enumerate(jobs):
        while job.name not in ready:
            try:
                ready |= train_group(waiting[:most])
            except (MemoryError, ValueError, jax.errors.JaxRuntimeError) as error:
                most = fewer_after(error, min(most, len(waiting)))
            waiting = [one for one in waiting if one.name not in ready]
        yield ready.pop(job.name) if last_use[job.name] == index else ready[job.name]


def train_models(*arguments: Any, **options: Any) -> list[Trained]:
    """`stream_models`, for models that are small enough to hold all at once."""
    return list(stream_models(*arguments, **options))
