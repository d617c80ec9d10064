"""Running a method's first step over a dataset: cache, decode on all cores, map on all devices."""

from typing import NamedTuple

import numpy as np

from jfer.data import detectors
from jfer.data.cache import Extracted, FeatureCache
from jfer.data.dataset import Dataset
from jfer.data.digests import sample_digests
from jfer.data.faces import Faces, read_faces
from jfer.data.parallel import in_chunks
from jfer.errors import JferError, UnusableSampleError
from jfer.methods.contract import Method
from jfer.runtime import cache_folder
from jfer.training.mapping import map_samples
from jfer.types import Progress, no_progress

__all__ = ["Extraction", "extract_features", "sample_digests"]


class Extraction(NamedTuple):
    dataset: Dataset  # with the unusable samples excluded
    features: np.ndarray


def extract_features(
    method: Method, dataset: Dataset, digests: dict[str, str], progress: Progress = no_progress
) -> Extraction:
    """Every usable sample's features, given the dataset's `sample_digests`."""
    extractor = method.extractor()
    if dataset.stage in ("flow", "features"):
        return Extraction(dataset, extractor.from_arrays(dataset.stage, dataset.inputs))
    face = detectors.prepare(method.face)
    settings = [type(extractor).__qualname__, extractor.model_dump(), detectors.identity(face)]
    cache = FeatureCache.for_settings(cache_folder(), settings)

    def load_or_decode(row: int) -> Extracted | Faces | UnusableSampleError:
        if cached := cache.load(digests[dataset.ids[row]]):
            return cached
        try:
            source, keys = dataset.source(row), dataset.key_frames(row)
            faces = read_faces(source, keys, extractor.pick, face, dataset.hints(row))
            return faces._replace(pixels=extractor.gather(faces.pixels))
        except UnusableSampleError as error:
            return error.with_traceback(None)  # whose frames would keep pixels alive

    extracted: dict[int, Extracted] = {}
    reasons: dict[int, str] = {}
    progress("Extracting features", 0, len(dataset))
    for chunk in in_chunks(load_or_decode, len(dataset)):
        reasons |= {row: str(got) for row, got in chunk.items() if isinstance(got, Exception)}
        extracted |= {row: got for row, got in chunk.items() if isinstance(got, Extracted)}
        if decoded := {row: got for row, got in chunk.items() if isinstance(got, Faces)}:
            computed = map_samples(extractor, np.stack([got.pixels for got in decoded.values()]))
            for (row, faces), features in zip(decoded.items(), computed, strict=True):
                extracted[row] = Extracted(features, faces.notes)
                cache.save(digests[dataset.ids[row]], extracted[row])
        progress("Extracting features", max(chunk) + 1, len(dataset))

    if not extracted:
        raise JferError(
            f"None of the {len(dataset)} samples can be used. The first, {dataset.ids[0]}: "
            f"{reasons[0]}."
        )
    rows = sorted(extracted)
    notes = [f"{dataset.ids[row]}: {note}." for row in rows for note in extracted[row].notes]
    features = np.stack([extracted[row].features for row in rows])
    return Extraction(dataset.without(reasons).noting(*notes), features)
