"""Writing a video that browsers play: H.264 in MP4, with each frame at its own time."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

lazy import av

from jfer.media.pixels import Frame

_TICKS_A_SECOND = 90_000


def write_video(file: Path, frames: Iterable[tuple[float, Frame]], rate: float) -> None:
    """Encode RGB frames of one size, each with its time in seconds. `rate` is the usual one."""
    tick, last = Fraction(1, _TICKS_A_SECOND), -1
    with av.open(f"file:{file.absolute()}", "w", "mp4", {"movflags": "+faststart"}) as container:
        options = {"preset": "veryfast", "crf": "23"}
        stream = container.add_stream("libx264", max(round(rate), 1), options, time_base=tick)
        for seconds, pixels in frames:
            even = pixels[: len(pixels) // 2 * 2, : pixels.shape[1] // 2 * 2]  # as 4:2:0 needs
            if last < 0:
                encoder = stream.cctx
                encoder.height, encoder.width, encoder.pix_fmt = *even.shape[:2], "yuv420p"
            frame = av.VideoFrame.from_ndarray(even, "rgb24")
            last = max(round(seconds * _TICKS_A_SECOND), last + 1)
            frame.pts, frame.time_base = last, tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
