"""Running a method's first step over a dataset: cache, decode on all cores, map on all devices."""

import copy
import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jaxtyping import UInt8

from jfer.config import FaceSettings
from jfer.datasets import spilling
from jfer.datasets.dataset import Dataset
from jfer.datasets.digests import fingerprint
from jfer.datasets.identity import Identity, as_column, of_ready_made
from jfer.datasets.shared_videos import SharedVideos
from jfer.errors import JferError, UnusableSampleError
from jfer.extraction import cache
from jfer.extraction.cache import Extracted, FeatureCache
from jfer.extraction.extractor import Extractor, PooledExtractor
from jfer.extraction.face_cache import FaceCache
from jfer.extraction.recordings.frames import FrameExtractor
from jfer.extraction.stacks import Sequences
from jfer.faces import detectors
from jfer.faces.reading import Faces, read_faces
from jfer.media.opening import Clip
from jfer.parallel.mapping import in_groups, map_samples, on_devices
from jfer.parallel.placement import choose_group_size
from jfer.parallel.threads import in_chunks
from jfer.runtime import cache_folder, fixed_jax_settings
from jfer.runtime.user_code import code_digest
from jfer.store import weight_files
from jfer.store.traces import stored
from jfer.types import Progress, Tree, no_progress
lazy from jfer.extraction.recordings.batches import Measurer
lazy from jfer.extraction.recordings.samples import each_recording

_FRAMES_AT_ONCE = 16
_POOLED_AT_ONCE = 8
_CLIPS_PER_CORE = 4  # in one chunk, where all of a clip's frames are kept
_FRAMES_PER_DEVICE = 6 * _FRAMES_AT_ONCE  # in one call, so that little of it is padding


class Extracting(Protocol):
    """What extraction needs of a method."""

    @property
    def method(self) -> str: ...

    @property
    def face(self) -> FaceSettings: ...

    def extractor(self) -> Extractor: ...


class Alteration(Protocol):
    """Settings that change a sample's aligned faces, given also the sample's digest as a seed."""

    def model_dump(self) -> dict[str, Any]: ...

    def __call__(self, faces: UInt8[np.ndarray, "T H W ..."], sample: str, /) -> np.ndarray: ...


class _Decoded(NamedTuple):
    """An `Extracted` that still has faces in place of features."""

    pixels: np.ndarray
    notes: tuple[str, ...]
    identity: Identity
    cropped: bool


class Extraction(NamedTuple):
    """A dataset's usable samples, and their features."""

    dataset: Dataset  # with its `identities`, and with the unusable samples excluded
    features: Any  # an array, or `Sequences` if the extractor works per frame
    cropped: int = 0  # how many of the samples were taken as faces that are cropped already


type _Source = Path | np.ndarray | Clip
type _Loaded = Extracted | _Decoded | UnusableSampleError


def _frame_count(sample: _Loaded) -> int:
    if isinstance(sample, UnusableSampleError):
        return 1
    return len(sample.pixels if isinstance(sample, _Decoded) else sample.features)


def _with_enough_frames(chunks: Iterator[dict[int, _Loaded]]) -> Iterator[dict[int, _Loaded]]:
    """Join chunks of short clips until they have enough frames to keep the devices busy."""
    joined, frames = dict[int, _Loaded](), 0
    for chunk in chunks:
        joined |= chunk
        frames += sum(map(_frame_count, chunk.values()))
        if frames >= _FRAMES_PER_DEVICE * jax.local_device_count():
            yield joined
            joined, frames = {}, 0
    yield joined


@dataclasses.dataclass(frozen=True, eq=False)
class Pipeline:
    """An extractor with all that it needs from outside: a working detector, and its weights."""

    extractor: Extractor
    face: FaceSettings
    constants: tuple[Tree, ...]

    @classmethod
    def of(cls, method: Extracting, dataset: Dataset) -> Pipeline:
        """The method's pipeline. No weights are read for data that is past the pixels."""
        return cls.holding(method, method.extractor().constants() if dataset.has_pixels else ())

    @classmethod
    def holding(cls, method: Extracting, constants: tuple[Tree, ...]) -> Pipeline:
        """The method's pipeline with weights that are at hand, such as a saved model's."""
        return cls(method.extractor(), detectors.prepare(method.face), constants)

    @functools.cached_property
    def weights_digest(self) -> str:
        """A hash of the `constants`, or empty text if there are none."""
        return weight_files.weights_digest(self.constants)

    @functools.cached_property
    def _on_devices(self) -> tuple[Tree, ...]:
        return on_devices(self.constants)

    def cache_settings(self, alter: Alteration | None = None) -> list[Any]:
        """All that decides the features of a sample."""
        extractor, face = self.extractor, detectors.identity(self.face)
        altered = alter.model_dump() if alter else None
        extras = [one for one in (self.weights_digest, code_digest(extractor), altered) if one]
        return [type(extractor).__qualname__, extractor.model_dump(), face, *extras]

    def read(self, dataset: Dataset, row: int, source: _Source | None = None) -> Faces:
        """The aligned faces that the extractor picks of one sample, or of its `source` at hand."""
        source = dataset.source(row) if source is None else source
        keys, hints = dataset.key_frames(row), dataset.hints(row)
        return read_faces(
            source, keys, self.extractor.pick, self.face, hints, self.extractor.colour
        )

    def compute(
        self, gathered: Sequence[np.ndarray], *, cached: bool = False
    ) -> Sequence[np.ndarray]:
        """The features of some samples' gathered faces."""
        extractor, group = self.extractor, self.extractor.group_size
        if cached:  # in groups of one size, so that no rounding depends on what was cached before
            group = choose_group_size(group, sys.maxsize)
        mapped = functools.partial(map_samples, shared=self._on_devices, group_size=group)

        def by_frame(describe: Callable[..., jax.Array], at_once: int) -> Sequences:
            rows = mapped(stored(describe), in_groups(np.concatenate(gathered), at_once))
            return Sequences.of(np.concatenate(rows), np.array([len(one) for one in gathered]))

        if isinstance(extractor, PooledExtractor):
            return [extractor.pool(one) for one in by_frame(extractor.describe, _POOLED_AT_ONCE)]
        if extractor.per_frame:
            return list(by_frame(extractor, _FRAMES_AT_ONCE))
        return mapped(stored(extractor), np.stack(gathered))

    def stack(self, features: Sequence[np.ndarray]) -> Any:
        """Some samples' features, as a method's `score` takes them."""
        if not self.extractor.per_frame:
            return np.stack(features)
        return Sequences.of(np.concatenate(features), np.array([len(one) for one in features]))

    def each(
        self,
        dataset: Dataset,
        digests: Mapping[str, str] | None = None,
        alter: Alteration | None = None,
    ) -> Iterator[Extracted | UnusableSampleError]:
        """Each sample's features in turn, or why it has none.

        With `digests` they and their faces are cached, and they have their identities.
        """
        if isinstance(self.extractor, FrameExtractor):
            if alter:
                raise JferError("Whole recordings cannot be altered. Take a method for clips.")
            return each_recording(Measurer(self.extractor, self.face, self.constants), dataset)
        videos = SharedVideos(dataset, range(len(dataset)), self.extractor.colour)
        return videos.reordered(self._in_reading_order(dataset, videos, digests, alter))

    def _in_reading_order(
        self,
        dataset: Dataset,
        videos: SharedVideos,
        digests: Mapping[str, str] | None,
        alter: Alteration | None,
    ) -> Iterator[Extracted | UnusableSampleError]:
        store, names = None, []
        if digests:
            store = FeatureCache.for_settings(cache_folder(), self.cache_settings(alter))
            names = [digests[name] for name in dataset.ids[videos.order]]
        limit, has_grown = cache.limit_bytes(), False
        extractor, aligned = self.extractor, FaceCache.of(cache_folder(), self.face)

        @fixed_jax_settings()
        def decode(index: int) -> _Decoded:
            row = videos.order[index]
            source = videos.take(row)
            if store:
                faces, hashes = aligned.read(dataset, row, source, names[index], extractor)
            else:
                faces, hashes = self.read(dataset, row, source), np.zeros(0, np.uint64)
            pixels = alter(faces.pixels, names[index]) if alter else faces.pixels
            return _Decoded(extractor.gather(pixels), faces.notes, hashes, faces.cropped)

        def load_or_decode(index: int) -> _Loaded:
            cached = store.load(names[index]) if store else None
            if cached:
                videos.release(videos.order[index])
                return cached
            try:
                return decode(index)
            except UnusableSampleError as error:
                return error.with_traceback(None)  # whose frames would keep pixels alive

        if extractor.per_frame:
            chunks = _with_enough_frames(in_chunks(load_or_decode, len(dataset), _CLIPS_PER_CORE))
        else:
            chunks = in_chunks(load_or_decode, len(dataset))
        for chunk in chunks:
            computed = self._extract_decoded(chunk, bool(store))
            if store and computed:
                has_grown = True
                for index, extracted in computed.items():
                    store.save(names[index], extracted)
            for index, loaded in chunk.items():
                yield computed[index] if isinstance(loaded, _Decoded) else loaded
        if store and has_grown:
            cache.trim(cache_folder(), limit, keep=store.entries.path)

    def _extract_decoded(self, chunk: Mapping[int, _Loaded], cached: bool) -> dict[int, Extracted]:
        """The features of those of a chunk's rows that are still faces."""
        decoded = {row: one for row, one in chunk.items() if isinstance(one, _Decoded)}
        pixels = [one.pixels for one in decoded.values()]
        computed = self.compute(pixels, cached=cached) if decoded else []
        return {
            row: Extracted(features, one.notes, one.identity, one.cropped)
            for (row, one), features in zip(decoded.items(), computed, strict=True)
        }


def extract_features(
    method: Extracting,
    dataset: Dataset,
    digests: Mapping[str, str],
    progress: Progress = no_progress,
    *,
    alter: Alteration | None = None,
    pipeline: Pipeline | None = None,
) -> Extraction:
    """Every usable sample's features, given the dataset's `sample_digests`."""
    extractor = method.extractor()
    if not dataset.has_pixels:
        dataset = copy.replace(dataset, identities=of_ready_made(dataset))
        return Extraction(dataset, extractor.from_arrays(dataset.stage, dataset.inputs))
    results = (pipeline or Pipeline.of(method, dataset)).each(dataset, digests, alter)
    reasons, notes, lengths = {}, list[str](), []
    identities, cropped = list[Identity](), list[bool]()

    def usable() -> Iterator[np.ndarray]:
        progress("Extracting features", 0, len(dataset))
        for row, result in enumerate(results):
            progress("Extracting features", row + 1, len(dataset))
            if isinstance(result, UnusableSampleError):
                reasons[row] = str(result)
                continue
            notes.extend(f"{dataset.ids[row]}: {note}." for note in result.notes)
            lengths.append(len(result.features))
            cropped.append(result.cropped)
            # The file's own hash serves for a sample that is blank, and for models of jfer 0.2.1.
            identities.append(np.append(result.identity, fingerprint(digests[dataset.ids[row]])))
            yield result.features if extractor.per_frame else result.features[None]
        if not lengths:
            raise JferError(
                f"{method.method}: None of the {len(dataset)} samples can be used. The first, "
                f"{dataset.ids[0]}: {reasons[0]}."
            )

    joined = spilling.concatenate(usable())
    features = Sequences.of(joined, np.array(lengths)) if extractor.per_frame else joined
    dataset = copy.replace(dataset.without(reasons), identities=as_column(identities))
    return Extraction(dataset.noting(*notes), features, sum(cropped))
