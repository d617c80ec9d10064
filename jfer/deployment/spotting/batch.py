"""`spot`: the events of a batch of recordings."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pydantic

from jfer.config import FaceSettings, flatten
from jfer.deployment.spotting.destinations import (
    RESULTS,
    Destinations,
    recording_names,
    relative_path,
)
from jfer.deployment.spotting.events import Spotted, event_cells, spot_events
from jfer.deployment.spotting.traces import TRACES_HEADER, trace_rows
from jfer.errors import JferError, UnusableSampleError
from jfer.extraction.recordings.batches import Measurer, Source
from jfer.extraction.recordings.expressions import LEAST_SCORE, THRESHOLD
from jfer.extraction.recordings.frames import FACE_SIZE, FaceMotion
from jfer.faces import detectors
from jfer.media import files as listing
from jfer.media.files import printable
from jfer.reports.tables import csv_text, with_blanks
from jfer.runtime import configure, fixed_jax_settings
from jfer.store import outputs
from jfer.types import Progress, no_progress
lazy from jfer.datasets.readers.entries import ListedSample, assemble
lazy from jfer.deployment.model import Model

type PathLike = str | os.PathLike[str]

_COLUMNS = (
    *("id", "path", "face", "box", "onset", "apex", "offset"),
    *("start", "end", "kind", "score", "regions"),
)
_FACE_KEYS = ("face.detector", "face.yunet_file", "face.realign")


@dataclasses.dataclass(frozen=True, eq=False)
class Events:
    """The events of some recordings, as `spot` returns them. Its length is their number.

    Attributes:
        columns: those of `events.csv`, with a row per event.
        faces: by its path, how many people each recording shows.
        problems: by its path, why a recording could not be searched.
        notes: what is wrong with a recording, though it was searched.

    Example:
        >>> events = spot("absent.mp4")
        >>> len(events), events.problems
        (0, {'absent.mp4': 'it cannot be opened: No such file or directory'})
    """

    columns: Mapping[str, np.ndarray]
    faces: Mapping[str, int]
    problems: Mapping[str, str]
    notes: Sequence[str]

    def __len__(self) -> int:
        return len(self.columns["id"])


def _face_settings(overrides: Mapping[str, Any]) -> FaceSettings:
    keys = flatten(overrides)
    for key in keys:
        if key not in _FACE_KEYS:
            raise JferError(f"'{key}' cannot be set here. The keys are {', '.join(_FACE_KEYS)}.")
    try:
        face = FaceSettings(
            size=FACE_SIZE, **{key.removeprefix("face."): keys[key] for key in keys}
        )
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        raise JferError(f"face.{problem['loc'][0]}: {problem['msg']}.") from None
    return detectors.prepare(face)


def _recordings_in(path: Path) -> Iterator[Path]:
    """A file; or the videos in and below a folder; or, with none, the folder as frames."""
    videos = [
        folder / name
        for folder, _, _ in path.walk()
        for name in listing.list_folder(folder).files
        if listing.suffix(name) in listing.VIDEO_SUFFIXES
    ]
    yield from sorted(videos, key=lambda video: video.parent) or [path]


def _with_answers(spotted: Spotted, model: Model, fps: float | None, decline: bool) -> Spotted:
    """Each event with the model's ordinary prediction for its clip and box."""
    if not spotted.events:
        return spotted
    samples = []
    for event in spotted.events:
        cells = event_cells(spotted, event) | {"id": event.id, "fps": fps or "", "label": "?"}
        cells |= {"subject": event.face, "cropped": "" if cells["box"] else "yes"}
        samples.append(ListedSample(spotted.path, {key: str(cells[key]) for key in cells}))
    columns = model.predict(assemble("events", samples), decline=decline)
    ids = columns.pop("path").tolist()
    answers = {name: {key: columns[key][row] for key in columns} for row, name in enumerate(ids)}
    events = tuple(event._replace(answer=answers[event.id]) for event in spotted.events)
    return spotted._replace(events=events)


def _as_columns(rows: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
    names = dict.fromkeys([*_COLUMNS, *max(rows, key=len, default=())])
    return {name: np.array([row.get(name, "") for row in rows]) for name in names}


@fixed_jax_settings()
def spot(
    recordings: PathLike | Iterable[PathLike],
    *,
    out: PathLike | None = None,
    traces: PathLike | None = None,
    pages: PathLike | None = None,
    video: PathLike | None = None,
    elan: PathLike | None = None,
    model: Model | None = None,
    decline: bool = True,
    threshold: float = THRESHOLD,
    fps: float | None = None,
    overrides: Mapping[str, Any] | None = None,
    progress: Progress = no_progress,
) -> Events:
    """Find each face's micro- and macro-expressions in whole recordings, as `jfer spot` does.

    It needs no labels, training or download. Recordings that are finished stay in the cache, so the
    same call resumes, and another threshold decodes nothing.

    Args:
        recordings: videos, folders of videos, or folders of frames.
        out: a CSV file for the events. One that was edited is never replaced.
        traces: a CSV file for each region's movement in each frame.
        pages: a folder for an HTML page of each recording.
        video: a folder for a copy of each recording with its boxes and events drawn.
        elan: a folder for an ELAN file of each recording.
        model: one from `load_model`, to classify each event.
        decline: whether the model may leave an event unanswered that is unlike its training data.
        threshold: the least score of an event, in multiples of the noise.
        fps: the frame rate of folders of frames, or of videos that are stored as slow motion.
        overrides: `face.detector`, `face.yunet_file` or `face.realign`.
        progress: called with a stage's name, the work done and the work in all.

    Returns:
        The events, and the reason for each recording that could not be searched.

    Raises:
        JferError: an argument is wrong, or a result would replace a file of the user's.

    Example:
        >>> events = spot(["absent.mp4"], threshold=5)
        >>> list(events.columns)[:7]
        ['id', 'path', 'face', 'box', 'onset', 'apex', 'offset']
    """
    if not LEAST_SCORE <= threshold < np.inf:
        raise JferError(f"The threshold must be {LEAST_SCORE} or more, not {threshold}.")
    if fps is not None and not 1 <= fps <= 10_000:
        raise JferError(f"The frame rate must be from 1 to 10,000, not {fps}.")
    configure()
    face = _face_settings(overrides or {})
    given = [recordings] if isinstance(recordings, str | os.PathLike) else recordings
    to = Destinations(
        *(Path(one).expanduser() if one else None for one in (out, traces, pages, video, elan))
    )
    found = (path for one in given for path in _recordings_in(Path(one).expanduser()))
    paths = list({path.resolve(): path for path in found if not to.is_drawn(path)}.values())
    names = recording_names(paths)
    to.check(names)

    rows, faces, problems, notes = [], {}, {}, list[str]()
    measured = Measurer(FaceMotion(), face).each([Source(path, fps) for path in paths], progress)
    with contextlib.closing(measured), contextlib.ExitStack() as stack:
        trace_file = None
        for name, path, recording in zip(names, paths, measured, strict=True):
            try:
                if isinstance(recording, UnusableSampleError):
                    raise recording
                spotted = spot_events(name, path, recording, threshold)
                spotted = _with_answers(spotted, model, fps, decline) if model else spotted
                to.write_own_files(spotted, progress)
            except UnusableSampleError as error:
                problems[printable(path)] = str(error)
                continue
            faces[printable(path)] = len(spotted.movements)
            notes += [f"{printable(path)}: {note}." for note in spotted.recording.tracks.notes]
            shared = {"path": relative_path(path, to.out)} | ({"fps": fps} if fps else {})
            for event in spotted.events:
                rows.append(
                    {"id": event.id, **shared, **event_cells(spotted, event), **event.answer}
                )
            if to.traces:
                if trace_file is None:
                    draft = stack.enter_context(outputs.writing(to.traces, RESULTS))
                    trace_file = stack.enter_context(draft.open("w", encoding="utf-8", newline=""))
                    trace_file.write(TRACES_HEADER)
                trace_file.writelines(trace_rows(spotted, relative_path(path, to.traces)))
        columns = _as_columns(rows)
        if to.out and faces:
            outputs.write_files(
                to.out.parent, RESULTS, {to.out.name: csv_text(with_blanks(columns))}
            )
    return Events(columns, faces, problems, notes)
