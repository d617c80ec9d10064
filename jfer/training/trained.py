"""What training gives. It lies apart from the loop, so that a saved model opens without Flax."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jfer.types import Tree


class Trained(NamedTuple):
    """One model after training.

    Attributes:
        params: all its arrays, for `bind`. If rows were held out, those of the best epoch.
        losses: its mean training loss in each epoch.
        validation: the mean loss and score of the held-out rows after each epoch.
    """

    params: Tree
    losses: Float[np.ndarray, " epochs"]
    validation: Float[np.ndarray, "epochs 2"] | None = None
