"""Videos, images, folders of frames and arrays, all as clips whose frames are read on demand."""

import abc
import bisect
import contextlib
import functools
import os
import re
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from jfer.data import images
from jfer.data.files import IMAGE_SUFFIXES, frame_files, printable, suffix
from jfer.errors import UnusableSampleError

LARGEST_IMAGE_BYTES = 2**30
LARGEST_VIDEO_BYTES = 64 * 2**30
MOST_FRAMES = 1_000_000

_WHITES = (1, *(2**bits - 1 for bits in (8, 10, 12, 14, 16)))
_FRAMES_OF_SLACK = 3  # a header's duration may be that of the sound

type Frame = UInt8[np.ndarray, "H W ..."]
"""Grey, unless RGB was asked for."""


class EndedEarlyError(UnusableSampleError):
    """A video had fewer frames than it announced. Its clip now knows the true number."""


class Clip(abc.ABC):
    """Frames by position.

    Attributes:
        numbers: for each position, the number that annotations use.
        seconds: for each position, its time, where the source has times.
        notes: what is wrong with the source, though it can be used.
    """

    numbers: Sequence[int]
    seconds: Float[np.ndarray, " T"] | None = None
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.numbers)

    @abc.abstractmethod
    def frame(self, position: int) -> Frame: ...

    @abc.abstractmethod
    def colour_frame(self, position: int) -> Frame: ...

    def check_headers(self) -> None:  # noqa: B027
        """Raise for what is wrong and can be seen without decoding."""

    def position(self, number: int) -> int | None:
        """Where the frame `number` is, or after a gap the next one; None outside the clip."""
        if not self.numbers[0] <= number <= self.numbers[-1]:
            return None
        return bisect.bisect_left(self.numbers, number)


def check_file(file: Path) -> None:
    """Refuse what would take too long, or for ever, to read."""
    status = file.stat()
    if not stat.S_ISREG(status.st_mode):
        raise UnusableSampleError(f"{printable(file.name)} is not an ordinary file")
    limit = LARGEST_IMAGE_BYTES if suffix(file.name) in IMAGE_SUFFIXES else LARGEST_VIDEO_BYTES
    if status.st_size > limit:
        raise UnusableSampleError(f"{printable(file.name)} is over the limit of {limit >> 30} GiB")


def _check_length(frames: float) -> None:
    if frames > MOST_FRAMES:
        raise UnusableSampleError(f"it has over {MOST_FRAMES:,} frames; cut it into clips")


def frame_numbers(files: Sequence[Path]) -> Sequence[int]:
    """The last number in each name, if these rise; else the positions."""
    digits = [re.findall(r"[0-9]+", file.stem) for file in files]
    numbers = [int(found[-1]) for found in digits if found]
    numbered = len(numbers) == len(files) and numbers == sorted(set(numbers))
    return numbers if numbered else range(len(files))


def _as_colour(pixels: Frame) -> Frame:
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB) if pixels.ndim == 2 else pixels


class ArrayClip(Clip):
    def __init__(self, frames: np.ndarray | Sequence[Frame]) -> None:
        self._frames, self.numbers = frames, range(len(frames))

    def _read(self, position: int) -> Frame:
        pixels = self._frames[position]
        return pixels if pixels.dtype == np.uint8 else np.rint(pixels).astype(np.uint8)

    def frame(self, position: int) -> Frame:
        pixels = self._read(position)
        return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if pixels.ndim == 3 else pixels

    def colour_frame(self, position: int) -> Frame:
        return _as_colour(self._read(position))


class _ImageClip(Clip):
    def __init__(self, files: Sequence[Path]) -> None:
        if not files:
            raise UnusableSampleError("the folder holds no images")
        _check_length(len(files))
        self._files, self.numbers = files, frame_numbers(files)
        self._last: tuple[int, Frame] | None = None

    def check_headers(self) -> None:
        for file in self._files:
            check_file(file)
            images.image_size(file)

    def _read(self, position: int, colour: bool = False) -> np.ndarray:
        check_file(self._files[position])
        return images.read_image(self._files[position], colour)

    @functools.cached_property
    def _white(self) -> float:
        """Cameras put 10 or 12 bits in 16-bit files. One scale serves all frames of a clip."""
        brightest = max(self._read(at).max() for at in {0, len(self) // 2, len(self) - 1})
        return next((white for white in _WHITES if brightest <= white), brightest)

    def frame(self, position: int) -> Frame:
        if self._last is None or self._last[0] != position:
            pixels = self._read(position)
            if pixels.dtype != np.uint8:
                pixels = np.rint(np.clip(pixels / self._white, 0, 1) * 255).astype(np.uint8)
            self._last = position, pixels
        return self._last[1]

    def colour_frame(self, position: int) -> Frame:
        pixels = self._read(position, colour=True)
        return pixels if pixels.ndim == 3 else _as_colour(self.frame(position))


class _VideoClip(Clip):
    """Decodes forward only, since seeking by frame number is not exact in all formats."""

    def __init__(self, path: Path) -> None:
        check_file(path)
        path.open("rb").close()  # the decoder would not say why it cannot
        self._path = path
        packets = self._open(cv2.CAP_PROP_FORMAT, -1)
        try:
            self._survey(packets)
        finally:
            packets.release()
        self.capture: cv2.VideoCapture | None = None
        self._last: tuple[int, Frame] | None = None

    def _open(self, *options: int) -> cv2.VideoCapture:
        name = os.fsencode(self._path.absolute())  # not every name is valid text
        return cv2.VideoCapture(name, cv2.CAP_FFMPEG, list(options))  # type: ignore[call-overload]

    def _survey(self, packets: cv2.VideoCapture) -> None:
        """Packets give the true number of frames and their times, and nothing is decoded."""
        width, height = map(packets.get, (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT))
        if width * height > images.MOST_PIXELS:
            raise images.too_many_pixels(self._path)
        announced, rate = map(packets.get, (cv2.CAP_PROP_FRAME_COUNT, cv2.CAP_PROP_FPS))
        times = []
        while packets.grab():
            times.append(packets.get(cv2.CAP_PROP_POS_MSEC) / 1000)
            _check_length(len(times))
        if not times:
            raise UnusableSampleError("the file cannot be read as a video")
        self.numbers = range(len(times))
        if rate <= 0:
            return

        seconds = np.sort(times)  # packets come in the order of decoding
        if not np.diff(seconds).all():  # some containers give no times, or not for every frame
            seconds = np.arange(len(times)) / rate
        self.seconds = seconds
        step = max(1 / rate, np.diff(seconds[-10:]).max(initial=0))
        if len(times) < announced and announced / rate > seconds[-1] + _FRAMES_OF_SLACK * step:
            self.notes = (
                f"the video ends at {seconds[-1] + step:.2f} s of the {announced / rate:.2f} s "
                "that its header announces, so the file may be cut short",
            )

    def close(self) -> None:
        if self.capture is not None:
            self.capture.release()
        self.capture = None

    def frame(self, position: int) -> Frame:
        return cv2.cvtColor(self._decode(position), cv2.COLOR_BGR2GRAY)

    def colour_frame(self, position: int) -> Frame:
        return cv2.cvtColor(self._decode(position), cv2.COLOR_BGR2RGB)

    def _decode(self, position: int) -> Frame:
        if self._last and self._last[0] == position:
            return self._last[1]
        if self.capture is None or position < self._grabbed - 1:
            self.close()
            self.capture = self._open(cv2.CAP_PROP_N_THREADS, 1)  # clips are decoded side by side
            self._grabbed: int = 0
        while self._grabbed <= position and self.capture.grab():
            self._grabbed += 1
        decoded, pixels = self.capture.retrieve() if self._grabbed > position else (False, None)
        if not decoded or pixels is None:
            self.numbers = range(min(self._grabbed, position))
            self.close()
            raise EndedEarlyError(f"the video cannot be decoded from frame {len(self)} on")
        self._last = position, pixels
        return pixels


@contextlib.contextmanager
def open_clip(source: Path | np.ndarray | Clip) -> Iterator[Clip]:
    """Open a video, an image, a folder of frames, or frames as (T, H, W) or RGB (T, H, W, 3)."""
    try:
        if isinstance(source, Clip):
            yield source
        elif isinstance(source, np.ndarray):
            yield ArrayClip(source)
        elif source.is_dir():
            yield _ImageClip(frame_files(source))
        elif suffix(source.name) in IMAGE_SUFFIXES:
            yield _ImageClip([source])
        else:
            with contextlib.closing(_VideoClip(source)) as video:
                yield video
    except OSError as error:
        name = printable(Path(error.filename).name) if error.filename else "it"
        raise UnusableSampleError(f"{name} cannot be opened: {error.strerror}") from error
