"""A recording's page: the traces of each region, the events and their key frames."""

import base64
from pathlib import Path
from typing import Any

import cv2
import jinja2
import numpy as np

from jfer.deployment.spotting.events import Spotted, event_cells
from jfer.extraction.recordings.expressions import REGIONS, Movement
from jfer.faces import alignment
from jfer.media.files import printable
from jfer.media.opening import open_clip

_FACE_SIDE = 112
_WITH_MARGIN = alignment.transform_from_box(-0.12, -0.08, 1.24, 1.24, _FACE_SIDE)
_MOST_PICTURED = 1000  # events, the strongest first
_LEAST_WIDTH, _PIXELS_A_SECOND = 860, 18
_LANE, _LAST_LABEL = 26, 36  # pixels
_LEAST_RANGE = 0.03  # eye distances in the height of a lane


def _pictures(spotted: Spotted, wanted: set[tuple[int, int]]) -> dict[tuple[int, int], str]:
    """By position and face, the aligned face as a JPEG in base64."""
    pictures = {}
    with open_clip(spotted.path) as clip:
        clip.use_cores()
        for position, face in sorted(wanted):
            eyes = spotted.recording.tracks.people[face].eyes_at(position)
            transform = alignment.compose(alignment.transform_from_eyes(eyes, 1), _WITH_MARGIN)
            pixels = alignment.cut_face(clip.colour_frame(position), transform, _FACE_SIDE)
            _, encoded = cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 80])
            pictures[position, face] = base64.b64encode(encoded.tobytes()).decode()
    return pictures


def _lines(movement: Movement, zoom: float) -> tuple[list[str], float]:
    """An SVG path for each region, broken where the face is absent; and what a lane's height is."""
    traces = movement.traces()
    full = max(_LEAST_RANGE, round(float(np.quantile(traces.max(1), 0.99)), 2))
    x = np.rint(movement.seconds * zoom).astype(int)
    is_first = np.arange(len(x)) == movement.bounds[:, 0]
    starts = np.flatnonzero(is_first | (np.diff(x, prepend=-1) > 0))
    heights = np.minimum(np.maximum.reduceat(traces, starts) / full, 1) * (_LANE - 2)
    moves = [f"{'M' if is_first[start] else ' '}{x[start]}," for start in starts.tolist()]
    lanes = ((lane + 1) * _LANE - column for lane, column in enumerate(heights.T))
    return ["".join(map("{}{:.1f}".format, moves, ys.tolist(), strict=True)) for ys in lanes], full


def clock(seconds: float) -> str:
    """As in `1:07.25`."""
    minutes, hundredths = divmod(round(100 * seconds), 6000)
    return f"{minutes}:{hundredths / 100:05.2f}"


def recording_page(spotted: Spotted) -> str:
    """One HTML page that needs no other file, no script and no network."""
    tracks, duration = spotted.recording.tracks, float(spotted.seconds[-1])
    strongest = sorted(spotted.events, key=lambda event: -event.score)[:_MOST_PICTURED]
    portraits = [
        (int(np.quantile(one.positions, 0.5, method="lower")), face)
        for face, one in enumerate(tracks.people)
    ]
    key_frames = [(position, event.face) for event in strongest for position in event.span]
    pictures = _pictures(spotted, {*portraits, *key_frames})

    faces: list[dict[str, Any]] = []
    for face, movement in enumerate(spotted.movements):
        first, last = int(movement.seconds[0]), float(movement.seconds[-1])
        zoom = max(_PIXELS_A_SECOND, _LEAST_WIDTH / max(last - first, 1))
        lines, full = _lines(movement, zoom)
        events = [
            event_cells(spotted, event)
            | {"id": event.id, "caption": event.caption, "answer": event.answer}
            | {"pictures": [pictures.get((position, face)) for position in event.span]}
            for event in spotted.events
            if event.face == face
        ]
        faces.append(
            {
                "portrait": pictures[portraits[face]],
                "share": len(tracks.people[face].positions) / len(spotted.seconds),
                "events": events,
                "lines": lines,
                "full": full,
                "zoom": zoom,
                "left": round(first * zoom),
                "width": round((last - first) * zoom) + _LAST_LABEL,
                "ticks": [one for one in range(first, int(last) + 1) if zoom > 60 or one % 5 == 0],
            }
        )

    templates = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = templates.from_string(Path(__file__).with_name("page.html.jinja").read_text("utf-8"))
    return template.render(
        title=printable(spotted.path.name),
        duration=duration,
        frames=len(spotted.seconds),
        notes=tracks.notes,
        faces=faces,
        regions=REGIONS,
        lane=_LANE,
        clock=clock,
    )
