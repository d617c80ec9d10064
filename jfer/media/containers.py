"""What a video file holds, as far as its packets tell without being decoded."""

import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
lazy import av

from jfer.errors import UnusableSampleError
from jfer.media import pixels
from jfer.media.clips import check_length
from jfer.media.files import printable, suffix

MOTION_JPEG_SUFFIXES = (".mjpeg", ".mjpg")
"""Such a file is one JPEG after another, so only its suffix tells it from a still."""

# Formats that hold their own frames. Playlists (concat, hls, dash) would open other files.
_FORMATS = (
    "apng,asf,av1,avi,cine,dhav,dirac,dnxhd,dv,flv,gif,gxf,h261,h263,h264,hevc,ivf,live_flv,m4v,"
    "matroska,mov,mpeg,mpegts,mpegvideo,mpjpeg,mxf,nsv,nut,nuv,obu,ogg,rm,ser,swf,vc1,vvc,"
    "webp_anim,wtv,yuv4mpegpipe"
)
_MOST_BYTES_HELD = 32 * 2**20
_FRAMES_OF_SLACK = 3
_LONGEST_BROADCAST_GAP = 10  # seconds; a longer one is a jump of the clock, where parts were joined
_TIE_BREAK = 1e-6  # seconds; webcams give some frames the time of the one before
_PROGRESSIVE = 1  # FFmpeg's field order; 0 is unknown, and the others are interlaced

type _Packets = list[av.Packet]  # an alias is evaluated late, so `av` stays unimported


class Survey(NamedTuple):
    """What one pass over a video's packets shows.

    Attributes:
        ticks: for each frame that is shown, in order, its timestamp. They may be unknown.
        exact: whether each decoded frame carries its own one of `ticks`.
        packets: all the packets, if they are few enough to keep, so that the file is read once.
        needs_decoding: whether packets and frames may differ in number, so that `ticks` is wrong.
        missing_seconds: by how much the file falls short of what its header announces.
    """

    ticks: list[Any]
    exact: bool
    packets: _Packets | None
    needs_decoding: bool
    missing_seconds: float


class NotAVideoError(UnusableSampleError):
    """No frames were found in a file."""

    def __init__(self, message: str = "the file cannot be read as a video") -> None:
        super().__init__(message)


def open_video(file: Path) -> tuple[av.container.InputContainer, av.VideoStream]:
    """The open file, which the caller closes, and its main stream of moving pictures."""
    forced = "mjpeg" if suffix(file.name) in MOTION_JPEG_SUFFIXES else None
    limits = {"protocol_whitelist": "file", "format_whitelist": _FORMATS}
    if forced:
        limits["format_whitelist"] += ",mjpeg"
    try:
        container = av.open(f"file:{file.absolute()}", "r", forced, container_options=limits)
    except av.FFmpegError as error:
        raise NotAVideoError() from error
    flags = av.stream.Disposition
    streams = [
        stream
        for stream in container.streams.video
        if stream.cctx and not stream.disposition & (flags.attached_pic | flags.timed_thumbnails)
    ]
    try:
        if not streams:
            raise NotAVideoError("the file cannot be read as a video: it has no moving pictures")
        stream = max(streams, key=lambda one: (one.frames != 1, flags.default in one.disposition))
        pixels.check_size(printable(file.name), stream.cctx.width, stream.cctx.height)
    except UnusableSampleError:
        container.close()
        raise
    return container, stream


def _readable(packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
    try:
        yield from (packet for packet in packets if packet.size)
    except av.FFmpegError:  # the file is used as far as it goes
        return


def video_packets(
    stream: av.VideoStream, ends: dict[int, float] | None = None
) -> Iterator[av.Packet]:
    """The stream's packets, without a last one that the end of the file cuts in two.

    `ends`, if given, is filled with the second at which each stream of the file ends.
    """
    container, index, last = stream.container, stream.index, None
    assert isinstance(container, av.container.InputContainer)
    if ends is None:
        for other in container.streams:
            if other.index != index:
                other.discard = av.stream.Discard.all
    for packet in _readable(container.demux(stream) if ends is None else container.demux()):
        if ends is not None and packet.pts is not None:
            end = (packet.pts + (packet.duration or 0)) * float(packet.time_base)
            ends[packet.stream_index] = max(end, ends.get(packet.stream_index, end))
        if packet.stream_index == index:
            if last is not None:
                yield last
            last = packet
    if last is not None and not last.is_corrupt:
        yield last


def frame_rate(stream: av.VideoStream) -> float:
    """Frames a second as the file announces them, or 0."""
    return float(stream.guessed_rate or stream.average_rate or 0)


def _is_whole_avi(file: Path) -> bool:
    with file.open("rb") as stream:
        return int.from_bytes(stream.read(8)[4:], "little") + 8 == stream.seek(0, os.SEEK_END)


def _missing_seconds(
    file: Path, stream: av.VideoStream, count: int, last_dts: int, ends: dict[int, float] | None
) -> float:
    container, rate = stream.container, float(stream.average_rate or frame_rate(stream))
    assert isinstance(container, av.container.InputContainer)
    if not rate:
        return 0
    if container.format.name == "avi":  # its header also counts dropped frames, which are empty
        missing = (stream.frames - 1 - last_dts) * float(stream.time_base)
        return 0 if _is_whole_avi(file) else max(missing, 0)
    if container.format.name.startswith("mov"):  # its index follows the edit list
        return max(len(stream.index_entries) - count, 0) / rate
    if not ends or not container.duration or container.duration_estimation_method != "stream":
        return 0
    missing = container.duration / av.time_base - max(ends.values())
    return missing if missing > _FRAMES_OF_SLACK / rate else 0


def _rising(ticks: Sequence[int]) -> bool:
    return all(earlier < later for earlier, later in itertools.pairwise(ticks))


def _is_broadcast(stream: av.VideoStream) -> bool:
    """Whether the format lets parts be joined byte by byte, each with a clock of its own."""
    return stream.container.format.name in ("mpeg", "mpegts")


def _shown_ticks(stream: av.VideoStream, pts: list[Any], dts: list[Any]) -> tuple[list[Any], bool]:
    """`Survey.ticks` and `Survey.exact`, from the packets' times of showing and of decoding."""
    reordered = stream.cctx.has_b_frames
    if _is_broadcast(stream) and not _rising([time for time in dts if time is not None]):
        return [None] * len(pts), False
    if None in pts or (reordered and stream.container.format.name == "avi"):
        return dts, False
    ticks = sorted(pts)
    return ticks, _rising(ticks) and not (reordered and ticks == pts)


def _has_leading_frames(stream: av.VideoStream, pts: list[int | None]) -> bool:
    """Whether frames come before the first key frame. They may lack their references."""
    if pts[0] is None:
        return False
    if None in pts and stream.container.format.name.startswith("matroska"):  # times below zero
        return True
    return any(time is not None and time < pts[0] for time in pts)


def survey(file: Path, stream: av.VideoStream) -> Survey:
    """Read through a stream that `open_video` has just opened."""
    # These formats count their frames. In the others the duration may be that of the sound.
    counted = stream.container.format.name.startswith(("avi", "mov"))
    ends: dict[int, float] | None = None if counted else {}
    pts, dts, held = [], [], []
    count, size, starts_with_key = 0, 0, True
    for packet in video_packets(stream, ends):
        if not count:
            starts_with_key = packet.is_keyframe
        count, size = count + 1, size + packet.size
        check_length(count)
        if size <= _MOST_BYTES_HELD:
            held.append(packet)
        if not packet.is_discard:  # an edit list hides these, though later frames depend on them
            pts.append(packet.pts)
            dts.append(packet.dts)
    if not pts:
        raise NotAVideoError()
    return Survey(
        *_shown_ticks(stream, pts, dts),
        packets=held if len(held) == count else None,
        needs_decoding=(
            not starts_with_key
            or (len(pts) == count and _has_leading_frames(stream, pts))
            or (stream.name == "h264" and stream.cctx.field_order > _PROGRESSIVE)  # two per frame?
        ),
        missing_seconds=_missing_seconds(file, stream, count, dts[-1] or 0, ends),
    )


def frame_seconds(
    stream: av.VideoStream, ticks: Sequence[int | None]
) -> Float[np.ndarray, " T"] | None:
    """Each frame's time from the first: by `ticks` if they are sound, else by the frame rate."""
    if None not in ticks:
        seconds = (np.array(ticks, float) - ticks[0]) * float(stream.time_base)
        steps = np.diff(seconds)
        longest = _LONGEST_BROADCAST_GAP if _is_broadcast(stream) else np.inf
        if ((steps >= 0) & (steps < longest)).all() and 2 * (steps == 0).sum() < len(ticks) - 1:
            return seconds + np.cumsum(np.r_[0, steps == 0]) * _TIE_BREAK
    rate = frame_rate(stream)
    return np.arange(len(ticks)) / rate if rate else None
