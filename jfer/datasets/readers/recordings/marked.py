"""What the files of annotation programs share: times in seconds, and a link to a video."""

import copy
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from jfer.datasets.columns import KIND, RECORDING
from jfer.datasets.dataset import Dataset
from jfer.datasets.readers.entries import ListedSample, assemble
from jfer.errors import JferError
from jfer.media.files import printable

_KIND_FIRST = re.compile(r"(micro|macro)(?:[\s_-]?expression)?(?:[\s:,_-]+|$)(.*)", re.I | re.S)


class Mark(NamedTuple):
    """One marked event, or with no `start` and `end` a video in which nothing was marked.

    Attributes:
        text: its label, perhaps after `micro` or `macro`.
        cells: any other columns.
    """

    where: str
    video: Path
    subject: str = ""
    start: str = ""
    end: str = ""
    text: str = ""
    cells: frozendict[str, str] = frozendict()
    unusable: str = ""


def find_video(links: Iterable[str], table: Path) -> Path:
    """The first of the links that exists, or else a file of such a name beside the table."""
    written = [link.replace("\\", "/") for link in links if link]
    names = [PureWindowsPath(link).name for link in written]
    for link in (*written, *names):
        if os.path.isfile(table.parent / link):  # noqa: PTH113  (it answers for any name)
            return table.parent / link
    wanted = f"its video, {names[0][:200]}, was not found" if names else "it names no video"
    raise JferError(f"{table}: {wanted}. Put the video in the same folder.")


def read_marks(layout: str, name: str, marks: Sequence[Mark], *, as_recordings: bool) -> Dataset:
    """A sample for each event. Subjects count only if every mark has one."""
    has_subjects = all(mark.subject for mark in marks)
    videos = {mark.video.resolve() for mark in marks}
    root = os.path.commonpath([video.parent for video in videos]) if videos else ""
    entries, uses = [], dict[str, int]()
    for mark in marks:
        if not (mark.start or mark.unusable or as_recordings):
            continue
        video = mark.video.resolve().relative_to(root).as_posix()
        sample = f"{video}#{mark.start}" if mark.start else video
        uses[sample] = uses.get(sample, 0) + 1
        match = _KIND_FIRST.fullmatch(mark.text)
        kind, label = match.groups() if match else ("", mark.text)
        cells = {
            "id": sample if uses[sample] == 1 else f"{sample}#{uses[sample]}",
            "subject": mark.subject if has_subjects else "",
            **{"start": mark.start, "end": mark.end, "label": label},
            **{KIND: kind, RECORDING: video, **mark.cells},
        }
        entries.append(ListedSample(mark.video, cells, mark.where, mark.unusable))
    return copy.replace(assemble("manifest", entries, name=printable(name)), layout=layout)
