"""Finding a dataset's parts in whatever its archives were unpacked into."""

import contextlib
import dataclasses
import re
from pathlib import Path

from jfer.media.files import MANIFEST_SUFFIXES, Listing, list_folder, suffix

_TABLE_SUFFIXES = MANIFEST_SUFFIXES | {".lst", ".txt"}
_NUMBERED = re.compile(r"(sub|s|spno\.)?\d+", re.I)
_DEEPEST = 5
_MOST_FOLDERS = 3000
_MOST_BRANCHES = 100


@dataclasses.dataclass(frozen=True)
class FolderTree:
    """The listings of the upper folders below `root`, nearest first.

    Its searches take regular expressions, which must match a whole name in any letter case.
    """

    root: Path
    listings: dict[Path, Listing]

    @classmethod
    def of(cls, root: Path) -> FolderTree:
        """List the folders below `root`, but not inside subjects, clips or very wide folders."""
        listings, queue = {root: list_folder(root)}, [root]
        for folder in queue:
            names = [name for name in listings[folder].folders if not _NUMBERED.fullmatch(name)]
            is_deep = len(folder.parts) - len(root.parts) >= _DEEPEST
            if is_deep or len(names) > _MOST_BRANCHES or len(queue) > _MOST_FOLDERS:
                continue
            for name in names:
                with contextlib.suppress(OSError):  # a reader that needs the folder will say so
                    listings[folder / name] = list_folder(folder / name)
                    queue.append(folder / name)
        return cls(root, listings)

    def beside(self) -> FolderTree:
        """Only the listing of the folder that holds the root."""
        return FolderTree(self.root.parent, {self.root.parent: list_folder(self.root.parent)})

    def under(self, root: Path) -> FolderTree:
        """The part of this tree that lies in one of its folders."""
        inside = {path: found for path, found in self.listings.items() if path.is_relative_to(root)}
        return FolderTree(root, inside)

    def folders(self, pattern: str) -> list[Path]:
        """The folders whose names match."""
        return [path for path in self.listings if re.fullmatch(pattern, path.name, re.I)]

    def tables(self, pattern: str) -> list[Path]:
        """The spreadsheets and text tables whose names match."""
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
