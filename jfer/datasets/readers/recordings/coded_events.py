"""What the datasets of long videos share: a sheet of events, and a source for each video."""

import collections
import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from jfer.datasets.columns import FRAME_COLUMNS, IN_RECORDING, KIND, RECORDING
from jfer.datasets.dataset import Dataset
from jfer.datasets.readers.entries import ListedSample, assemble
from jfer.datasets.tables.cells import number
from jfer.errors import JferError
from jfer.media.annotations import KINDS
from jfer.media.files import frame_files
from jfer.media.opening import frame_numbers


class CodedEvent(NamedTuple):
    """A row of a sheet.

    Attributes:
        where: its place in the sheet.
        video: the name of its recording.
        frames: the onset, apex and offset as written. They count from 1, and 0 is not coded.
        kind: any text that starts with micro or macro.
        cells: its id, subject and any other columns.
    """

    where: str
    video: str
    frames: tuple[str, ...]
    kind: str
    cells: Mapping[str, str]


class Video(NamedTuple):
    """A file or a folder of frames, and whom it shows."""

    source: Path
    subject: str


def _repaired(written: Iterable[str]) -> tuple[dict[str, int], list[str]]:
    """The key frames from 1, and what had to change. Useless ones give a `ValueError`."""
    values = [number(cell or "0") for cell in written]
    onset, apex, offset = map(round, values)
    repairs = []
    if any(abs(value - round(value)) > 1e-6 for value in values):
        repairs.append("its frames are fractions, so they are rounded")
    if onset < 1:
        onset = 1
        repairs.append("its onset is not coded, so the video's first frame is used")
    if offset < 1 < apex:
        offset = apex
        repairs.append("its offset is not coded, so the apex is used")
    if offset <= onset:
        raise ValueError
    if onset <= apex <= offset:
        return {"onset": onset, "apex": apex, "offset": offset}, repairs
    cause = "is not coded" if apex < 1 else "lies outside the event"
    return {"onset": onset, "offset": offset}, [*repairs, f"its apex {cause}, so it has none"]


def _first_number(source: Path) -> int:
    """That of the frame which the sheets call 1."""
    numbers = frame_numbers(frame_files(source)) if source.is_dir() else ()
    return numbers[0] if numbers else 0


def read_events(
    layout: str,
    sheet: Path,
    events: Iterable[CodedEvent],
    videos: Mapping[str, Video],
    fps: int,
    *,
    as_recordings: bool,
    are_file_numbers: bool = False,
) -> Dataset:
    """A sample for each event, and `as_recordings` also for each video that has none.

    With `are_file_numbers`, the sheet's frames are the numbers in the files' names.
    """
    if not videos:
        raise JferError(
            f"{sheet.parent} holds no videos for the events in {sheet.name}. "
            "Unpack the videos or their folders of frames into the same folder."
        )
    first_number = functools.cache(_first_number)
    entries, notes, uses = [], [], collections.Counter[str]()
    for event in events:
        video, name = videos.get(event.video), event.cells["id"]
        kind = next((one for one in KINDS if event.kind.casefold().startswith(one)), "")
        unusable = "" if video else f"no frames were found for {event.where}"
        try:
            keys, repairs = _repaired(event.frames)
        except ValueError:
            keys, repairs = {}, []
            unusable = f"{event.where} has no onset before an offset"
        uses[name] += 1
        if uses[name] > 1:
            name = f"{name}#{uses[name]}"
            repairs.append(f"its name is used twice, so it is called {name}")
        notes += [f"{event.where}: {'; '.join(repairs)}."] if repairs else []
        shift = first_number(video.source) - 1 if video and not are_file_numbers else 0
        frames = {key: str(keys[key] + shift) for key in FRAME_COLUMNS if key in keys}
        cells = {**event.cells, **frames, "id": name, KIND: kind, RECORDING: event.video}
        cells |= {"fps": str(fps), IN_RECORDING: "yes"}
        entries.append(ListedSample(video and video.source, cells, event.where, unusable))

    coded = {entry.cells[RECORDING] for entry in entries}
    for name, video in videos.items():
        if as_recordings and name not in coded:
            cells = {"id": name, RECORDING: name, "subject": video.subject, "fps": str(fps)}
            entries.append(ListedSample(video.source, cells))
    return assemble(layout, entries, protocol="loso").noting(*notes)
