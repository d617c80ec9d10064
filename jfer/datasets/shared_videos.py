"""Rows that are single frames of one video, which is then decoded once for all of them."""

import collections
import contextlib
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from jfer.datasets.dataset import Dataset
from jfer.errors import UnusableSampleError
from jfer.media.opening import ArrayClip, Clip, open_clip
from jfer.media.spans import annotated_ends


class _Video:
    """Decodes forward through the frames of some rows, for threads that ask in about that order."""

    def __init__(self, dataset: Dataset, rows: Sequence[int], colour: bool) -> None:
        self._dataset, self._colour = dataset, colour
        self._waiting = collections.OrderedDict.fromkeys(rows)
        self._passed: dict[int, Clip | UnusableSampleError] = {}  # for a thread that is behind
        self._clip: Clip | None = None
        self._lock, self._open_files = threading.Lock(), contextlib.ExitStack()

    def _excerpt(self, row: int) -> Clip:
        dataset = self._dataset
        if self._clip is None:
            self._clip = self._open_files.enter_context(open_clip(dataset.source(row)))
        with open_clip(self._clip) as clip:
            position, _ = annotated_ends(clip, dataset.key_frames(row), dataset.hints(row).fps)
            excerpt = ArrayClip([(clip.colour_frame if self._colour else clip.frame)(position)])
        excerpt.notes = clip.notes
        return excerpt

    def take(self, row: int) -> Clip:
        with self._lock:
            while row in self._waiting:
                due, _ = self._waiting.popitem(last=False)
                try:
                    self._passed[due] = self._excerpt(due)
                except UnusableSampleError as error:
                    self._passed[due] = error.with_traceback(None)
            found = self._passed.get(row, UnusableSampleError("its reading was given up"))
        self.release(row)
        if isinstance(found, UnusableSampleError):
            raise found
        return found

    def release(self, row: int) -> None:
        with self._lock:
            self._waiting.pop(row, None)
            self._passed.pop(row, None)
            if not self._waiting:
                self._open_files.close()


class SharedVideos:
    """The sources of some rows, among which single frames of a video share one decoder.

    Each row is to be taken or released once, in `order`. Several threads may do so at once.

    Args:
        dataset: the samples.
        rows: those that will be read.
        colour: whether frames are needed in colour.

    Attributes:
        order: the rows, with each video's frames together and in the order of their times.
    """

    def __init__(self, dataset: Dataset, rows: Sequence[int], colour: bool = False) -> None:
        self._dataset, self._rows, self._video_of = dataset, rows, dict[int, _Video]()
        is_frame = dataset.are_single_frames
        together: dict[object, list[int]] = collections.defaultdict(list)
        for row in rows:
            is_shared = is_frame[row] and isinstance(dataset.inputs[row], Path)
            together[dataset.inputs[row] if is_shared else row].append(row)
        for frames in (frames for frames in together.values() if len(frames) > 1):
            frames.sort(key=lambda row: [key or 0 for key in dataset.key_frames(row)])
            self._video_of |= dict.fromkeys(frames, _Video(dataset, frames, colour))
        self.order = [row for frames in together.values() for row in frames]

    def take(self, row: int) -> Path | np.ndarray | Clip:
        """The row's source, or its one frame as a clip. It may raise `UnusableSampleError`."""
        return self._video_of[row].take(row) if row in self._video_of else self._dataset.source(row)

    def release(self, row: int) -> None:
        """Say that a row's pixels are not needed after all."""
        if row in self._video_of:
            self._video_of[row].release(row)

    def reordered[Result](self, results: Iterable[Result]) -> Iterator[Result]:
        """Put the results for `order` in the order of `rows`. Afterwards, no file is open."""
        early: dict[int, Result] = {}
        due = collections.deque(self._rows)
        try:
            for row, result in zip(self.order, results, strict=True):
                early[row] = result
                while due and due[0] in early:
                    yield early.pop(due.popleft())
        finally:
            for row in due:
                self.release(row)
