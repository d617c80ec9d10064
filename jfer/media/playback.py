"""From a video's decoded frames to the pictures that a player shows."""

import itertools
import struct
import threading
from collections.abc import Iterable, Iterator
from fractions import Fraction

import cv2
import numpy as np
lazy import av
lazy import av.filter

from jfer.media import pixels
from jfer.media.pixels import Orientation, Picture

_LEAST_STRETCH = 1.01  # less is left by rounding a scaled size, and is not worth the blur
_MOST_STRETCH = 8  # a pixel that is wider or narrower than this comes from a damaged header
_HDR_TRANSFERS = (16, 18)  # PQ and HLG, as H.273 numbers them
_BT709 = 1
_ANIMATION_CODECS = ("gif", "apng", "webp_anim")
_PLANAR_FORMATS = frozenset(
    ("gray", "yuv420p", "yuv422p", "yuv444p", "yuvj420p", "yuvj422p", "yuvj444p")
)

_per_thread = threading.local()


def _reformatter(hdr: bool) -> av.video.reformatter.VideoReformatter:
    """Kept from clip to clip, because setting one up for HDR takes seconds."""
    if not hasattr(_per_thread, "reformatters"):
        _per_thread.reformatters = [av.video.reformatter.VideoReformatter() for _ in range(2)]
    return _per_thread.reformatters[hdr]


def _deinterlacer(frame: av.VideoFrame) -> av.filter.Graph:
    """`idet` clears the flag of frames that are really progressive, and `bwdif` passes those on."""
    graph = av.filter.Graph()
    graph.threads = 1
    graph.link_nodes(
        graph.add_buffer(
            width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1, 1000)
        ),
        graph.add("idet"),
        graph.add("bwdif", mode="send_frame", deint="interlaced"),
        graph.add("buffersink"),
    ).configure()
    return graph


def _ready(graph: av.filter.Graph) -> Iterator[av.VideoFrame]:
    while True:
        try:
            yield graph.vpull()
        except av.BlockingIOError, av.EOFError:
            return


def _filtered(first: av.VideoFrame, rest: Iterator[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """`bwdif` blurs the frames at both ends, so each end is doubled, and the double dropped."""

    def padded() -> Iterator[av.VideoFrame | None]:
        frame = first
        for frame in itertools.chain([first, first], rest):
            yield frame
        yield from (frame, None)

    def outputs() -> Iterator[av.VideoFrame]:
        graph = _deinterlacer(first)
        for frame in padded():
            graph.vpush(frame)
            yield from _ready(graph)

    return (frame for frame, _ in itertools.pairwise(itertools.islice(outputs(), 1, None)))


def deinterlaced(frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """One whole picture for each frame, at the time of its first field."""
    for _, alike in itertools.groupby(frames, lambda one: (one.width, one.height, one.format.name)):
        for frame in alike:
            if frame.interlaced_frame:
                yield from _filtered(frame, alike)  # noqa: B031  (it takes all that are left)
            else:
                yield frame


def _orientation(frame: av.VideoFrame) -> Orientation:
    """The display matrix, to the nearest quarter turn. It takes (x, y) to (ax + cy, bx + dy)."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Orientation()
    a, b, _, c, d = struct.unpack_from("5i", matrix)
    if abs(a) + abs(d) >= abs(b) + abs(c):
        return Orientation(flip_x=a < 0, flip_y=d < 0)
    return Orientation(transpose=True, flip_x=c < 0, flip_y=b < 0)


def _resized(picture: Picture, width: int, height: int) -> Picture:
    if picture.shape[:2] == (height, width):
        return picture
    way = cv2.INTER_AREA if height < len(picture) else cv2.INTER_CUBIC
    return cv2.resize(picture, (width, height), interpolation=way)


def _letterboxed(picture: Picture, width: int, height: int) -> Picture:
    """Scaled to fit with its shape kept, between black bars."""
    scale = min(width / picture.shape[1], height / picture.shape[0])
    inner = _resized(picture, *(max(round(side * scale), 1) for side in picture.shape[1::-1]))
    rows, columns = height - inner.shape[0], width - inner.shape[1]
    bars = rows // 2, rows - rows // 2, columns // 2, columns - columns // 2
    return cv2.copyMakeBorder(inner, *bars, cv2.BORDER_CONSTANT, value=0)


class Display:
    """Converts, crops, stretches and turns a stream's frames, all to the size of the `first`."""

    def __init__(self, name: str, stream: av.VideoStream, first: av.VideoFrame) -> None:
        self._orientation = _orientation(first)
        self._is_animation = stream.name in _ANIMATION_CODECS
        self._coded_size = first.width, first.height

        top, bottom, left, right = struct.unpack_from(
            "<4I", stream.cctx.coded_side_data.get("frame_cropping", bytes(16))
        )
        if top + bottom >= first.height or left + right >= first.width:
            top = bottom = left = right = 0
        self._crop = np.s_[top : first.height - bottom, left : first.width - right]

        stretch = float(stream.sample_aspect_ratio or 1)
        factor = max(stretch, 1 / stretch)
        self._stretch = stretch if _LEAST_STRETCH < factor <= _MOST_STRETCH else 1
        width = max(round((first.width - left - right) * self._stretch), 1)
        self._size = width, first.height - top - bottom
        pixels.check_size(name, *self._size)

    def _converted(self, frame: av.VideoFrame) -> Picture:
        """RGB or RGBA by the frame's own matrix and range, or 16-bit grey or RGB as it is."""
        stored, components = frame.format, frame.format.components
        has_alpha = stored.has_palette or components[-1].is_alpha
        if components[0].bits == 16 and len(components) == 1:
            target = "gray16le"
        elif components[0].bits == 16 and stored.is_rgb:
            target = "rgba64le" if has_alpha else "rgb48le"
        else:
            target = "rgba" if has_alpha else "rgb24"
        standard = _BT709 if frame.color_trc in _HDR_TRANSFERS else None
        picture = (
            _reformatter(hdr=bool(standard))
            .reformat(
                frame,
                format=target,
                interpolation="BICUBIC",
                dst_color_trc=standard,
                dst_color_primaries=standard,
                threads=1,  # clips are decoded side by side
            )
            .to_ndarray()
        )
        if has_alpha and not self._is_animation and not picture[..., -1].any():
            return np.ascontiguousarray(picture[..., :3])  # recorders leave the spare byte at 0
        return picture

    def picture(self, frame: av.VideoFrame) -> Picture:
        """The frame as a player shows it."""
        return self._shaped(self._converted(frame), frame)

    def luma(self, frame: av.VideoFrame) -> Picture | None:
        """The frame's luma plane, shaped as its picture. None unless it has one of 8 bits."""
        if frame.format.name not in _PLANAR_FORMATS:
            return None
        plane = frame.planes[0]
        rows = np.frombuffer(plane, np.uint8).reshape(plane.height, plane.line_size)
        return self._shaped(rows[:, : plane.width], frame)

    def _shaped(self, picture: Picture, frame: av.VideoFrame) -> Picture:
        if (frame.width, frame.height) == self._coded_size:
            picture = _resized(picture[self._crop], *self._size)
        elif self._stretch == 1:
            picture = _letterboxed(picture, *self._size)
        else:  # broadcasts change their width and their pixels' shape together
            picture = _resized(picture, *self._size)
        return self._orientation.apply(picture)
