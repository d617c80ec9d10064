"""Regions of an aligned face: their boxes and their action units."""

import re
from typing import Annotated, Self

import numpy as np
from jaxtyping import Bool
from pydantic import AfterValidator, Field, model_validator

from jfer.config import Settings
from jfer.extraction.region_gabor import Box
from jfer.heads.tuning import Grid


def _unit(name: str) -> str:
    if not re.fullmatch(r"[1-9]\d?(\+[1-9]\d?)*", name):
        raise ValueError("an action unit is written as 4 or '1+2'")
    return name


type Unit = Annotated[str, Field(coerce_numbers_to_str=True), AfterValidator(_unit)]
"""An action unit's number, or several joined by `+` that count when all are present."""


class Region(Settings):
    """A box of the face, and the action units that are sought in it."""

    box: Box
    units: Grid[Unit]

    @model_validator(mode="after")
    def _is_inside(self) -> Self:
        left, top, width, height = self.box
        if max(left + width, top + height) > 1 + 1e-9:
            raise ValueError("the box is left, top, width and height, and must end within 1")
        return self

    def present(self, cells: np.ndarray) -> Bool[np.ndarray, "N U"]:
        """Which of its units each cell of a dataset's `aus` column holds."""
        coded = [set(cell.split()) for cell in cells.tolist()]
        needed = [set(unit.split("+")) for unit in self.units]
        return np.array([[numbers.issubset(row) for numbers in needed] for row in coded])
