"""Many recordings, side by side on all cores. Each one that is finished is kept in the cache."""

import dataclasses
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np

from jfer.config import FaceSettings
from jfer.errors import UnusableSampleError
from jfer.extraction import cache
from jfer.extraction.recordings.frames import FrameExtractor, Frames
from jfer.extraction.recordings.measuring import Recording, measure_recording
from jfer.faces import detectors
from jfer.faces.tracks import Track, Tracks
from jfer.media.content import content_digest
from jfer.media.opening import open_clip
from jfer.parallel.threads import one_library_thread_each
from jfer.runtime import cache_folder, fixed_jax_settings
from jfer.runtime.user_code import code_digest
from jfer.storage import digest
from jfer.types import Progress, Tree, no_progress
lazy from jfer.store.weight_files import weights_digest

_REVISION = 3  # raise it whenever the same recording comes to give other tracks or features


class Source(NamedTuple):
    """A video or a folder of frames, a frame rate in place of its own, and whether it is a crop."""

    path: Path
    fps: float | None = None
    cropped: bool = False


def _as_arrays(recording: Recording) -> dict[str, np.ndarray]:
    tracks = recording.tracks
    arrays = {
        "seconds": tracks.seconds,
        "numbers": recording.numbers,
        "cropped": np.array(tracks.cropped),
        "notes": np.array(tracks.notes, str),
        "people": np.array(len(tracks.people)),
    }
    for face, track in enumerate(tracks.people):
        arrays[f"positions{face}"], arrays[f"eyes{face}"] = track.positions, track.eyes
        arrays[f"frames{face}"] = recording.faces[face].as_table()
        arrays[f"identity{face}"] = recording.identities[face]
    return arrays


def _from_arrays(arrays: dict[str, np.ndarray]) -> Recording:
    faces = range(arrays["people"])
    people = tuple(Track(arrays[f"positions{face}"], arrays[f"eyes{face}"]) for face in faces)
    notes = tuple(arrays["notes"].tolist())
    return Recording(
        Tracks(arrays["seconds"], people, bool(arrays["cropped"]), notes),
        arrays["numbers"],
        tuple(Frames.of(arrays[f"frames{face}"]) for face in faces),
        tuple(arrays[f"identity{face}"] for face in faces),
    )


def _require_faces(recording: Recording, face: FaceSettings) -> None:
    if len(recording.numbers) == 1:
        raise UnusableSampleError("it has a single frame")
    if not recording.faces:
        raise detectors.no_face_error(face)


class _FrameCount:
    """The progress of a batch. A recording that is not open yet is judged by its file's size."""

    def __init__(self, sources: Sequence[Source], progress: Progress) -> None:
        self._sizes = np.array(
            [one.path.stat().st_size if one.path.exists() else 0 for one in sources]
        )
        self._done, self._totals = np.zeros(len(sources)), np.full(len(sources), np.nan)
        self._progress, self._lock = progress, threading.Lock()

    def update(self, index: int, done: int, total: int) -> None:
        with self._lock:
            self._done[index], self._totals[index] = done, total
            is_known = ~np.isnan(self._totals)
            frames = self._totals[is_known].sum()
            share = (self._sizes[is_known].sum() + 1) / (self._sizes.sum() + 1)
            if frames:
                self._progress("Frames", int(self._done.sum()), round(frames / share))


@dataclasses.dataclass(frozen=True, eq=False)
class Measurer:
    """An extractor with its weights, and face settings that have been through `prepare`."""

    extractor: FrameExtractor
    face: FaceSettings
    constants: tuple[Tree, ...] = ()

    def _entries(self) -> cache.CacheFolder:
        extractor, weights = self.extractor, self.constants and weights_digest(self.constants)
        named = type(extractor).__qualname__, extractor.model_dump(), code_digest(extractor)
        settings = ["recordings", _REVISION, *named, weights, detectors.identity(self.face)]
        return cache.FeatureCache.for_settings(cache_folder(), settings).entries

    def _measure(
        self, source: Source, entries: cache.CacheFolder, progress: Progress, among: int
    ) -> Recording:
        try:
            name = digest([content_digest(source.path), *source[1:]])
        except OSError as error:
            raise UnusableSampleError(f"it cannot be opened: {error.strerror}") from error
        if stored := entries.load(name):
            return _from_arrays(stored)
        (path, fps, cropped), face = source, self.face
        if cropped and not face.realign:
            face = face.model_copy(update={"detector": "none"})
        with open_clip(path) as clip:
            clip.use_cores(among)
            recording = measure_recording(clip, self.extractor, face, fps, self.constants, progress)
        entries.save(name, _as_arrays(recording))
        return recording

    def each(
        self, sources: Sequence[Source], progress: Progress = no_progress
    ) -> Generator[Recording | UnusableSampleError]:
        """Each recording in turn, or why it cannot be used. Close it to stop the work under way."""
        entries, limit = self._entries(), cache.limit_bytes()
        count, stopped = _FrameCount(sources, progress), threading.Event()

        @fixed_jax_settings()
        def measure(index: int) -> Recording | UnusableSampleError:
            def report(stage: str, done: int, total: int) -> None:
                if stopped.is_set():
                    raise CancelledError
                count.update(index, done, total)

            try:
                recording = self._measure(sources[index], entries, report, len(sources))
                _require_faces(recording, self.face)
            except UnusableSampleError as error:
                count.update(index, 0, 0)
                return error.with_traceback(None)  # whose frames would keep pixels alive
            count.update(index, len(recording.numbers), len(recording.numbers))
            return recording

        cores = joblib.cpu_count()
        with one_library_thread_each(), ThreadPoolExecutor(cores) as pool:
            try:
                yield from pool.map(measure, range(len(sources)), buffersize=2 * cores)
            finally:
                stopped.set()
        cache.trim(cache_folder(), limit, keep=entries.path)
