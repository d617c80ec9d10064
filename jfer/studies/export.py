"""A method's label-free features as arrays, for other tools or for `--data`."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
lazy import scipy.io

from jfer.datasets.identity import as_table
from jfer.datasets.loading import DataLike, load_dataset
from jfer.datasets.targets import usual_targets
from jfer.errors import JferError
from jfer.extraction.digest_cache import remembered_digests
from jfer.extraction.pipeline import extract_features
from jfer.extraction.stacks import Sequences
from jfer.methods.presets import ConfigLike, load_config
from jfer.runtime import configure, fixed_jax_settings
from jfer.storage import save_arrays, write_atomically
from jfer.types import Progress, no_progress

_LARGEST_MAT_BYTES = 2**31 - 2**10  # of one variable, in the MATLAB 5 format


@fixed_jax_settings()
def extract(
    config: ConfigLike,
    data: DataLike,
    *,
    overrides: Mapping[str, Any] | None = None,
    progress: Progress = no_progress,
) -> dict[str, np.ndarray]:
    """A method's `features` or `flow` with the dataset's columns, as `evaluate` takes them.

    Args:
        config: as for `evaluate`.
        data: as for `evaluate`.
        overrides: dotted config keys, as `--set` takes them.
        progress: called with a stage's name, the work done and the work in all.

    Returns:
        The arrays by name. `identity` has hashes of each sample's frames, by which a run knows
        copies. `excluded` has the id and the reason of each sample left out, and `notes` anything
        else to know.

    Example:
        >>> images = np.random.default_rng(0).integers(256, size=(4, 32, 32), dtype=np.uint8)
        >>> data = {"image": images, "label": ["joy", "fear"] * 2}
        >>> keys = {"features.kind": "hog", "face.size": 32}
        >>> arrays = extract("attribute-forest", data, overrides=keys)
        >>> len(arrays["features"]), arrays["label"].tolist()
        (4, ['joy', 'fear', 'joy', 'fear'])
    """
    configure()
    method = load_config(config, overrides)
    dataset = method.prepare(load_dataset(data, method.data))
    dataset, features, _ = extract_features(method, dataset, remembered_digests(dataset), progress)
    stage = "features" if dataset.stage == "features" else method.extractor().yields
    arrays: dict[str, np.ndarray] = {stage: features}
    if isinstance(features, Sequences):
        arrays = {"frame_features": features.frames, "frame_counts": features.lengths}
    return {
        **arrays,
        **{name: cells.astype(str) for name, cells in usual_targets(dataset).items()},
        **dataset.columns,
        "identity": as_table(dataset.identities),
        "excluded": np.array(dataset.excluded, str).reshape(-1, 2),
        "notes": np.array(dataset.notes, str),
    }


def check_target(path: Path, *, replace: bool) -> None:
    """Refuse a file that `write_arrays` cannot write, or may not replace."""
    if path.suffix.casefold() not in (".npz", ".mat"):
        raise JferError(f"{path} must end in .npz or .mat.")
    if path.exists() and not replace:
        raise JferError(f"{path} exists. Give another --out, or add --force to replace it.")


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Write `.npz`, or `.mat` with text as cell arrays."""
    if path.suffix.casefold() == ".npz":
        save_arrays(path, arrays)
        return
    if max(array.nbytes for array in arrays.values()) > _LARGEST_MAT_BYTES:
        raise JferError("A .mat file holds at most 2 GiB per variable. Write an .npz file instead.")
    variables = {key: a.astype(object) if a.dtype.kind == "U" else a for key, a in arrays.items()}
    buffer = io.BytesIO()
    scipy.io.savemat(buffer, variables, oned_as="column")
    write_atomically(path, buffer.getvalue())
