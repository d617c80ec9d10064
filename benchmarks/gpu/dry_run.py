"""Running jfer as on a host with one H100, where each program is compiled but gives only zeros."""

import contextlib
import functools
from typing import NamedTuple
from unittest import mock

import jax
import numpy as np
from flax import nnx

from benchmarks.gpu import h100
from jfer.extraction.efficientnet_maps import Stages
from jfer.extraction.vgg_frames import VggFrames
from jfer.parallel import memory, programs
from jfer.platforms import accelerator_forms
from jfer.runtime.accelerators import accelerator_options
from jfer.training.steps import Trainer
from jfer.training.variables import blueprint_of

_ALLOCATED_SHARE = 0.75  # of the card's memory, which JAX takes by default


class Launch(NamedTuple):
    """One call of the mapper's program."""

    function: object  # of one fold or sample
    group_size: int
    lowered: jax.stages.Lowered

    def compile(self):
        return h100.compile_lowered(self.lowered, accelerator_options())


class _TrainingBeganError(Exception):
    """Ends a fit at its first training step."""


def _zeros(shapes):
    """They take no memory, however large they are."""
    return jax.tree.map(lambda one: np.broadcast_to(np.zeros((), one.dtype), one.shape), shapes)


def _blank_weights(network):
    def arrays():
        return blueprint_of(network).arrays_of(network.build(nnx.Rngs(0)))

    return _zeros(jax.eval_shape(arrays))


def _program_for(launches, function, group_size, *_):
    """The mapper's own program, for a mesh of one H100."""
    mesh = jax.sharding.Mesh([[h100.device()]], programs.device_mesh(1, 1).axis_names)
    on_device = functools.partial(programs._on_device, function, group_size)
    jitted = programs._with_shard_map(on_device, mesh, {}).__wrapped__

    def call(*arguments):
        lowered = jitted.lower(*h100.shapes_on(jax.NamedSharding(mesh, jax.P()), arguments))
        launches.append(Launch(function, group_size, lowered))
        if isinstance(function, Trainer):
            raise _TrainingBeganError
        return _zeros(lowered.out_info)

    return call


@contextlib.contextmanager
def dry_run():
    """Give the list of the launches inside, up to the first training step. No weights are read."""
    launches, capacity = [], int(_ALLOCATED_SHARE * h100.MEMORY)
    with (
        accelerator_forms(),
        mock.patch.object(jax, "default_backend", lambda: "gpu"),
        mock.patch.object(programs, "program_for", functools.partial(_program_for, launches)),
        mock.patch.object(memory, "_memories", lambda: (1, capacity)),
        mock.patch.object(Stages, "load", lambda stages, _: _blank_weights(stages)),
        mock.patch.object(VggFrames, "constants", lambda frames: (_blank_weights(frames),)),
        contextlib.suppress(_TrainingBeganError),
    ):
        yield launches
