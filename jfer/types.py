"""Types that every layer shares."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
lazy import jax

type Array = jax.Array | np.ndarray
type Tree = Any
"""Arrays nested in tuples and dicts."""

type Progress = Callable[[str, int, int], None]
"""Called with a stage's name, the work done and the work in all."""


def no_progress(stage: str, done: int, total: int) -> None:
    """The `Progress` that shows nothing."""


type Details = Mapping[str, Array]


type Columns = Mapping[str, np.ndarray]
