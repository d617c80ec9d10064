"""The optimiser and the learning rates that the `train` keys describe."""

from types import ModuleType
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Float, Int

from jfer.config import TrainSettings
from jfer.types import Array


def adam(rate: optax.Schedule, weight_decay: float) -> optax.GradientTransformation:
    """Adam with an L2 penalty added to the gradient, as `torch.optim.Adam` has it."""
    if not weight_decay:
        return optax.adam(rate)
    return optax.chain(optax.add_decayed_weights(weight_decay), optax.adam(rate))


class Rates(NamedTuple):
    """A learning rate that follows half a cosine wave from `first` to `last` in so many steps.

    The fields are arrays, so folds of any size and any rate share one compiled program.
    """

    first: Float[Array, "..."]
    last: Float[Array, "..."]
    steps: Int[Array, "..."]

    @classmethod
    def of(cls, settings: TrainSettings, steps: Int[np.ndarray, " jobs"]) -> Self:
        """The rates of jobs that take so many steps each."""
        first = np.full(len(steps), settings.learning_rate)
        return cls(first, np.zeros_like(first) if settings.schedule == "cosine" else first, steps)

    def at(self, step: Int[Array, "..."], numbers: ModuleType = jnp) -> Float[Array, "..."]:
        """The rate at a step: an Optax schedule, or with `numbers=np` the same on the host."""
        share_done = numbers.clip(step / self.steps, 0, 1)
        return self.last + (self.first - self.last) * (1 + numbers.cos(np.pi * share_done)) / 2
