"""Videos, images, folders of frames and arrays, all as clips whose frames are read on demand."""

import abc
import bisect
import contextlib
import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import UInt8
from natsort import natsorted, ns

from jfer.errors import UnusableSampleError

IMAGE_SUFFIXES = frozenset(
    {".bmp", ".jpeg", ".jpg", ".jp2", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)

Frame = UInt8[np.ndarray, "H W"]


class EndedEarlyError(UnusableSampleError):
    """A video had fewer frames than it announced. Its clip now knows the true number."""


class Clip(abc.ABC):
    """Grey frames by position. `numbers` gives each position the number that annotations use."""

    numbers: Sequence[int]

    def __len__(self) -> int:
        return len(self.numbers)

    @abc.abstractmethod
    def frame(self, position: int) -> Frame: ...

    def position(self, number: int) -> int | None:
        """Where the frame `number` is, or after a gap the next one; None outside the clip."""
        if not self.numbers[0] <= number <= self.numbers[-1]:
            return None
        return bisect.bisect_left(self.numbers, number)


class _ArrayClip(Clip):
    def __init__(self, frames: np.ndarray) -> None:
        self._frames, self.numbers = frames, range(len(frames))

    def frame(self, position: int) -> Frame:
        pixels = np.rint(self._frames[position]).astype(np.uint8)
        return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if pixels.ndim == 3 else pixels


class _ImageClip(Clip):
    def __init__(self, files: Sequence[Path]) -> None:
        self._files = files
        digits = [re.findall(r"[0-9]+", file.stem) for file in files]
        numbers = [int(found[-1]) for found in digits if found]
        numbered = len(numbers) == len(files) and numbers == sorted(set(numbers))
        self.numbers = numbers if numbered else range(len(files))

    def frame(self, position: int) -> Frame:
        file = self._files[position]
        content = np.fromfile(file, np.uint8)  # imread fails on non-ASCII paths on Windows
        pixels = cv2.imdecode(content, cv2.IMREAD_GRAYSCALE) if content.size else None
        if pixels is None:
            raise UnusableSampleError(f"{file.name} cannot be read as an image")
        return pixels


class _VideoClip(Clip):
    """Decodes forward only, since seeking by frame number is not exact in all formats."""

    def __init__(self, path: Path) -> None:
        self._path = path
        # Counting packets is exact where the header's count is not, and decodes nothing.
        packets, count = self._open(cv2.CAP_PROP_FORMAT, -1), 0
        while packets.grab():
            count += 1
        packets.release()
        if not count:
            raise UnusableSampleError("the file cannot be read as a video")
        self.numbers = range(count)
        self._rewind()

    def _open(self, *options: int) -> cv2.VideoCapture:
        return cv2.VideoCapture(str(self._path.absolute()), cv2.CAP_FFMPEG, list(options))

    def _rewind(self) -> None:
        self.capture = self._open(cv2.CAP_PROP_N_THREADS, 1)  # clips are decoded side by side
        self._grabbed = 0

    def frame(self, position: int) -> Frame:
        if position < self._grabbed - 1:
            self._rewind()
        while self._grabbed <= position and self.capture.grab():
            self._grabbed += 1
        decoded, pixels = self.capture.retrieve() if self._grabbed > position else (False, None)
        if not decoded or pixels is None:
            self.numbers = range(min(self._grabbed, position))
            self._rewind()
            raise EndedEarlyError(f"the video cannot be decoded from frame {len(self)} on")
        return cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)


def frame_files(folder: Path) -> list[Path]:
    """The images in a folder, with frame 2 before frame 10 and without hidden files."""
    files = (file for file in folder.iterdir() if file.suffix.casefold() in IMAGE_SUFFIXES)
    visible = (file for file in files if not file.name.startswith("."))
    return natsorted(visible, key=lambda file: file.stem, alg=ns.IGNORECASE)


@contextlib.contextmanager
def open_clip(source: Path | np.ndarray) -> Iterator[Clip]:
    """Open a video, an image, a folder of frames, or frames as (T, H, W) or RGB (T, H, W, 3)."""
    if isinstance(source, np.ndarray):
        yield _ArrayClip(source)
    elif source.is_dir():
        if not (files := frame_files(source)):
            raise UnusableSampleError("the folder holds no images")
        yield _ImageClip(files)
    elif source.suffix.casefold() in IMAGE_SUFFIXES:
        yield _ImageClip([source])
    else:
        video = _VideoClip(source)
        try:
            yield video
        finally:
            video.capture.release()


def content_digest(source: Path | np.ndarray) -> str:
    """A hash of what a source holds, whatever it is called and wherever it lies."""
    if isinstance(source, np.ndarray):
        content = hashlib.sha256(f"{source.dtype.str}{source.shape}".encode())
        content.update(np.ascontiguousarray(source).data)
        return content.hexdigest()
    files = frame_files(source) if source.is_dir() else [source]
    content = hashlib.sha256(str(_ImageClip(files).numbers if source.is_dir() else "").encode())
    for file in files:
        with file.open("rb") as stream:
            content.update(hashlib.file_digest(stream, "sha256").digest())
    return content.hexdigest()
