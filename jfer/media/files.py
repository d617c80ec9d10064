"""Listing folders as people see them, and finding a dataset's parts in whatever they unpacked."""

import contextlib
import dataclasses
import os
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from natsort import natsorted, ns

from jfer.errors import UnusableSampleError
from jfer.media.frame_order import as_series
from jfer.media.frame_order import is_one_series as is_one_series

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
_TABLE_SUFFIXES = MANIFEST_SUFFIXES | {".lst", ".txt"}

_STRAY = re.compile(r"(\.|~\$).*|__macosx|thumbs\.db|desktop\.ini|@eadir", re.I | re.S)
_NUMBERED = re.compile(r"(sub|s)?\d+", re.I)
_DEEPEST = 5
_MOST_FOLDERS = 3000
_MOST_BRANCHES = 100


class Listing(NamedTuple):
    """Names in natural order, without what operating systems and Excel leave behind."""

    folders: list[str]
    files: list[str]


def printable(name: object) -> str:
    """Text that can be saved, even of a file name that is not valid in the system's encoding."""
    return str(name).encode(errors="surrogateescape").decode(errors="backslashreplace")


def suffix(name: str) -> str:
    return name[name.rfind(".") :].casefold()


def folded(name: str) -> str:
    """The same for names that Windows and macOS take to be the same."""
    return unicodedata.normalize("NFC", name).casefold()


def unpadded(name: str) -> str:
    """The same for `S01_ne_01` and `s1_ne_1`."""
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


@dataclasses.dataclass(frozen=True)
class Tree:
    """The upper folders below `root`, nearest first. It stops at subjects and clips."""

    root: Path
    listings: dict[Path, Listing]

    @classmethod
    def of(cls, root: Path) -> Tree:
        listings, queue = {root: list_folder(root)}, [root]
        for folder in queue:
            names = [name for name in listings[folder].folders if not _NUMBERED.fullmatch(name)]
            deep = len(folder.parts) - len(root.parts) >= _DEEPEST
            if deep or len(names) > _MOST_BRANCHES or len(queue) > _MOST_FOLDERS:
                continue
            for name in names:
                with contextlib.suppress(OSError):  # a reader that needs the folder will say so
                    listings[folder / name] = list_folder(folder / name)
                    queue.append(folder / name)
        return cls(root, listings)

    def under(self, root: Path) -> Tree:
        inside = {path: found for path, found in self.listings.items() if path.is_relative_to(root)}
        return Tree(root, inside)

    def folders(self, pattern: str) -> list[Path]:
        return [path for path in self.listings if re.fullmatch(pattern, path.name, re.I)]

    def tables(self, pattern: str) -> list[Path]:
        matches = re.compile(pattern, re.I).fullmatch
        return [
            folder / name
            for folder, listing in self.listings.items()
            for name in listing.files
            if matches(name) and suffix(name) in _TABLE_SUFFIXES
        ]

    def subjects(self, pattern: str) -> dict[Path, list[Path]]:
        """The subjects' folders, by the folder that holds them."""
        found = {
            folder: [folder / name for name in listing.folders if re.fullmatch(pattern, name, re.I)]
            for folder, listing in self.listings.items()
        }
        return {folder: subjects for folder, subjects in found.items() if subjects}
