"""Making sure that all folds of a run come from one set of features.

Another release of jfer, or of a decoder, may compute other features from the same files. So a run
keeps a few numbers about each sample's features, and compares them when it resumes.
"""

from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from jfer.evaluation import old_hashes
from jfer.evaluation.inputs import ExperimentInputs
from jfer.extraction.pipeline import Extraction
from jfer.extraction.stacks import Sequences
from jfer.storage import load_arrays, save_arrays
from jfer.store import outputs
from jfer.store.run_folder import RUN

type Sketch = Float[np.ndarray, "rows 3"]

AUDIT = "audit.json"
DAMAGED = "robustness/scores"
INNER = "inner"

_SKETCH = "feature-sketch.npz"
_FITTED = ("folds", "checkpoints", DAMAGED, INNER, AUDIT)
_VALUES_READ, _ROWS_AT_ONCE = 2048, 1024
_PRIME = 2**31 - 1
_ROUNDING = 1e-3  # of a sample's norm; other devices round differently
_FINISHED_EARLIER = (
    "The folds were fitted earlier, all on one set of features, which may differ from today's. "
    "For a run on today's, give another --out."
)
_STARTED_AGAIN = (
    "The run was begun on features that may differ from today's, so all folds were fitted again. "
    "What it held is in earlier/."
)


def sketch(features: Any) -> Sketch:
    """For each sample or frame, the norm of some of its features and two projections of them."""
    rows = features.frames if isinstance(features, Sequences) else features
    steps = np.arange(min(rows[0].size, _VALUES_READ))
    # Steps of a large prime scatter over the features, and the directions are as good as random.
    places = np.unravel_index(np.sort(steps * _PRIME % rows[0].size), rows.shape[1:])
    directions = np.stack([np.cos(steps**2), np.sin(steps**2)], axis=1)
    parts = []
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        values = rows[start : start + _ROWS_AT_ONCE][:, *places].astype(float)
        parts.append(np.column_stack([np.linalg.norm(values, axis=1), values @ directions]))
    return np.concatenate(parts)


def _earlier_sketch(folder: Path, inputs: ExperimentInputs, found: Extraction) -> Sketch | None:
    """The sketch of the features that were fitted in `folder`, if it can still be found."""
    stored = load_arrays(folder / _SKETCH)
    if stored:
        return stored["sketch"]
    if not found.dataset.has_pixels:
        return sketch(found.features)  # they are the input, which is known to be the same
    parts = []
    for features in old_hashes.cached_features(inputs.pipeline, found.dataset, inputs.digests):
        if features is None:
            return None
        parts.append(sketch(features))
    return np.concatenate(parts)


def _are_alike(before: Sketch | None, now: Sketch) -> bool:
    if before is None or before.shape != now.shape:
        return False
    norms = np.nan_to_num(now[:, :1])
    return np.allclose(before, now, rtol=0, atol=_ROUNDING * norms, equal_nan=True)


def settle_features(
    folder: Path, inputs: ExperimentInputs, found: Extraction, *, is_finished: bool
) -> list[str]:
    """Record a run's features, and set aside what an unfinished one fitted on others.

    Returns notes for the reader.
    """
    now = sketch(found.features)
    is_begun = any((folder / part).exists() for part in _FITTED)
    has_changed = is_begun and not _are_alike(_earlier_sketch(folder, inputs, found), now)
    if has_changed and is_finished:
        return [_FINISHED_EARLIER]
    if has_changed:
        outputs.keep_earlier(folder, copied=RUN.files, moved=(*_FITTED, _SKETCH))
    if not is_begun or not load_arrays(folder / _SKETCH):
        save_arrays(folder / _SKETCH, {"sketch": now})
    return [_STARTED_AGAIN] if has_changed else []
