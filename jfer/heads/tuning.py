"""What the heads' grid searches share: grids of values, and inner splits of the training rows."""

from collections.abc import Iterable
from typing import Annotated

import numpy as np
from jaxtyping import Int
from pydantic import BeforeValidator, Field


def _as_sequence(given: object) -> object:
    if isinstance(given, np.ndarray):
        given = given.tolist()
    return given if isinstance(given, list | tuple | range) else [given]


type Grid[Value] = Annotated[tuple[Value, ...], BeforeValidator(_as_sequence), Field(min_length=1)]
"""Values to choose among. A single one needs no brackets."""


def pool_parts(
    parts: Int[np.ndarray, " N"], predictions: Iterable[Int[np.ndarray, "*grid _"]]
) -> Int[np.ndarray, "*grid N"]:
    """Join the predictions for each inner part, given in turn, in the order of the rows."""
    by_part = np.concatenate(list(predictions), axis=-1)
    pooled = np.empty_like(by_part)
    pooled[..., np.argsort(parts, kind="stable")] = by_part
    return pooled
