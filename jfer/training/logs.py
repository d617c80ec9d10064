"""What the host notes of each job while it trains."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int


class TrainLog(NamedTuple):
    """A row for each job. The last two fields are None unless rows are held out.

    Attributes:
        steps: the steps taken.
        losses: the mean training loss of each epoch, summed up step by step.
        validated: the epochs that have been validated.
        validation: the mean loss and score of the held-out rows after each epoch.
    """

    steps: Int[np.ndarray, " jobs"]
    losses: Float[np.ndarray, "jobs epochs"]
    validated: Int[np.ndarray, " jobs"] | None = None
    validation: Float[np.ndarray, "jobs epochs 2"] | None = None

    @classmethod
    def blank(cls, jobs: int, epochs: int, *, validates: bool) -> Self:
        steps, losses = np.zeros(jobs, int), np.zeros((jobs, epochs))
        if not validates:
            return cls(steps, losses)
        return cls(steps, losses, np.zeros(jobs, int), np.zeros((jobs, epochs, 2)))

    @property
    def progress(self) -> Int[np.ndarray, " jobs"]:
        """A number that grows with all work on a job."""
        return self.steps if self.validated is None else self.steps + self.validated


def best_epoch(validation: Float[np.ndarray, "epochs 2"]) -> int:
    """The index with the highest score, and of those the lowest loss. With no rows, the last."""
    if np.isnan(validation).all():
        return len(validation) - 1
    loss, score = validation.T
    return int(np.lexsort((loss, -score))[0])
