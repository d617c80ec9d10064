"""Listing folders as people see them, and telling files apart by their names."""

import os
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from natsort import natsorted, ns

from jfer.errors import UnusableSampleError
from jfer.media.frame_order import as_series

IMAGE_SUFFIXES = frozenset(
    """.apng .avif .avifs .bmp .dib .heic .heif .hif .j2k .jfif .jif .jp2 .jpe .jpeg .jpf .jpg .jpx
    .mpo .pbm .pgm .pjpeg .png .pnm .ppm .tif .tiff .webp""".split()  # noqa: SIM905
)
VIDEO_SUFFIXES = frozenset(
    """.264 .265 .3g2 .3gp .asf .avi .dif .divx .dv .f4v .flv .gif .h264 .h265 .hevc .ivf .m1v .m2t
    .m2ts .m2v .m4v .mjpeg .mjpg .mkv .mod .mov .mp4 .mpe .mpeg .mpg .mts .mxf .nut .ogv .qt .rm
    .rmvb .tod .ts .vob .webm .wmv .y4m""".split()  # noqa: SIM905
)
SPREADSHEET_SUFFIXES = frozenset({".ods", ".xls", ".xlsb", ".xlsm", ".xlsx"})
MANIFEST_SUFFIXES = SPREADSHEET_SUFFIXES | {".csv", ".tsv"}

_STRAY = re.compile(r"(\.|~\$).*|__macosx|thumbs\.db|desktop\.ini|@eadir", re.I | re.S)


class Listing(NamedTuple):
    """A folder's contents by name, without what operating systems and Excel leave behind."""

    folders: list[str]
    files: list[str]


def printable(name: object) -> str:
    """Text that can be saved, even of a file name that is not valid in the system's encoding."""
    return str(name).encode(errors="surrogateescape").decode(errors="backslashreplace")


def suffix(name: str) -> str:
    """The name's ending in lower case, such as `.png`. It is much faster than `Path.suffix`."""
    return name[name.rfind(".") :].casefold()


def folded(name: str) -> str:
    """A key that is equal for names that Windows and macOS take to be the same."""
    return unicodedata.normalize("NFC", name).casefold()


def unpadded(name: str) -> str:
    """The name in lower case without leading zeros, so that `S01_ne_01` equals `s1_ne_1`."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", name.casefold())


def _listing(folder: Path) -> Listing:
    folders: list[str] = []
    files: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if not _STRAY.fullmatch(entry.name):
                (folders if entry.is_dir() else files).append(entry.name)
    return Listing(sorted(folders), sorted(files))


def list_folder(folder: Path) -> Listing:
    """The folders and files in a folder, in natural order, less hidden and stray ones."""
    return Listing(*(natsorted(names, alg=ns.IGNORECASE) for names in _listing(folder)))


def image_names(folder: Path) -> list[str]:
    """The names of the images in a folder, sorted as plain text."""
    return [name for name in _listing(folder).files if suffix(name) in IMAGE_SUFFIXES]


def frame_files(folder: Path) -> list[Path]:
    """The images in a folder, in the order that their names mean.

    Names that are not one series stay in natural order. `open_clip` refuses such a folder, so that
    it costs one sample and not the whole dataset.
    """
    names = image_names(folder)
    try:
        names = as_series(names).names
    except UnusableSampleError:
        names = natsorted(names, alg=ns.IGNORECASE)
    return [folder / name for name in names]
