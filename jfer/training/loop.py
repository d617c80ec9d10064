"""The one training loop: many models of one architecture, advanced together."""

import copy
import functools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import jax
import numpy as np

from jfer.config import ComputeSettings, TrainSettings
from jfer.parallel.memory import OUT_OF_MEMORY, fewer_after, models_at_once, shapes_of, tree_bytes
from jfer.parallel.placement import Placement
from jfer.parallel.programs import traced_once
from jfer.parallel.scratch import scratch_bytes
from jfer.platforms import on_cpu
from jfer.training.batches import Job
from jfer.training.checkpoints import BackgroundWriter, CheckpointFolder, Snapshot
from jfer.training.cohort import Cohort
from jfer.training.feeding import Feeder, take
from jfer.training.logs import TrainLog
from jfer.training.rates import Rates
from jfer.training.signals import deferred_signals
from jfer.training.steps import Initializer, Learner, Trainable, TrainState
from jfer.training.trained import Trained
from jfer.training.variables import Variables, blueprint_of
from jfer.types import Progress, Tree, no_progress

_SECONDS_PER_CALL = 2.0  # between progress updates
# A call copies the states of all models that share a core, so large ones take turns instead.
_STATE_BYTES_PER_CORE = 2**23
_LARGE_BYTES = 2**23  # of parameters, from which one model is worth several accelerators

type Start = Tree | Callable[[Sequence[Job]], Iterable[Tree]]
"""Some or all of a module's arrays to begin with, or a function that gives them for some jobs."""


def _learner(network: Trainable, settings: TrainSettings) -> Learner:
    if not getattr(network, "casts_floats", True):
        return Learner(network, settings.weight_decay)
    is_mixed = {"auto": not on_cpu(), "bfloat16": True, "float32": False}[settings.precision]
    return Learner(network, settings.weight_decay, "bfloat16" if is_mixed else "float32")


def state_shapes(initializer: Initializer) -> TrainState:
    """The shapes of one model's state."""
    rates = take(Rates.of(TrainSettings(), np.ones(1, int)), 0)
    return traced_once(initializer).eval_shape(*shapes_of((np.zeros(2, np.uint32), rates)), {})


@functools.partial(jax.jit, static_argnums=0)
def _gradient(learner: Learner, variables: Variables, batch: Tree) -> Tree:
    """The part of a step that takes the most memory. It is only traced."""
    gradient = jax.grad(learner.loss, has_aux=True)
    return gradient(variables.params, variables, batch, jax.random.key(0))


def _new_states(
    initializer: Initializer,
    jobs: Sequence[Job],
    settings: TrainSettings,
    start: Start,
    placement: Placement,
) -> TrainState:
    starts = start(jobs) if callable(start) else [start or {}] * len(jobs)
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *starts)
    keys = np.array([job.key for job in jobs])
    rates = Rates.of(settings, np.array([_steps([job], settings) for job in jobs]))
    return placement.run(initializer, *placement.deal((keys, rates, stacked)))


def _steps(jobs: Iterable[Job], settings: TrainSettings) -> int:
    return settings.epochs * sum(job.steps_per_epoch(settings.batch_size) for job in jobs)


def _finish(
    cohort: Cohort, folder: CheckpointFolder | None, seconds: float, report: Callable[[int], None]
) -> list[Trained]:
    """Train to the end. Save every so many seconds, at the end, and when a signal comes."""
    steps_per_call, saved_at = 1, time.monotonic()
    report(int(cohort.log.steps.sum()))
    with BackgroundWriter() as writer:
        while not cohort.is_finished:
            with deferred_signals() as signals:
                started = time.monotonic()
                steps_taken = cohort.advance(steps_per_call)
                now = time.monotonic()
                if folder and (cohort.is_finished or signals or now - saved_at >= seconds):
                    writer.wait()  # so that the host holds one snapshot at most
                    writer.start(folder.save, cohort.keys, cohort.snapshot(), cohort.is_finished)
                    if signals or cohort.is_finished or on_cpu():  # a CPU has no core to spare
                        writer.wait()
                    saved_at = time.monotonic()
            affordable = int(steps_taken * _SECONDS_PER_CALL / max(now - started, 1e-6))
            steps_per_call = int(np.clip(affordable, 1, cohort.feeder.slots))
            report(int(cohort.log.steps.sum()))

    variables = cohort.placement.collect(cohort.state.kept_variables())
    params = blueprint_of(cohort.learner.network).join(variables)
    together = Trained(params, cohort.log.losses, cohort.log.validation)
    return [take(together, index) for index in range(len(cohort.jobs))]


def train_jobs(
    network: Trainable,
    jobs: Sequence[Job],
    data: Tree,
    settings: TrainSettings,
    *,
    start: Start = None,
    compute: ComputeSettings = ComputeSettings(),
    checkpoints: Path | None = None,
    keep_checkpoints: bool = False,
    progress: Progress = no_progress,
) -> Iterator[Trained]:
    """Train one model per job on that job's rows of `data`, as many at once as memory holds.

    `train_folds` and every built-in network call this. How the steps fall into calls to the
    devices depends on the clock, but no result does.

    Args:
        network: the model, its loss and its optimiser.
        jobs: the key and the rows of each model.
        data: a tree of arrays with an entry per row.
        settings: the epochs, the batch size, the learning rate and the precision.
        start: weights to begin with in place of random ones.
        compute: how the work is laid out, and how often it is saved.
        checkpoints: a folder in which the jobs at work are saved, and from which they resume.
        keep_checkpoints: keep even large checkpoints of finished jobs, for a caller that stores
            nothing of the results itself.
        progress: called with "Training", the steps done and the steps in all.

    Yields:
        Each job's model, in order.
    """
    validates = any(job.held_out is not None for job in jobs)
    learner = _learner(network, settings)
    initializer = Initializer(learner, keeps_best=validates)
    blank_log = functools.partial(TrainLog.blank, epochs=settings.epochs, validates=validates)
    folder = CheckpointFolder(checkpoints, keep_checkpoints) if checkpoints else None

    shapes = state_shapes(initializer)
    batch = shapes_of(take(data, np.zeros(settings.batch_size, int)))
    step_bytes = scratch_bytes(_gradient.trace(learner, shapes.variables, batch).jaxpr)
    at_once = models_at_once(tree_bytes(shapes), tree_bytes(batch) + step_bytes)
    in_turn = on_cpu() and compute.group_size <= 1 and compute.split_batches != "always"
    if in_turn:
        per_core = max(1, _STATE_BYTES_PER_CORE // max(tree_bytes(shapes), 1))
        at_once = min(at_once, per_core * jax.local_device_count())
    is_large = not on_cpu() and tree_bytes(shapes.variables.params) > _LARGE_BYTES
    split_batches = {"auto": is_large, "always": True, "never": False}[compute.split_batches]

    feeder: Feeder | None = None  # kept, so that the data is sent to the devices once

    def open_cohort(candidates: Sequence[Job]) -> Cohort:
        """The first jobs, resumed if they have a checkpoint and else begun."""
        nonlocal feeder
        count, saved = len(candidates), None
        if folder:
            keys = np.array([job.key for job in candidates])
            count, saved = folder.restore(keys, Snapshot(shapes, blank_log(0)))
        members = candidates[:count]
        # A core skips its empty slots, so a last, smaller cohort needs no program of its own.
        room = min(at_once, job_count) if in_turn else count
        placement = Placement.of_folds(room, compute.group_size, split_batches=split_batches)
        placement = copy.replace(placement, count=count)
        if saved:
            state, log = placement.deal(saved.state), saved.log
        else:
            state = _new_states(initializer, members, settings, start, placement)
            log = blank_log(count)
        if feeder is None or not feeder.suits(placement):
            feeder = Feeder.of(placement, data, settings.batch_size)
        feeder = copy.replace(feeder, placement=placement)
        return Cohort(members, settings, learner, feeder, state, log)

    # Jobs with one key are one model, as when every fold is fitted on all samples.
    waiting = list({job.name: job for job in jobs}.values())
    total, job_count = _steps(waiting, settings), len(waiting)

    def train_next_cohort() -> dict[bytes, Trained]:
        cohort = open_cohort(waiting[:at_once])
        before = total - _steps(waiting, settings)

        def report(steps: int) -> None:
            progress("Training", before + steps, total)

        models = _finish(cohort, folder, compute.checkpoint_seconds, report)
        return {job.name: model for job, model in zip(cohort.jobs, models, strict=True)}

    last_use = {job.name: index for index, job in enumerate(jobs)}
    ready: dict[bytes, Trained] = {}
    for index, job in enumerate(jobs):
        while job.name not in ready:
            try:
                ready |= train_next_cohort()
            except OUT_OF_MEMORY as error:
                remedy = "a single fold. Lower train.batch_size"
                at_once = fewer_after(error, min(at_once, len(waiting)), remedy)
            waiting = [one for one in waiting if one.name not in ready]
        yield ready.pop(job.name) if last_use[job.name] == index else ready[job.name]
