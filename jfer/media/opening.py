"""Opening videos, images, folders of frames and arrays, all as clips."""

import contextlib
import re
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from jfer.errors import UnusableSampleError
from jfer.media import images
from jfer.media.clips import ArrayClip, Clip, DecodedClip, EndedEarlyError, check_length
from jfer.media.containers import MOTION_JPEG_SUFFIXES, NotAVideoError
from jfer.media.files import IMAGE_SUFFIXES, image_names, printable, suffix
from jfer.media.frame_order import Series, as_series
from jfer.media.images import ImageFile
from jfer.media.pixels import Frame, Picture
from jfer.media.videos import VideoClip

__all__ = [
    "ArrayClip",
    "Clip",
    "EndedEarlyError",
    "Frame",
    "check_file",
    "frame_numbers",
    "is_still",
    "open_clip",
]

LARGEST_IMAGE_BYTES = 2**30
LARGEST_VIDEO_BYTES = 64 * 2**30


def check_file(file: Path) -> None:
    """Refuse what would take too long, or for ever, to read."""
    status = file.stat()
    if not stat.S_ISREG(status.st_mode):
        raise UnusableSampleError(f"{printable(file.name)} is not an ordinary file")
    limit = LARGEST_IMAGE_BYTES if suffix(file.name) in IMAGE_SUFFIXES else LARGEST_VIDEO_BYTES
    if status.st_size > limit:
        raise UnusableSampleError(
            f"{printable(file.name)} is over the limit of {limit // 2**30} GiB"
        )


def frame_numbers(files: Sequence[Path]) -> Sequence[int]:
    """The last number in each name, if these rise; else the positions."""
    digits = [re.findall(r"[0-9]+", file.stem) for file in files]
    numbers = [int(found[-1]) for found in digits if found]
    numbered = len(numbers) == len(files) and numbers == sorted(set(numbers))
    return numbers if numbered else range(len(files))


class _FolderClip(DecodedClip):
    """One still for each frame."""

    def __init__(self, folder: Path, series: Series) -> None:
        self._files = [folder / name for name in series.names]
        self.numbers = frame_numbers(self._files)
        if isinstance(self.numbers, range) and series.counter:  # as in frame46_cam1.png
            self.numbers = series.counter

    @contextlib.contextmanager
    def _still(self, file: Path) -> Iterator[ImageFile]:
        check_file(file)
        with file.open("rb") as stream:
            image = ImageFile(file, stream)
            if len(image.pages) > 1 or image.is_animation:
                raise UnusableSampleError(
                    f"{printable(file.name)} is a clip itself, not a frame; list it as a sample"
                )
            yield image

    def check_headers(self) -> None:
        for file in self._files:
            with self._still(file):
                pass

    def _picture(self, position: int) -> Picture:
        with self._still(self._files[position]) as image:
            return image.read(image.pages[0])


class _PagesClip(DecodedClip):
    """A TIFF stack, or a still as its one frame."""

    def __init__(self, image: ImageFile) -> None:
        self._image = image
        self.numbers = range(len(image.pages)) if image.pages[1:] else frame_numbers([image.file])
        if image.cut_short:
            self.notes = (f"the stack breaks off after page {len(self)}, so it may be cut short",)

    def _picture(self, position: int) -> Picture:
        try:
            return self._image.read(self._image.pages[position])
        except UnusableSampleError as error:
            if position and self._image.cut_short:
                raise self._end_at(position) from error
            raise


@contextlib.contextmanager
def _image_in(file: Path) -> Iterator[ImageFile | None]:
    """The still or stack that a file holds, by its content. None stands for anything else."""
    check_file(file)
    with file.open("rb") as stream:
        if suffix(file.name) in MOTION_JPEG_SUFFIXES or not images.starts_as_image(stream):
            yield None
        else:
            image = ImageFile(file, stream)
            yield None if image.is_animation else image


def _video(file: Path) -> VideoClip:
    try:
        return VideoClip(file)
    except NotAVideoError as error:
        if suffix(file.name) in IMAGE_SUFFIXES:
            raise images.unreadable(file) from error
        raise


def _series_in(folder: Path) -> Series:
    names = image_names(folder)
    if not names:
        raise UnusableSampleError("the folder holds no images")
    check_length(len(names))
    return as_series(names)


@contextlib.contextmanager
def _open_path(path: Path) -> Iterator[Clip]:
    if path.is_dir():
        series = _series_in(path)
        if len(series.names) > 1:
            yield _FolderClip(path, series)
            return
        path /= series.names[0]
    with _image_in(path) as image:
        if image is not None:
            yield _PagesClip(image)
        else:
            with contextlib.closing(_video(path)) as video:
                yield video


@contextlib.contextmanager
def open_clip(source: Path | np.ndarray | Clip) -> Iterator[Clip]:
    """Open a video, an image, a folder of frames, or frames as (T, H, W) or RGB (T, H, W, 3).

    A file is read by its content, whatever its suffix.

    Raises:
        UnusableSampleError: if the source cannot be read, then or while the clip is open.
    """
    try:
        if isinstance(source, Clip):
            yield source
        elif isinstance(source, np.ndarray):
            yield ArrayClip(source)
        else:
            with _open_path(source) as clip:
                yield clip
    except OSError as error:
        name = printable(Path(error.filename).name) if error.filename else "it"
        raise UnusableSampleError(f"{name} cannot be opened: {error.strerror}") from error


def is_still(source: Path | np.ndarray | Clip) -> bool:
    """Whether the source is one picture and not a clip. Only headers are read.

    A video counts as a clip however short it is. A file that cannot be read goes by its suffix.
    """
    if not isinstance(source, Path):
        return len(source) == 1
    try:
        files = [source / name for name in image_names(source)] if source.is_dir() else [source]
        if len(files) != 1:
            return False
        with _image_in(files[0]) as image:
            return image is not None and len(image.pages) == 1
    except OSError, UnusableSampleError:
        return suffix(source.name) in IMAGE_SUFFIXES
