"""Making sure that all folds of a run come from one set of features.

Another release of jfer, or of a decoder, may compute other features from the same files. So a run
keeps a few numbers about each sample's features, and compares them when it resumes.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from jfer.extraction.stacks import Sequences
from jfer.storage import load_arrays, save_arrays
from jfer.store import outputs
from jfer.store.run_folder import RUN

type Sketch = Float[np.ndarray, "rows 3"]

AUDIT = "audit.json"

_SKETCH = "feature-sketch.npz"
_FITTED = ("folds", "checkpoints", "robustness/scores", AUDIT)
_VALUES_READ, _ROWS_AT_ONCE = 2048, 1024
_PRIME = 2**31 - 1
_ROUNDING = 1e-3  # of a sample's norm; other devices round differently


def sketch(features: Any) -> Sketch:
    """For each sample or frame, the norm of some of its features and two projections of them."""
    rows = features.frames if isinstance(features, Sequences) else features
    steps = np.arange(min(rows[0].size, _VALUES_READ))
    places = np.unravel_index(np.sort(steps * _PRIME % rows[0].size), rows.shape[1:])
    directions = np.stack([np.cos(steps**2), np.sin(steps**2)], axis=1)
    parts = []
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        values = rows[start : start + _ROWS_AT_ONCE][:, *places].astype(float)
        parts.append(np.column_stack([np.linalg.norm(values, axis=1), values @ directions]))
    return np.concatenate(parts)


def has_same_features(folder: Path, now: Sketch, unrecorded: Callable[[], Sketch | None]) -> bool:
    """Whether what is fitted in `folder` came from these features.

    `unrecorded` finds the sketch of a run that has none, if it can.
    """
    if not any((folder / part).exists() for part in _FITTED):
        return True
    stored = load_arrays(folder / _SKETCH)
    before = stored["sketch"] if stored else unrecorded()
    if before is None or before.shape != now.shape:
        return False
    return np.allclose(
        before, now, rtol=0, atol=_ROUNDING * np.nan_to_num(now[:, :1]), equal_nan=True
    )


def record_features(folder: Path, now: Sketch, *, is_fresh_start: bool) -> None:
    """Note the features of the run. For a fresh start, what was fitted goes to `earlier/`."""
    if is_fresh_start:
        outputs.keep_earlier(folder, copied=RUN.files, moved=(*_FITTED, _SKETCH))
    if not any((folder / part).exists() for part in _FITTED) or not load_arrays(folder / _SKETCH):
        save_arrays(folder / _SKETCH, {"sketch": now})
