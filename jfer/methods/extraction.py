"""Running a method's first step over a dataset: cache, decode on all cores, map on all devices."""

import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import joblib
import numpy as np

from jfer.data.cache import Extracted, FeatureCache
from jfer.data.dataset import Dataset
from jfer.data.faces import Faces, read_faces
from jfer.data.media import content_digest
from jfer.errors import JferError, UnusableSampleError
from jfer.methods.contract import Method
from jfer.runtime import cache_folder
from jfer.storage import digest
from jfer.training.mapping import map_samples
from jfer.types import Progress, no_progress

_SAMPLES_PER_CORE = 24  # in one chunk

Result = TypeVar("Result")


class Extraction(NamedTuple):
    dataset: Dataset  # with the unusable samples excluded
    features: np.ndarray


def _in_chunks(work: Callable[[int], Result], count: int) -> Iterator[dict[int, Result]]:
    """Results by row, a chunk at a time. Threads work on the next chunk meanwhile."""
    cores = joblib.cpu_count()
    size = _SAMPLES_PER_CORE * cores
    pool = ThreadPoolExecutor(cores)

    def submit(start: int) -> dict[int, Future[Result]]:
        return {row: pool.submit(work, row) for row in range(start, min(start + size, count))}

    try:
        for chunk, _ in itertools.pairwise(map(submit, range(0, count + size, size))):
            yield {row: future.result() for row, future in chunk.items()}
    finally:
        pool.shutdown(cancel_futures=True)


def sample_digests(dataset: Dataset) -> dict[str, str]:
    """For each id, a hash of the sample's content and key frames."""

    def one(row: int) -> str:
        try:
            return digest([content_digest(dataset.source(row)), dataset.key_frames(row)])
        except OSError as error:
            raise JferError(f"{error.filename} cannot be opened: {error.strerror}.") from error

    hashes = (value for chunk in _in_chunks(one, len(dataset)) for value in chunk.values())
    return dict(zip(dataset.ids.tolist(), hashes, strict=True))


def extract_features(
    method: Method, dataset: Dataset, digests: dict[str, str], progress: Progress = no_progress
) -> Extraction:
    """Every usable sample's features, given the dataset's `sample_digests`."""
    extractor, face = method.extractor(), method.face
    if dataset.stage in ("flow", "features"):
        return Extraction(dataset, extractor.from_arrays(dataset.stage, dataset.inputs))
    if face.detector == "auto":
        face = face.model_copy(update={"detector": "haar" if dataset.stage == "files" else "none"})
    settings = [type(extractor).__qualname__, extractor.model_dump(), face.model_dump()]
    cache = FeatureCache.for_settings(cache_folder(), settings)

    def load_or_decode(row: int) -> Extracted | Faces | UnusableSampleError:
        if cached := cache.load(digests[dataset.ids[row]]):
            return cached
        try:
            faces = read_faces(dataset.source(row), dataset.key_frames(row), extractor.pick, face)
            return faces._replace(pixels=extractor.gather(faces.pixels))
        except UnusableSampleError as error:
            return error.with_traceback(None)  # whose frames would keep pixels alive

    extracted: dict[int, Extracted] = {}
    reasons: dict[int, str] = {}
    progress("Extracting features", 0, len(dataset))
    for chunk in _in_chunks(load_or_decode, len(dataset)):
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
