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
    parts: Int[np.ndarray, " N"], answers: Iterable[np.ndarray], axis: int
) -> np.ndarray:
    """Join the answers for each inner part, given in turn, in the order of the rows on `axis`."""
    place_of_row = np.argsort(np.argsort(parts, kind="stable"))
    return np.concatenate(list(answers), axis).take(place_of_row, axis)
