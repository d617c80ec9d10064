"""The value that every reader returns."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

Stage = Literal["files", "frames", "image", "flow", "features"]


class KeyFrames(NamedTuple):
    """Frame numbers as annotated; None where there is no annotation."""

    onset: int | None = None
    apex: int | None = None
    offset: int | None = None


class Remark(NamedTuple):
    """Something to say about one sample."""

    id: str
    reason: str


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Samples and what is known about them. It holds no decoded file.

    Attributes:
        name: what the user calls it.
        stage: what `inputs` holds: paths, or arrays that enter a method at that stage.
        inputs: one path or array per sample.
        columns: text arrays with one entry per sample. `id` and `label` are always there.
        excluded: samples that the source lists but that cannot be used.
        notes: what a reader of the results should know.
    """

    name: str
    stage: Stage
    inputs: np.ndarray
    columns: Mapping[str, np.ndarray]
    excluded: tuple[Remark, ...] = ()
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def ids(self) -> np.ndarray:
        return self.columns["id"]

    @property
    def labels(self) -> np.ndarray:
        return self.columns["label"]

    @property
    def groups(self) -> np.ndarray:
        """What no split may cut through: subjects, or else the samples themselves."""
        return self.columns.get("subject", self.ids)

    def source(self, row: int) -> Path | np.ndarray:
        """A path or an array. An image comes as a clip of one frame."""
        return self.inputs[row][None] if self.stage == "image" else self.inputs[row]

    def key_frames(self, row: int) -> KeyFrames:
        cells = (self.columns[key][row] if key in self.columns else "" for key in KeyFrames._fields)
        return KeyFrames(*(int(cell) if cell else None for cell in cells))

    def without(self, reasons: Mapping[int, str]) -> "Dataset":
        """Move rows to `excluded`."""
        if not reasons:
            return self
        keep = np.ones(len(self), bool)
        keep[list(reasons)] = False
        excluded = [Remark(str(self.ids[row]), reasons[row]) for row in sorted(reasons)]
        return dataclasses.replace(
            self,
            inputs=self.inputs[keep],
            columns={name: column[keep] for name, column in self.columns.items()},
            excluded=(*self.excluded, *excluded),
        )

    def noting(self, *notes: str) -> "Dataset":
        return dataclasses.replace(self, notes=(*self.notes, *notes))
