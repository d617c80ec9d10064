"""A video or an animation as a clip of the frames that a player shows.

PyAV decodes MP4, MOV, Matroska, WebM, AVI, MPEG program and transport streams, MXF, DV, FLV, WMV,
Ogg, Y4M and raw streams such as H.264. The default video stream is read, and cover art ignored.

- Frames that an edit list hides, as after trimming without re-encoding, are not counted.
- Cropping, mirroring and rotation are applied, the last to the nearest quarter turn.
- If pixels are more than 1% from square, the width is scaled and the height kept.
- Frames that are flagged as interlaced give one picture each, and are deinterlaced unless they
  prove to be progressive.
- Colour follows the stream's matrix and range, or BT.601 if it names none. HDR is mapped to BT.709.
- If the size changes, later frames are fitted to the size of the first.
- At a variable frame rate, or with dropped frames, methods get the frames nearest to even steps of
  time, with a note. Annotated key frames stay as they are.
- With no timestamps, or a clock that jumps, the stream's frame rate gives the time. A raw stream
  that states none counts as 25 frames a second.
- A video that starts between key frames begins at the first frame that can be decoded.
- A damaged frame is concealed by the decoder or replaced by the frame before, with a note.
- A file that is cut short is used as far as it goes, with a note if its header announces more.
"""

import bisect
import itertools
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import Any

lazy import av

from jfer.media import containers, pixels
from jfer.media.clips import DecodedClip, check_length
from jfer.media.files import printable
from jfer.media.pixels import Frame, Picture
from jfer.media.playback import Display, deinterlaced

# FFmpeg's own decoders for WebM ignore its transparency.
_ALPHA_DECODERS = frozendict(vp8="libvpx", vp9="libvpx-vp9")
_SKIPPING_CODECS = ("mpeg4", "vp8")  # sound files of these have packets that give no frame
_DAMAGED = "some frames of the video are damaged, and are used as a player would show them"


def _decoder(stream: av.VideoStream, threads: int) -> Any:
    decoder: Any = stream.cctx
    has_alpha = any(key.lower() == "alpha_mode" for key in stream.metadata)
    if has_alpha and _ALPHA_DECODERS.get(decoder.name) in av.codecs_available:
        decoder = av.CodecContext.create(_ALPHA_DECODERS[decoder.name], "r")
    decoder.thread_count, decoder.thread_type = threads, "AUTO"
    decoder.options["max_pixels"] = str(2 * pixels.MOST_PIXELS)  # it counts padding too
    return decoder


class VideoClip(DecodedClip):
    """Decodes forward only, since seeking by frame number is not exact in all formats."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._container, self._stream = containers.open_video(file)
        self._frames: Generator[av.VideoFrame] | None = None
        self._display: Display | None = None
        self._decoded = 0  # how many frames `_frames` has given
        self._current: av.VideoFrame | None = None  # the last of them
        try:
            self._survey()
        except BaseException:
            self.close()
            raise

    def _survey(self) -> None:
        found = containers.survey(self._file, self._stream)
        self._packets, ticks = found.packets, found.ticks
        self._exact_ticks = ticks if found.exact and not found.needs_decoding else []
        if found.needs_decoding:
            ticks = []
            for frame in self._decode(self._take_packets()):
                ticks.append(frame.best_effort_timestamp)
                check_length(len(ticks))
            if not ticks:
                raise containers.NotAVideoError()
        self.numbers = range(len(ticks))
        self.seconds = containers.frame_seconds(self._stream, ticks)
        if found.missing_seconds and self.seconds is not None:
            end = self.seconds[-1] + 1 / (containers.frame_rate(self._stream) or 1)
            self.notes += (
                f"the video ends at {end:.2f} s of the {end + found.missing_seconds:.2f} s "
                "that its header announces, so the file may be cut short",
            )

    def close(self) -> None:
        if self._frames is not None:
            self._frames.close()
        self._frames = self._packets = self._current = None
        self._container.close()

    def _take_packets(self) -> Iterable[av.Packet]:
        """The packets from the start, for a decoder that has seen none."""
        held, self._packets = self._packets, None
        if held is not None:
            return held
        self.close()
        self._container, self._stream = containers.open_video(self._file)
        return containers.video_packets(self._stream)

    def _note_damage(self) -> None:
        if _DAMAGED not in self.notes:
            self.notes += (_DAMAGED,)

    def _decode(self, packets: Iterable[av.Packet]) -> Iterator[av.VideoFrame]:
        decoder, started = _decoder(self._stream, self.threads), False
        for packet in itertools.chain(packets, [None]):  # None draws out the last frames
            try:
                frames = decoder.decode(packet)
            except av.FFmpegError:
                if started:  # a recording may begin anywhere in a broadcast
                    self._note_damage()
                continue
            for frame in frames:
                started = True
                if frame.decode_error_flags:
                    self._note_damage()
                yield frame

    def _without_gaps(self, frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
        """Where a packet gives no frame, the one before stays, so later ones keep their numbers."""
        ticks, position, before = self._exact_ticks, 0, None
        for frame in frames:
            due = position if frame.pts is None else bisect.bisect_left(ticks, frame.pts)
            if position < due < len(ticks) and ticks[due] == frame.pts:
                if self._stream.name not in _SKIPPING_CODECS:
                    self._note_damage()
                yield from itertools.repeat(before or frame, due - position)
                position = due
            yield frame
            position, before = position + 1, frame

    def _shown(self, packets: Iterable[av.Packet]) -> Generator[av.VideoFrame]:
        yield from deinterlaced(self._without_gaps(self._decode(packets)))

    def _decoded_frame(self, position: int) -> tuple[av.VideoFrame, Display]:
        if self._current is not None and self._display and position == self._decoded - 1:
            return self._current, self._display
        if self._frames is None or position < self._decoded:
            self._frames, self._decoded = self._shown(self._take_packets()), 0
        try:
            for frame in self._frames:
                if self._display is None:
                    self._display = Display(printable(self._file.name), self._stream, frame)
                self._current, self._decoded = frame, self._decoded + 1
                if self._decoded > position:
                    return frame, self._display
        except av.FFmpegError as error:
            raise self._end_at(min(self._decoded, position)) from error
        raise self._end_at(self._decoded)

    def _picture(self, position: int) -> Picture:
        frame, display = self._decoded_frame(position)
        try:
            return display.picture(frame)
        except av.FFmpegError as error:
            raise self._end_at(position) from error

    def luma_frame(self, position: int) -> Frame:
        frame, display = self._decoded_frame(position)
        luma = display.luma(frame)
        return self.frame(position) if luma is None else luma
