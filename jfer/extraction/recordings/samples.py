"""A dataset whose samples are whole recordings, each as the frames of the face that is meant."""

import contextlib
from collections.abc import Iterator

import numpy as np

from jfer.datasets.columns import FACE
from jfer.datasets.dataset import Dataset
from jfer.datasets.recordings import RATE, is_ready_made
from jfer.errors import UnusableSampleError
from jfer.extraction.cache import Extracted
from jfer.extraction.recordings.batches import Measurer, Source
from jfer.extraction.recordings.frames import Frames
from jfer.extraction.recordings.measuring import Recording
from jfer.media.clips import check_length

_WELL_SEEN = 0.9  # share of the frames
_MOST_VALUES = 2**28


def _ready_made(source: Source, rate: float) -> Extracted:
    try:
        stored = np.load(source.path, mmap_mode="r", allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise UnusableSampleError("it cannot be read as a NumPy array") from error
    is_table = isinstance(stored, np.ndarray) and stored.ndim in (1, 2) and len(stored) > 1
    if not is_table or stored.dtype.kind not in "fiub" or not 0 < stored.size <= _MOST_VALUES:
        raise UnusableSampleError("it must have a row of numbers for each frame, and under 1 GiB")
    check_length(len(stored))
    features, numbers = (
        np.array(stored, np.float32).reshape(len(stored), -1),
        np.arange(len(stored)),
    )
    if not np.isfinite(features).all():
        raise UnusableSampleError("it holds NaN or infinite values")
    frames = Frames(numbers, numbers / rate, 0 * numbers, np.zeros((len(numbers), 4)), features)
    return Extracted(frames.as_table(), ())


def _face_meant(dataset: Dataset, row: int, recording: Recording) -> int:
    """By the row's box, or its number, or else the person who is seen most."""
    people, box = recording.tracks.people, dataset.hints(row).box
    if box and len(people) > 1:
        position = int(np.searchsorted(recording.numbers, dataset.key_frames(row).apex or 0))
        present = [one for one in people if len(one.seen(position, position + 1))] or people
        nearest = min(present, key=lambda one: sum(abs(np.array(one.box_at(position)) - box)))
        return next(face for face, one in enumerate(people) if one is nearest)
    number = str(dataset.columns[FACE][row])
    if number and not box:
        if not (number.isdecimal() and int(number) < len(people)):
            raise UnusableSampleError(f"it has no face '{number}', among {len(people)} from 0")
        return int(number)
    return int(np.argmax([len(one.positions) for one in people]))


def _of_recording(dataset: Dataset, row: int, recording: Recording) -> Extracted:
    tracks, face = recording.tracks, _face_meant(dataset, row, recording)
    notes, share = [*tracks.notes], len(tracks.people[face].positions) / len(tracks.seconds)
    if len(tracks.people) > 1 and not dataset.columns[FACE][row]:
        notes.append(f"it has {len(tracks.people)} tracks of faces, and face {face} is searched")
    if share < _WELL_SEEN:
        notes.append(f"the face is seen in {share:.0%} of its frames, and only those are searched")
    table = recording.faces[face].as_table()
    return Extracted(table, tuple(notes), recording.identities[face], tracks.cropped)


def each_recording(
    measurer: Measurer, dataset: Dataset
) -> Iterator[Extracted | UnusableSampleError]:
    """Each sample's `Frames` as one array, or why it has none."""
    hints = map(dataset.hints, range(len(dataset)))
    sources = [
        Source(path, one.fps, one.cropped) for path, one in zip(dataset.inputs, hints, strict=True)
    ]
    width = None
    with contextlib.closing(
        measurer.each([one for one in sources if not is_ready_made(one.path)])
    ) as measured:
        for row, source in enumerate(sources):
            try:
                if is_ready_made(source.path):
                    found = _ready_made(source, float(dataset.columns[RATE][row]))
                else:
                    recording = next(measured)
                    if isinstance(recording, UnusableSampleError):
                        raise recording
                    found = _of_recording(dataset, row, recording)
                width = width or found.features.shape[1]
                if found.features.shape[1] != width:
                    raise UnusableSampleError(
                        "its frames have another number of features than the first's"
                    )
                yield found
            except UnusableSampleError as error:
                yield error.with_traceback(None)
        next(measured, None)  # which trims the cache
