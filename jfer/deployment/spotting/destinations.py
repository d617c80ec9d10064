"""Where the results of a batch go, under the one rule for `--out`."""

import collections
import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from jfer.deployment.spotting.events import Spotted
from jfer.errors import JferError
from jfer.extraction.cache import CacheFolder
from jfer.media.content import content_digest
from jfer.media.files import folded, printable
from jfer.runtime import cache_folder
from jfer.storage import digest
from jfer.store import outputs
from jfer.types import Progress
lazy from jfer.deployment.spotting.elan import elan_file
lazy from jfer.deployment.spotting.overlay import write_overlay
lazy from jfer.deployment.spotting.page import recording_page

RESULTS = outputs.Contents("search for events", is_exclusive=False)

_LONGEST_NAME = 80


def recording_names(paths: Sequence[Path]) -> list[str]:
    """Each one's stem; for namesakes with their folder's name, and if need be with a number."""
    whole = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100  (links keep their names)
    names = [printable(path.name if path.is_dir() else path.stem)[:_LONGEST_NAME] for path in whole]
    uses = collections.Counter(map(folded, names))
    taken: dict[str, str] = {}
    for path, name in zip(whole, names, strict=True):
        stem = name if uses[folded(name)] == 1 else f"{printable(path.parent.name)[:40]}-{name}"
        name, number = stem, 1
        while folded(name) in taken:
            number += 1
            name = f"{stem}-{number}"
        taken[folded(name)] = name
    return list(taken.values())


def relative_path(path: Path, table: Path | None) -> str:
    """A recording's path as a table holds it: from the table's own folder."""
    if table is None:
        return printable(path)
    try:
        start = table.parent.resolve()
        return printable(Path(os.path.relpath(path.parent.resolve() / path.name, start)).as_posix())
    except ValueError:  # on another drive
        return printable(path.absolute())


def _draw_once(file: Path, spotted: Spotted, draw: Callable[[Path], object]) -> None:
    """Drawing decodes the recording again, so a file that shows the same already is kept."""
    places = [track.eyes.sum(dtype=float) for track in spotted.recording.tracks.people]
    shown = [spotted.path.name, spotted.seconds[-1], places, repr(spotted.events)]
    drawn = digest([file.suffix, content_digest(spotted.path), *shown])
    records = CacheFolder.of(cache_folder(), ["drawn recordings"])
    stored = records.load(drawn)
    if stored and file.exists() and stored["digest"] == content_digest(file):
        return
    with outputs.writing(file, RESULTS) as draft:
        draw(draft)
    records.save(drawn, {"digest": content_digest(file)})


@dataclasses.dataclass(frozen=True)
class Destinations:
    """The two tables, and the folders with a file for each recording. Any may be None."""

    out: Path | None
    traces: Path | None
    pages: Path | None
    video: Path | None
    elan: Path | None

    def _files(self, names: Sequence[str]) -> Iterator[Path]:
        yield from filter(None, (self.out, self.traces))
        for folder, suffix in ((self.pages, "html"), (self.video, "mp4"), (self.elan, "eaf")):
            yield from (folder / f"{name}.{suffix}" for name in names if folder)

    def is_drawn(self, path: Path) -> bool:
        """Whether a file is one of the videos that an earlier search drew."""
        is_there = self.video is not None and path.parent.resolve() == self.video.resolve()
        return is_there and outputs.is_listed(path, RESULTS)

    def check(self, names: Sequence[str]) -> None:
        """Refuse, before any long work, what could not be written at its end."""
        for table in filter(None, (self.out, self.traces)):
            if table.suffix.casefold() != ".csv":
                raise JferError(f"{table} must end in .csv.")
        if self.out and self.traces and self.out.resolve() == self.traces.resolve():
            raise JferError(f"--out and --traces are both {self.out}. Give two files.")
        by_folder = collections.defaultdict(list)
        for file in self._files(names):
            by_folder[file.parent].append(file.name)
        for folder, files in by_folder.items():
            nearest = next(one for one in (folder, *folder.absolute().parents) if one.exists())
            if not nearest.is_dir():
                raise JferError(f"{nearest} is a file, and a folder is needed. Give another.")
            outputs.check_replaceable(folder, RESULTS, files)

    def write_own_files(self, spotted: Spotted, progress: Progress) -> None:
        """Write one recording's page, video and ELAN file."""
        name = spotted.name
        if self.elan:
            outputs.write_files(self.elan, RESULTS, {f"{name}.eaf": elan_file(spotted, self.elan)})
        if self.pages:
            _draw_once(
                self.pages / f"{name}.html",
                spotted,
                lambda draft: draft.write_text(recording_page(spotted), "utf-8"),
            )
        if self.video:
            _draw_once(
                self.video / f"{name}.mp4",
                spotted,
                lambda draft: write_overlay(draft, spotted, progress),
            )
