"""A copy of a recording with each face's box and events drawn on it."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from jfer.deployment.spotting.events import Event, Spotted
from jfer.media.annotations import MACRO, MICRO
from jfer.media.opening import Frame, open_clip
from jfer.media.writing import write_video
from jfer.types import Progress

_LONGEST_SIDE, _SHORTEST_SIDE = 1280, 360
_MOST_FRAMES_A_SECOND = 64
_COLOURS = frozendict({MICRO: (230, 159, 0), MACRO: (86, 180, 233), "": (255, 255, 255)})
_FONT = cv2.FontFace("sans")


def _label(picture: Frame, text: str, left: int, top: int, colour: tuple[int, ...]) -> None:
    """Black text on a colour, moved so that it stays within the picture."""
    size = max(12, len(picture) // 30)
    width, height = (
        cv2.getTextSize(picture.shape[1::-1], text, (0, 0), _FONT, size)[2],
        size * 3 // 2,
    )
    left = max(0, min(left, picture.shape[1] - width - size // 2))
    top = max(0, min(top, len(picture) - height))
    cv2.rectangle(
        picture, (left, top), (left + width + size // 2, top + height), colour, cv2.FILLED
    )
    cv2.putText(picture, text, (left + size // 4, top + size * 9 // 8), (0, 0, 0), _FONT, size)


def _draw_face(picture: Frame, face: int, box: np.ndarray, event: Event | None) -> None:
    left, top, side, _ = np.rint(box).astype(int).tolist()
    colour = _COLOURS[event.kind if event else ""]
    cv2.rectangle(picture, (left, top), (left + side, top + side), colour, 3 if event else 1)
    title = f"face {face}: {event.caption}" if event else f"face {face}"
    _label(picture, title, left, top - max(12, len(picture) // 30) * 3 // 2, colour)
    if event:
        _label(picture, ", ".join(event.regions[:2]), left, top + side, colour)


def _frames(spotted: Spotted, progress: Progress) -> Iterator[tuple[float, Frame]]:
    seconds, people = spotted.seconds, spotted.recording.tracks.people
    positions = np.unique(np.floor(seconds * _MOST_FRAMES_A_SECOND), return_index=True)[1]
    coming, current, size = list(reversed(spotted.events)), list[Event](), None
    with open_clip(spotted.path) as clip:
        clip.use_cores()
        for position in map(int, positions):
            frame = clip.colour_frame(position)
            longer = max(frame.shape[:2])
            scale = min(max(longer, _SHORTEST_SIDE), _LONGEST_SIDE) / longer
            size = size or [max(2, round(side * scale)) for side in frame.shape[1::-1]]
            picture = cv2.resize(frame, size)
            while coming and coming[-1].span.onset <= position:
                current.append(coming.pop())
            current = [one for one in current if position <= one.span.offset]
            latest = {one.face: one for one in current}  # a long event goes on after one within it
            for face, track in enumerate(people):
                if len(track.seen(position, position + 1)):
                    box = np.multiply(track.box_at(position), size[0] / frame.shape[1])
                    _draw_face(picture, face, box, latest.get(face))
            yield float(seconds[position]), picture
            progress("Drawing the video", position + 1, int(positions[-1]) + 1)


def write_overlay(file: Path, spotted: Spotted, progress: Progress) -> None:
    """Write it as H.264, without sound, at up to 1,280 pixels and 64 frames a second."""
    rate = (len(spotted.seconds) - 1) / (spotted.seconds[-1] or 1)
    write_video(file, _frames(spotted, progress), min(rate, _MOST_FRAMES_A_SECOND))
