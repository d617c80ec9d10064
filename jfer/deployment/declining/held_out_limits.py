"""Setting the limits beyond which a model declines, on training subjects that are held out."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jfer.datasets.dataset import Dataset
from jfer.deployment.declining.distances import (
    FeatureSpread,
    MeanFace,
    face_vector,
    feature_vector,
    middle_face,
)
from jfer.evaluation.inputs import ExperimentInputs
from jfer.extraction.face_cache import FaceCache
from jfer.methods.contract import Samples
from jfer.parallel.threads import in_chunks
from jfer.runtime import cache_folder, fixed_jax_settings
from jfer.types import Progress

_PARTS = 10
_FEATURES_PASSED, _FACES_PASSED = 0.96, 0.97  # shares of the held-out samples
_MOST_SAMPLES, _MOST_FACES = 2000, 300  # the faces must be decoded again
_WIDENING = 3  # over the number of subjects: a few understate how much people differ
_ROUNDING = 1e-3


class Limit(NamedTuple):
    """What a model stores in order to decline: `facts` go in its card, `arrays` with its state."""

    facts: dict[str, Any]
    arrays: dict[str, tuple[np.ndarray, ...]]


def _held_out_limit(
    reference: Callable[[np.ndarray], FeatureSpread | MeanFace],
    vectors: Float[np.ndarray, "N D"],
    parts: Int[np.ndarray, " N"],
    passed: float,
    subjects: int,
) -> float:
    """The distance within which that share of the samples lies while its part is held out."""
    by_part = [
        reference(vectors[parts != part]).distances(vectors[parts == part])
        for part in np.unique(parts)
    ]
    distances = np.sort(np.concatenate(by_part))
    # A new sample is one more among these, as in conformal prediction.
    rank = min(math.ceil(passed * (len(distances) + 1)), len(distances))
    limit, usual = distances[rank - 1], np.median(distances)
    return float(limit + (limit - usual) * _WIDENING / subjects + _ROUNDING)


def _spread_rows(samples: Samples, most: int, seed: int) -> Int[np.ndarray, " n"]:
    """Up to so many rows, at random, whatever the order of the dataset."""
    rows = samples.rows(np.ones(len(samples.ids), bool))
    return np.random.default_rng(seed).permutation(rows)[:most]


def _training_faces(
    inputs: ExperimentInputs, dataset: Dataset, rows: np.ndarray, progress: Progress
) -> Float[np.ndarray, "n L"]:
    """The `face_vector` of each of those rows."""
    extractor, aligned = (
        inputs.pipeline.extractor,
        FaceCache.of(cache_folder(), inputs.pipeline.face),
    )

    @fixed_jax_settings()
    def describe(index: int) -> np.ndarray:
        row = int(rows[index])
        name = inputs.digests[dataset.ids[row]]
        faces, _ = aligned.read(dataset, row, dataset.source(row), name, extractor)
        return face_vector(middle_face(faces.pixels))

    vectors: list[np.ndarray] = []
    for chunk in in_chunks(describe, len(rows)):
        vectors += chunk.values()
        progress("Setting the limit", len(vectors), len(rows))
    return np.stack(vectors)


def fit_limit(
    inputs: ExperimentInputs, dataset: Dataset, samples: Samples, progress: Progress
) -> Limit:
    """Measure the training data, and set the limits on each tenth of its subjects in turn.

    `dataset` has the rows of `samples`. Without subjects, or with one, samples are held out.
    """
    seed, extractor = inputs.method.seed, inputs.pipeline.extractor

    def limit_of(reference: Any, vectors: np.ndarray, rows: np.ndarray, passed: float) -> float:
        parts, subjects = samples.inner_parts(rows, _PARTS, seed), len(set(samples.groups[rows]))
        units = subjects if subjects > 1 else len(rows)
        return _held_out_limit(reference.of, vectors, parts, passed, units)

    rows = _spread_rows(samples, _MOST_SAMPLES, seed)
    features = (one for row in rows for one in samples.features[row : row + 1])
    vectors = np.stack([feature_vector(extractor, one) for one in features])
    arrays: dict[str, tuple[np.ndarray, ...]] = {"features": tuple(FeatureSpread.of(vectors))}
    has_subjects = len({*dataset.columns.get("subject", ())} - {""}) > 1
    facts = {
        "features": limit_of(FeatureSpread, vectors, rows, _FEATURES_PASSED),
        "face": None,
        "samples": len(rows),
        "held_out": "subjects" if has_subjects else "samples",
    }
    if dataset.has_pixels:
        rows = rows[:_MOST_FACES]
        faces = _training_faces(inputs, dataset, rows, progress)
        arrays["face"] = tuple(MeanFace.of(faces))
        facts["face"] = limit_of(MeanFace, faces, rows, _FACES_PASSED)
    return Limit(facts, arrays)
