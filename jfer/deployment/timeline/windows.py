"""A recording as queries: a window after another, for each person in it."""

from collections.abc import Iterator
from pathlib import Path

from jfer.deployment.declining.objections import face_objection
from jfer.deployment.queries import Query
from jfer.deployment.timeline.excerpts import Excerpt, excerpts, read_tracked, read_window
from jfer.errors import UnusableSampleError
from jfer.extraction.cache import Extracted
from jfer.faces.reading import Faces
from jfer.faces.tracks import Track, Tracks, find_tracks
from jfer.media.files import printable
from jfer.methods.saved import SavedModel
from jfer.types import Progress

PLACES = ("face", "start", "end")
"""The columns that say what a timeline's row is about."""


def _faces(model: SavedModel, excerpt: Excerpt, tracks: Tracks, track: Track | None) -> Faces:
    extractor, face = model.pipeline.extractor, model.pipeline.face
    is_alone = len(tracks.people) == 1 and track is not None and excerpt.always_shows(track)
    if track is None or tracks.cropped or is_alone:  # there is nobody to mistake the face for
        return read_window(excerpt.clip, extractor.pick, face, extractor.colour)
    return read_tracked(excerpt, track, extractor.pick, face, extractor.colour)


def _window(
    model: SavedModel, excerpt: Excerpt, tracks: Tracks, track: Track | None
) -> tuple[Extracted | UnusableSampleError, str]:
    """One person's features in one window, and any objection to the face."""
    pipeline = model.pipeline
    try:
        faces = _faces(model, excerpt, tracks, track)
    except UnusableSampleError as error:
        return error.with_traceback(None), ""
    (features,) = pipeline.compute([pipeline.extractor.gather(faces.pixels)])
    notes = tuple(dict.fromkeys([*tracks.notes, *faces.notes]))
    return Extracted(features, notes), face_objection(model, faces.pixels)


def window_queries(
    model: SavedModel,
    video: Path,
    seconds: float,
    step: float,
    fps: float | None,
    progress: Progress,
) -> Iterator[Query]:
    """A query for each window and person, in the order of time.

    A recording with no face has one series, whose rows give that reason. A file that cannot be
    read ends with a row that has no times.
    """
    path, source = printable(video), video.expanduser()
    try:
        tracks = find_tracks(source, model.pipeline.face, fps, progress)
        windows = excerpts(source, seconds, step, fps, model.pipeline.extractor.colour)
        for done, excerpt in enumerate(windows, start=1):
            times = {"start": round(excerpt.start, 3), "end": round(excerpt.end, 3)}
            for face, track in enumerate(tracks.people or [None]):
                found, objection = _window(model, excerpt, tracks, track)
                place = {"path": path, "face": face, **times}
                yield Query(place, found, objection=objection, person=f"face {face}")
            progress("Windows", done, excerpt.total)
    except UnusableSampleError as error:
        yield Query({"path": path, "face": 0}, error)
