"""One pass over a recording: follow each face, and extract features from its frames."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import xxhash
from jaxtyping import Float, UInt64

from jfer.config import FaceSettings
from jfer.errors import JferError
from jfer.extraction.recordings.frames import FrameExtractor, Frames
from jfer.faces import alignment
from jfer.faces.following import SIDE
from jfer.faces.tracks import Sighting, Tracker, Tracks
from jfer.faces.tracks.pyramid import best_level
from jfer.media.opening import Clip, Frame, open_clip
from jfer.types import Progress, Tree, no_progress

_FRAMES_AT_ONCE = 64
_LEVEL_SLACK = 0.8  # the face's sharpness must not flicker between two sizes of the frame
_IDLE_SECONDS = 2.0  # after which the faces of a stretch are no longer held for a full piece


class Recording(NamedTuple):
    """What one pass over a recording finds.

    Attributes:
        tracks: where each person is.
        numbers: each frame's number, as annotations count it.
        faces: for each person, their features.
        identities: for each person, hashes of some of their aligned faces.
    """

    tracks: Tracks
    numbers: np.ndarray
    faces: tuple[Frames, ...]
    identities: tuple[UInt64[np.ndarray, " _n"], ...]


@functools.partial(jax.jit, static_argnums=0)
def _extract(extractor: FrameExtractor, faces: jax.Array, *constants: Tree) -> jax.Array:
    return extractor(faces, *constants)


def _head_steps(transforms: Float[np.ndarray, "T 2 3"]) -> Float[np.ndarray, "T-1 4"]:
    """As `Frames.head`."""
    turns = transforms[:, 0, 0] + 1j * transforms[:, 1, 0]
    eyes = alignment.EYES * SIDE - 0.5
    between_eyes = (transforms[:, :, :2] @ eyes.mean(0) + transforms[:, :, 2]) @ np.array([1, 1j])
    shifts = np.diff(between_eyes) / turns[1:] / (eyes[1, 0] - eyes[0, 0])
    changes = np.diff(turns) / turns[1:]
    return np.stack([shifts.real, shifts.imag, changes.imag, changes.real], axis=1)


class _StretchFeatures:
    """Holds a stretch's aligned faces until there are enough to extract from."""

    def __init__(self, extract: Callable[[np.ndarray], Any], size: int) -> None:
        self._extract, self._size, self._level = extract, size, -1
        self._to_size = alignment.transform_from_box(0, 0, SIDE, SIDE, size)
        self._held: list[tuple[int, Frame, alignment.Transform]] = []  # after the one before them
        self._pieces: list[tuple[np.ndarray, np.ndarray]] = []  # positions and head steps
        self._features: list[Any] = []
        self._run_starts: list[int] = []
        self.hashes: list[int] = []

    def _face(self, sighting: Sighting) -> Frame:
        transform = alignment.compose(sighting.transform, self._to_size)
        if abs(best_level(transform) - self._level) > _LEVEL_SLACK:
            self._level = round(best_level(transform))
        return sighting.frame.cut(transform, self._size, self._level)

    def add(self, sighting: Sighting) -> None:
        if sighting.has_jumped:
            self.end()
        if not self._held:
            self._run_starts.append(sighting.position)
        row = sighting.position, self._face(sighting), sighting.transform
        self._held += [row] if self._held else [row, row]
        if len(self._held) > _FRAMES_AT_ONCE:
            self._flush()

    def _flush(self) -> None:
        if len(self._held) < 2:
            return
        positions, faces, transforms = zip(*self._held, strict=True)
        if self._features:  # the device has worked on it meanwhile
            self._features[-1] = np.array(self._features[-1])
        padding = (faces[-1],) * (_FRAMES_AT_ONCE + 1 - len(faces))
        self._features.append(self._extract(np.stack(faces + padding)))
        self._pieces.append((np.array(positions[1:]), _head_steps(np.stack(transforms))))
        self.hashes.append(xxhash.xxh3_64_intdigest(faces[-1].data))
        self._held = self._held[-1:]

    def end(self) -> None:
        """Extract from the faces that are held. The next one is not compared with them."""
        self._flush()
        self._held = []

    def frames(self, span: range, numbers: np.ndarray, seconds: np.ndarray) -> Frames:
        """The rows that lie in `span`. An unbroken run is named by its first position."""
        self.end()
        positions, head = map(np.concatenate, zip(*self._pieces, strict=True))
        pieces = zip(self._features, self._pieces, strict=True)
        features = np.concatenate([np.asarray(rows)[: len(at)] for rows, (at, _) in pieces])
        kept = positions < span.stop
        runs = np.array(self._run_starts)[np.searchsorted(self._run_starts, positions, "right") - 1]
        columns = numbers[positions], seconds[positions], runs, head, features
        return Frames(*(column[kept] for column in columns))


def _collect(
    sightings: Iterable[Sighting],
    seconds: np.ndarray,
    size: int,
    extract: Callable[[np.ndarray], Any],
) -> dict[int, _StretchFeatures]:
    stretches: dict[int, _StretchFeatures] = {}
    last_seen: dict[int, float] = {}
    for sighting in sightings:
        now = seconds[sighting.position]
        if sighting.stretch not in stretches:
            stretches[sighting.stretch] = _StretchFeatures(extract, size)
            for idle in [one for one, then in last_seen.items() if then < now - _IDLE_SECONDS]:
                stretches[idle].end()
                del last_seen[idle]
        stretches[sighting.stretch].add(sighting)
        last_seen[sighting.stretch] = now
    return stretches


def measure_recording(
    source: Path | np.ndarray | Clip,
    extractor: FrameExtractor,
    face: FaceSettings,
    fps: float | None = None,
    constants: tuple[Tree, ...] = (),
    progress: Progress = no_progress,
) -> Recording:
    """Decode a recording once, and keep only its tracks and features.

    `face` must have been through `detectors.prepare`.
    """

    def extract(faces: np.ndarray) -> jax.Array:
        features = _extract(extractor, faces, *constants)
        if features.ndim != 2 or len(features) != _FRAMES_AT_ONCE:
            raise JferError(
                f"{type(extractor).__name__} gave the shape {features.shape} for {len(faces)} "
                f"faces. Return a row for each but the first: ({_FRAMES_AT_ONCE}, features)."
            )
        return features

    with open_clip(source) as clip:
        tracker = Tracker(clip, face, fps)
        stretches = _collect(tracker.sightings(progress), tracker.seconds, face.size, extract)
        tracks, numbers = tracker.tracks(), np.asarray(clip.numbers)

    faces, identities = [], []
    for track in tracks.people:
        own = {number: stretches.pop(number) for number in track.stretches}
        parts = (one.frames(tracker.span(at), numbers, tracks.seconds) for at, one in own.items())
        faces.append(Frames.of(np.concatenate([part.as_table() for part in parts])))
        identities.append(
            np.array([hashed for one in own.values() for hashed in one.hashes], np.uint64)
        )
    return Recording(tracks, numbers, tuple(faces), tuple(identities))
