"""The identity of a sample: hashes of its decoded frames, from its onset to its offset.

Two samples that share a frame show the same moment of one recording, whatever their files,
formats, frame numbers and hints. Such samples must never lie on two sides of a fold.

That covers overlapping stretches of one recording, excerpts, two faces of one picture, and copies
in another lossless format or with other frame numbers, `fps` or `box`. Blank frames do not count.
Nor does a title: frames that three or more subjects share, and that are less than half of each of
their samples.

Identities travel with extracted features and saved models. Rows of other ready-made features or
flows are copies if they are equal and hold at least eight distinct values.
"""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import xxhash
from jaxtyping import Bool, Int, UInt64
lazy from scipy import sparse
lazy from scipy.sparse import csgraph

from jfer.config import FaceSettings
from jfer.datasets.dataset import Dataset
from jfer.errors import UnusableSampleError
from jfer.faces.reading import Faces, read_faces
from jfer.media.opening import Clip, EndedEarlyError, Frame, open_clip
from jfer.media.spans import Span, annotated_ends

type Identity = UInt64[np.ndarray, " frames"]

_BLANK_RANGE = 4  # grey levels, within which a frame shows nothing that could identify it
_FEWEST_DISTINCT_VALUES = 8  # of ready-made features, for two equal rows not to be chance
_SUBJECTS_SHARING_A_TITLE = 3
_MOST_EXPORTED = 4096  # hashes of one sample


def _is_blank(frame: Frame) -> bool:
    for pixels in (frame[len(frame) // 2], frame):  # as a rule, the middle row settles it
        darkest, brightest, *_ = cv2.minMaxLoc(pixels)
        if brightest - darkest > _BLANK_RANGE:
            return False
    return True


class HashedClip(Clip):
    """A clip that hashes a stretch of its frames as they pass, so that none is decoded twice."""

    def __init__(self, clip: Clip, onset: int, offset: int) -> None:
        self._clip, self._next, self._offset = clip, onset, offset
        self._hashes: set[int] = set()
        self._last: tuple[int, Frame] | None = None  # so that no frame is made grey twice
        self._mirror()

    def _mirror(self) -> None:
        clip = self._clip
        self.numbers, self.seconds, self.notes = clip.numbers, clip.seconds, clip.notes

    def _hash_up_to(self, position: int) -> None:
        while self._next <= min(position, self._offset, len(self._clip) - 1):
            self._next += 1
            try:
                frame = np.ascontiguousarray(self._clip.frame(self._next - 1))
            except EndedEarlyError:
                raise
            except UnusableSampleError:  # it matters only if the method asks for this frame
                continue
            self._last = self._next - 1, frame
            if not _is_blank(frame):
                self._hashes.add(xxhash.xxh3_64_intdigest(frame.data, seed=len(frame)))

    def _read(self, position: int, colour: bool) -> Frame:
        try:
            self._hash_up_to(position)
            if not colour and self._last and self._last[0] == position:
                return self._last[1]
            return self._clip.colour_frame(position) if colour else self._clip.frame(position)
        finally:
            self._mirror()  # a video may turn out shorter than it announced

    def frame(self, position: int) -> Frame:
        return self._read(position, colour=False)

    def colour_frame(self, position: int) -> Frame:
        return self._read(position, colour=True)

    def identity(self) -> Identity:
        """The hashes of the whole stretch. Frames that nobody has asked for are read now."""
        with contextlib.suppress(EndedEarlyError):
            self._hash_up_to(self._offset)
        return np.array(sorted(self._hashes), np.uint64)


def read_identified(
    dataset: Dataset,
    row: int,
    pick: Callable[[Span], Sequence[int]],
    face: FaceSettings,
    colour: bool = False,
    source: Path | np.ndarray | Clip | None = None,
) -> tuple[Faces, Identity]:
    """A sample's faces, as `read_faces` gives them, and its identity, in one pass.

    A `source` that `SharedVideos` gave stands for the row's own.
    """
    keys, hints = dataset.key_frames(row), dataset.hints(row)
    with open_clip(dataset.source(row) if source is None else source) as clip:
        hashed = HashedClip(clip, *annotated_ends(clip, keys, hints.fps))
        return read_faces(hashed, keys, pick, face, hints, colour), hashed.identity()


def as_column(identities: Sequence[Identity]) -> np.ndarray:
    """Identities of any lengths as one array, as `Dataset.identities` holds them."""
    return np.fromiter(identities, object, len(identities))


def _of_values(values: np.ndarray) -> Identity:
    flat = np.ascontiguousarray(values, np.float32).ravel()
    some = flat[:: max(1, len(flat) // 1024)]
    is_distinctive = len(np.unique(some)) >= _FEWEST_DISTINCT_VALUES
    return np.array([xxhash.xxh3_64_intdigest(flat.data)] if is_distinctive else [], np.uint64)


def of_ready_made(dataset: Dataset) -> np.ndarray:
    """The identities that flows or features came with, or else a hash of a row's values."""
    given = np.zeros((len(dataset), 0)) if dataset.identities is None else dataset.identities
    pairs = zip(given, dataset.inputs, strict=True)
    return as_column([known if len(known) else _of_values(values) for known, values in pairs])


def as_table(identities: np.ndarray | None) -> UInt64[np.ndarray, "N K"]:
    """A row of hashes for each sample, padded with zeros, as `jfer extract` saves them.

    A very long sample keeps its smallest hashes, which an overlapping one then keeps too.
    """
    assert identities is not None
    width = min(max(1, *map(len, identities)), _MOST_EXPORTED)
    table = np.zeros((len(identities), width), np.uint64)
    for row, identity in zip(table, identities, strict=True):
        row[: len(identity)] = np.sort(identity)[:width]
    return table


class FrameIndex(NamedTuple):
    """Which samples show which frames: a sample's row and a frame's hash for each such pair."""

    rows: Int[np.ndarray, " pairs"]
    hashes: UInt64[np.ndarray, " pairs"]
    is_shared: Bool[np.ndarray, " pairs"]  # whether another sample shows the frame too
    samples: int

    @classmethod
    def of(cls, identities: np.ndarray | None, groups: np.ndarray) -> FrameIndex:
        """Index samples of those subjects, less frames such as a title that opens every video.

        A title is a frame that several subjects share and that is a small part of each of their
        samples. Where such frames make up half of a sample, they are its content.
        """
        known = as_column([]) if identities is None else identities
        lengths = np.array([len(identity) for identity in known], int)
        rows = np.repeat(np.arange(len(lengths)), lengths)
        hashes = np.concatenate([np.zeros(0, np.uint64), *known])
        _, frames, uses = np.unique(hashes, return_inverse=True, return_counts=True)
        is_shared = uses[frames] > 1

        subjects = np.unique(groups[rows[is_shared]], return_inverse=True)[1]
        frame_of_pair = np.unique([frames[is_shared], subjects], axis=1)[0]
        is_common = np.bincount(frame_of_pair, minlength=len(uses)) >= _SUBJECTS_SHARING_A_TITLE
        is_mostly_common = 2 * np.bincount(rows, is_common[frames], len(lengths)) >= lengths
        is_common[frames[is_mostly_common[rows]]] = False
        kept = ~is_common[frames]
        return cls(rows[kept], hashes[kept], is_shared[kept], len(groups))

    def showing(self, hashes: UInt64[np.ndarray, " n"]) -> Bool[np.ndarray, " N"]:
        """The samples that show one of these frames."""
        return np.bincount(self.rows[np.isin(self.hashes, hashes)], minlength=self.samples) > 0

    def only_shared(self) -> FrameIndex:
        """The same for finding copies, and as a rule far smaller."""
        kept = self.is_shared
        return FrameIndex(self.rows[kept], self.hashes[kept], kept[kept], self.samples)

    def with_copies(self, chosen: Bool[np.ndarray, " N"]) -> Bool[np.ndarray, " N"]:
        """The chosen samples, and all that share a frame with one of them."""
        is_chosen_frame = chosen[self.rows]
        sharing = self.showing(self.hashes[is_chosen_frame])
        return chosen | sharing

    def clusters(self) -> list[Int[np.ndarray, " _n"]]:
        """The rows of each set of samples that are linked by shared frames."""
        shared = self.only_shared()
        if not len(shared.rows):  # as is usual, and then SciPy need not be imported
            return []
        _, first, frames = np.unique(shared.hashes, return_index=True, return_inverse=True)
        links = np.ones(len(frames)), (shared.rows, shared.rows[first][frames])
        graph = sparse.coo_array(links, shape=(self.samples, self.samples))
        cluster_of = csgraph.connected_components(graph, directed=False)[1]
        rows = np.unique(shared.rows)
        rows = rows[np.argsort(cluster_of[rows], kind="stable")]
        parts = np.split(rows, np.flatnonzero(np.diff(cluster_of[rows])) + 1)
        return [part for part in parts if len(part) > 1]
