"""Types that every layer shares."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import numpy as np

Array: TypeAlias = jax.Array | np.ndarray
Tree: TypeAlias = Any
"""Arrays nested in tuples and dicts."""

Progress: TypeAlias = Callable[[str, int, int], None]
"""Called with a stage's name, the work done and the work in all."""


def no_progress(stage: str, done: int, total: int) -> None:
    """The `Progress` that shows nothing."""
