"""Jobs that are trained at the same time, seen from the host."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int, UInt32

from jfer.config import TrainSettings
from jfer.errors import JferError
from jfer.parallel.mapping import in_groups
from jfer.platforms import on_cpu
from jfer.training.batches import Job
from jfer.training.checkpoints import Snapshot
from jfer.training.feeding import Feeder
from jfer.training.logs import TrainLog, best_epoch
from jfer.training.rates import Rates
from jfer.training.steps import Learner, Stretch, Trainer, TrainState, Validator, keep_best
from jfer.types import Tree


class _Call(NamedTuple):
    """One call to the devices: each job's step before and after it, and its arguments."""

    starts: Int[np.ndarray, " jobs"]
    ends: Int[np.ndarray, " jobs"]
    arguments: Tree


@dataclasses.dataclass
class Cohort:
    """The jobs' `state` stays on the devices, and their `log` on the host. Both are updated."""

    jobs: Sequence[Job]
    settings: TrainSettings
    learner: Learner
    feeder: Feeder
    state: TrainState
    log: TrainLog

    def __post_init__(self) -> None:
        self.placement = self.feeder.placement
        self._trainer = Trainer(self.learner, in_lockstep=self.placement.group_size > 1)
        self._prefetched: _Call | None = None
        np.minimum(self.log.steps, self._total_steps, out=self.log.steps)

    @functools.cached_property
    def keys(self) -> UInt32[np.ndarray, "jobs 2"]:
        return np.array([job.key for job in self.jobs])

    @functools.cached_property
    def _steps_per_epoch(self) -> Int[np.ndarray, " jobs"]:
        return np.array([job.steps_per_epoch(self.settings.batch_size) for job in self.jobs])

    @property
    def _total_steps(self) -> Int[np.ndarray, " jobs"]:
        return self._steps_per_epoch * self.settings.epochs

    @property
    def is_finished(self) -> bool:
        if self.log.validated is None:
            return bool(np.all(self.log.steps == self._total_steps))
        return bool(np.all(self.log.validated == self.settings.epochs))

    def snapshot(self) -> Snapshot:
        """A copy on the host, which later steps leave as it is."""
        return Snapshot(self.placement.collect(self.state), jax.tree.map(np.copy, self.log))

    def _next_stops(self) -> Int[np.ndarray, " jobs"]:
        """The step at which each job ends, or waits for the others to be validated with them."""
        if self.log.validated is None:
            return self._total_steps
        return np.minimum((self.log.validated + 1) * self._steps_per_epoch, self._total_steps)

    def _prepare(self, starts: Int[np.ndarray, " jobs"], most_steps: int) -> _Call:
        """Send the devices the batches of up to so many steps in each job."""
        left = self._next_stops() - starts
        if self._trainer.in_lockstep:
            most_steps = left.min(initial=most_steps, where=left > 0)
        ends = starts + np.minimum(left, most_steps)
        batches = [
            job.batches(start, end, self.settings.batch_size)
            for job, start, end in zip(self.jobs, starts.tolist(), ends.tolist(), strict=True)
        ]
        feed, counts = self.feeder.feed(batches)
        rates = Rates.of(self.settings, self._total_steps)
        slot_rates = rates.at(self._slot_steps(starts).T, np).T.astype(np.float32)
        keys, stretch = self.placement.deal((self.keys, Stretch(starts, counts, rates, slot_rates)))
        return _Call(starts, ends, self.placement.send((keys, feed, stretch)))

    def _slot_steps(self, starts: Int[np.ndarray, " jobs"]) -> Int[np.ndarray, "jobs slots"]:
        return starts[:, None] + np.arange(self.feeder.slots)

    def advance(self, most_steps: int) -> int:
        """Take some steps in each job, and return the most that one has taken.

        On an accelerator, the next call's batches are prepared while it works. So there,
        `most_steps` takes effect one call late.
        """
        call = self._prefetched or self._prepare(self.log.steps.copy(), most_steps)
        steps, stops_after = (
            (call.ends - call.starts).max(),
            np.all(call.ends == self._next_stops()),
        )
        self.state, losses = self.placement.run(
            self._trainer,
            *(self.state, *call.arguments),
            shared=(self.feeder.on_devices, np.int32(steps)),
            consume=1,
        )
        prefetches = not on_cpu() and not stops_after
        self._prefetched = self._prepare(call.ends, most_steps) if prefetches else None
        self._log_losses(self.placement.collect(losses), self._slot_steps(call.starts), call.ends)
        self.log.steps[:] = call.ends
        if self.log.validated is not None and stops_after:
            self._validate(self.log.validated, self.log.validation)
        return int(steps)

    def _log_losses(self, losses: np.ndarray, slot_steps: np.ndarray, ends: np.ndarray) -> None:
        if not np.isfinite(losses).all():
            raise JferError(
                "The training loss is no longer finite. Lower the learning rate "
                "(train.learning_rate), and check the data for NaN."
            )
        job, slot = np.nonzero(slot_steps < ends[:, None])
        per_epoch = self._steps_per_epoch[job]
        epoch = slot_steps[job, slot] // per_epoch
        np.add.at(self.log.losses, (job, epoch), losses[job, slot] / per_epoch)

    def _held_out_means(self) -> list[np.ndarray]:
        """Each job's mean loss and score on its held-out rows, or NaN if it has none."""
        held_out = [job.rows[:0] if job.held_out is None else job.held_out for job in self.jobs]
        batches = [in_groups(rows, self.settings.batch_size) for rows in held_out]
        slots, parts = self.feeder.slots, []
        for start in range(0, max(1, *map(len, batches)), slots):
            feed, counts = self.feeder.feed([own[start : start + slots] for own in batches])
            arguments = self.state, feed, self.placement.deal(counts)
            shared = (self.feeder.on_devices,)
            parts.append(self.placement.run(Validator(self.learner), *arguments, shared=shared))
        by_row = np.concatenate(self.placement.collect(parts), 1).reshape(len(self.jobs), -1, 2)
        results = [own[: len(rows)] for own, rows in zip(by_row, held_out, strict=True)]
        if any(np.isnan(own).any() for own in results):
            raise JferError(
                "The validation loss is NaN. Check the data for NaN, or lower the learning rate."
            )
        return [own.mean(0) if len(own) else np.full(2, np.nan) for own in results]

    def _validate(self, validated: np.ndarray, histories: np.ndarray | None) -> None:
        """Score the held-out rows, and keep the weights of those jobs that are at their best."""
        assert histories is not None
        means = self._held_out_means()
        is_due = validated < self.settings.epochs  # resumed jobs may be at different epochs
        is_best = np.zeros_like(is_due)
        for job in np.flatnonzero(is_due):
            epoch = validated[job]
            histories[job, epoch] = means[job]
            is_best[job] = best_epoch(histories[job, : epoch + 1]) == epoch
        dealt = self.placement.deal(is_best)
        self.state = self.placement.run(keep_best, self.state, dealt, consume=1)
        validated += is_due
