"""Timing jfer's training and PyTorch's in turns, since a shared machine's speed drifts.

PyTorch trains one model on all cores, or one on each, whichever is faster, with fused Adam.
"""

import functools
import time
from typing import NamedTuple

import numpy as np
lazy import jax
lazy import torch

from benchmarks.timing import CORES, Timing, peak_bytes, processes
lazy from benchmarks.networks import in_torch

_OUR_SECONDS = 10  # of all of jfer's turns, if it were as fast as the peer
_PEER_SECONDS = 0.4  # of one turn
_SAMPLES = 136


class PeerTraining(NamedTuple):
    network: str  # in `in_torch`
    shape: tuple[int, ...]  # of one sample, with channels last
    batch: int
    units: int = 0  # binary targets; without any, there are classes
    weight_decay: float = 0


@functools.cache
def _step_of(peer):
    """A function that takes one step on a random batch."""
    device, has_maps = "cuda" if torch.cuda.is_available() else "cpu", len(peer.shape) > 2
    model = getattr(in_torch, peer.network)(peer.shape).to(device)
    if has_maps:
        model.to(
            memory_format=torch.channels_last if len(peer.shape) == 3 else torch.channels_last_3d
        )
    inputs = torch.randn(_SAMPLES, *peer.shape, device=device)
    if peer.units:
        targets = torch.rand(_SAMPLES, peer.units, device=device).round()
    else:
        targets = torch.randint(in_torch.CLASSES, (_SAMPLES,), device=device)
    loss = torch.nn.BCEWithLogitsLoss() if peer.units else torch.nn.CrossEntropyLoss()
    optimizer = torch.optim.Adam(
        model.parameters(), 1e-4, weight_decay=peer.weight_decay, fused=True
    )

    def step():
        rows = torch.randint(_SAMPLES, (peer.batch,), device=device)
        value = loss(
            model(inputs[rows].movedim(-1, 1) if has_maps else inputs[rows]), targets[rows]
        )
        optimizer.zero_grad()
        value.backward()
        optimizer.step()
        return value

    return step


def seconds_per_step(peer, threads):
    torch.set_num_threads(threads)
    step = _step_of(peer)
    step().item()
    started, steps = time.perf_counter(), 1
    while time.perf_counter() - started < _PEER_SECONDS:
        step()
        steps += 1
    step().item()  # which waits for a GPU
    return (time.perf_counter() - started) / steps


def in_turns(train, peer):
    """jfer's `Timing` of a step, and the peer's seconds for one.

    `train(steps, progress)` trains for about so many steps. The peer runs whenever it reports.
    All before the end of its first step counts as compiling.
    """
    on_cpu = jax.default_backend() == "cpu"
    seconds, steps_done, peer_turns = [], [], []
    with processes(1) as alone, processes() as together:

        def time_peer():
            with_own_threads = alone.submit(seconds_per_step, peer, CORES).result()
            if not on_cpu:
                return [with_own_threads]
            on_each_core = together.map(seconds_per_step, [peer] * CORES, [1] * CORES)
            return [with_own_threads, 1 / sum(1 / one for one in on_each_core)]

        def progress(stage, done, total):
            nonlocal resumed_at
            if stage == "Training" and done:
                seconds.append(time.perf_counter() - resumed_at)
                steps_done.append(done)
                peer_turns.append(time_peer())
                resumed_at = time.perf_counter()

        steps = _OUR_SECONDS / min(time_peer()) * (1 if on_cpu else 50)
        resumed_at = time.perf_counter()
        train(steps, progress)
    per_step = sum(seconds[1:]) / (steps_done[-1] - steps_done[0])
    return Timing(per_step, seconds[0], peak_bytes(), None), np.mean(peer_turns, axis=0).min()
