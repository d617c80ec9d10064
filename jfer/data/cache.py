"""Label-free features on disk, under a hash of a sample's content and the settings used."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jfer.storage import digest, load_arrays, save_arrays

_REVISION = 1  # raise it whenever the same input and settings come to give other features


class Extracted(NamedTuple):
    features: np.ndarray
    notes: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class FeatureCache:
    """Entries are written atomically, and a damaged one counts as absent."""

    folder: Path

    @classmethod
    def for_settings(cls, root: Path, settings: Any) -> "FeatureCache":
        return cls(root / "features" / digest([_REVISION, settings])[:24])

    def load(self, sample: str) -> Extracted | None:
        stored = load_arrays(self.folder / f"{sample}.npz")
        return Extracted(stored["features"], tuple(stored["notes"].tolist())) if stored else None

    def save(self, sample: str, entry: Extracted) -> None:
        arrays = {"features": entry.features, "notes": np.array(entry.notes, str)}
        save_arrays(self.folder / f"{sample}.npz", arrays)
