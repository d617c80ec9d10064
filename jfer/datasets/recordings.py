"""From a dataset with a row per event to one with a row per recording, for spotting."""

import collections
import copy
import os
import re
import urllib.parse
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jfer.datasets.columns import FACE, KIND, RECORDING
from jfer.datasets.dataset import Dataset, Unusable
from jfer.errors import JferError, UnusableSampleError
from jfer.media.annotations import KINDS, kind_of
from jfer.media.files import printable, suffix
from jfer.media.opening import open_clip
from jfer.media.spans import frame_times, nearest_frames

EVENTS, RATE = "events", "frame rate"
"""The columns of a recording's events as `events_text`, and of its frames a second."""

_OF_RECORDING = ("subject", "split", "dataset", "fps", "cropped", "gender", "age")
_EVENT = re.compile(r"(\d{1,9})-(\d{1,9})(?: (micro|macro|\?)(?: (.+))?)?", re.S)
_NO_END = "it needs both an onset and an offset, or a start and an end"


class Interval(NamedTuple):
    """An event's first and last frame, and its kind and label, which may be blank."""

    onset: int
    offset: int
    kind: str = ""
    label: str = ""


def events_text(events: Iterable[Interval]) -> str:
    """Events as one cell of a table.

    >>> events_text([Interval(3, 9, "micro", "joy"), Interval(40, 99, "macro")])
    '3-9 micro joy; 40-99 macro'
    """
    escapes = {ord("%"): "%25", ord(";"): "%3B"}
    return "; ".join(
        f"{onset}-{offset} {kind or '?'} {label.translate(escapes)}".strip()
        for onset, offset, kind, label in events
    )


def parse_events(text: str) -> list[Interval]:
    """The inverse of `events_text`. It raises `ValueError` for other text."""
    events = []
    for part in filter(None, map(str.strip, text.split(";"))):
        match = _EVENT.fullmatch(part)
        if not match or int(match[1]) > int(match[2]):
            raise ValueError(part)
        kind, label = match[3] if match[3] in KINDS else "", urllib.parse.unquote(match[4] or "")
        events.append(Interval(int(match[1]), int(match[2]), kind, label))
    return events


def written_kind(cell: str, place: str) -> str:
    """`micro` or `macro` for a cell that starts so, or blank for a blank one."""
    kind = cell.strip().casefold()[:5]
    if kind and kind not in KINDS:
        raise JferError(f"{place}: the kind is '{cell[:40]}'. Write micro or macro, or nothing.")
    return kind


def is_ready_made(source: Path) -> bool:
    """Whether a recording is an array with a row of features or scores for each frame."""
    return suffix(source.name) == ".npy"


class _Clock(NamedTuple):
    """A recording's frames a second and, if it was opened, each frame's number and time."""

    rate: float
    numbers: np.ndarray | None = None
    times: np.ndarray | None = None

    @classmethod
    def of(cls, source: Path, fps: float | None, *, needs_times: bool) -> _Clock:
        if fps and (is_ready_made(source) or not needs_times):
            return cls(fps)
        times = numbers = None
        if not is_ready_made(source):
            with open_clip(source) as clip:
                times, numbers = frame_times(clip, fps), np.asarray(clip.numbers)
        if times is None or numbers is None or len(times) < 2:
            raise UnusableSampleError("it has no frame rate; give one in the column 'fps'")
        return cls(float((numbers[-1] - numbers[0]) / times[-1]), numbers, times)

    def frame_at(self, seconds: float) -> int:
        if self.times is None or self.numbers is None or seconds > self.times[-1] + 2 / self.rate:
            return round(seconds * self.rate)
        return int(self.numbers[nearest_frames(self.times, seconds)])

    def duration(self, onset: int, offset: int) -> float:
        if self.times is None or self.numbers is None or offset > self.numbers[-1]:
            return (offset - onset + 1) / self.rate
        start, end = np.interp([onset, offset], self.numbers, self.times)
        return float(end - start) * (offset - onset + 1) / max(offset - onset, 1)


def _interval(dataset: Dataset, row: int, clock: _Clock) -> Interval | None:
    """None for a row that only names a video."""
    onset, _, offset, start, end = dataset.key_frames(row)
    onset = clock.frame_at(start) if onset is None and start is not None else onset
    offset = clock.frame_at(end) if offset is None and end is not None else offset
    if onset is None and offset is None:
        return None
    place = dataset.place(row)
    if onset is None or offset is None:
        raise JferError(f"{place}: {_NO_END}. Leave both blank if nothing happens in the video.")
    if onset > offset:
        raise JferError(f"{place}: the onset is after the offset. Correct either.")
    if clock.numbers is not None and onset > clock.numbers[-1]:
        raise JferError(
            f"{place}: the onset is frame {onset}, and the video ends at {clock.numbers[-1]}. "
            "Correct it, or the path."
        )
    kind = written_kind(_other_cell(dataset, KIND, row), place)
    kind = kind or kind_of(clock.duration(onset, offset))
    return Interval(onset, offset, kind, str(dataset.labels[row]))


def _other_cell(dataset: Dataset, column: str, row: int) -> str:
    return str(dataset.other_columns[column][row]) if column in dataset.other_columns else ""


def _shared_cells(dataset: Dataset, rows: Sequence[int]) -> dict[str, str]:
    cells = {}
    for key in (key for key in _OF_RECORDING if key in dataset.columns):
        given = {str(dataset.columns[key][row]): row for row in rows if dataset.columns[key][row]}
        if len(given) > 1:
            (first, _), (second, row) = list(given.items())[:2]
            several = " For several people in a video, add the columns face and box."
            raise JferError(
                f"{dataset.place(row)}: the {key} is '{second}', and '{first}' elsewhere in the "
                f"same video. Make them equal.{several * (key == 'subject')}"
            )
        cells[key] = next(iter(given), "")
    return cells


def _recording(dataset: Dataset, rows: Sequence[int]) -> tuple[dict[str, str], str]:
    """The cells of one face in one video, and why it cannot be used, if so."""
    cells, source, problem = _shared_cells(dataset, rows), dataset.inputs[rows[0]], ""
    has_times = any(dataset.key_frames(row)[3:] != (None, None) for row in rows)
    try:
        clock = _Clock.of(source, float(cells.get("fps") or 0), needs_times=has_times)
    except UnusableSampleError as error:
        clock, problem = _Clock(30), str(error)  # its events count as missed, at any rate
    events = {row: _interval(dataset, row, clock) for row in rows}
    cells[EVENTS] = events_text(sorted(filter(None, events.values())))
    cells[RATE] = f"{clock.rate:.6g}"
    cells[FACE] = _other_cell(dataset, FACE, rows[0])
    for row, event in events.items():
        # The box says which face is meant, and the apex in which frame it lies there.
        if event and dataset.hints(row).box:
            cells |= {"box": dataset.columns["box"][row], "apex": str(event.onset)}
            break
    return cells, problem


def _lost(dataset: Dataset, present: Iterable[str]) -> tuple[Unusable, ...]:
    """The recordings of a sheet whose frames are absent, with the events that it gives them."""
    by_video, known = collections.defaultdict(list), {"", *present}
    for sample in dataset.unusable:
        if sample.cells.get(RECORDING, "") not in known and sample.cells.get("onset"):
            by_video[sample.cells[RECORDING]].append(sample)

    def interval(sample: Unusable) -> Interval:
        cells = sample.cells
        return Interval(
            int(cells["onset"]), int(cells["offset"]), cells.get(KIND, ""), sample.label
        )

    return tuple(
        samples[0]._replace(id=video, cells={EVENTS: events_text(map(interval, samples))})
        for video, samples in by_video.items()
    )


def _video_names(dataset: Dataset) -> list[str]:
    """As the reader names them, or else by their paths below the folder that holds them all."""
    if RECORDING in dataset.other_columns:
        return dataset.other_columns[RECORDING].tolist()
    whole = {path: Path(os.path.abspath(path)) for path in set(dataset.inputs)}  # noqa: PTH100
    root = os.path.commonpath([path.parent for path in whole.values()])
    return [printable(whole[path].relative_to(root).as_posix()) for path in dataset.inputs]


def by_recording(dataset: Dataset) -> Dataset:
    """A sample for each video, or for each of its faces if the column `face` tells several apart.

    The columns `EVENTS` and `RATE` hold what its rows said. A row with no onset adds no event.
    """
    if not len(dataset):
        return dataset
    if dataset.stage != "files" or not dataset.columns.keys() & {"onset", "start"}:
        raise JferError(
            f"{dataset.name} marks no events in whole recordings. task=spotting needs a table "
            "with path, subject, onset and offset, or a dataset of long videos."
        )
    videos = _video_names(dataset)
    rows_of: dict[str, dict[str, list[int]]] = {}
    for row, video in enumerate(videos):
        rows_of.setdefault(video, {}).setdefault(_other_cell(dataset, FACE, row), []).append(row)

    recordings: list[Mapping[str, str]] = []
    firsts, problems = [], dict[int, str]()
    for video, by_face in rows_of.items():
        if "" in by_face and len(by_face) == 2:  # rows that were added by hand, for its one face
            unnumbered = by_face.pop("")
            next(iter(by_face.values())).extend(unnumbered)
        if "" in by_face and len(by_face) > 1:
            place = dataset.place(by_face[""][0])
            raise JferError(f"{place}: the face is blank, and {video} has several. Fill it in.")
        for face, rows in by_face.items():
            cells, problem = _recording(dataset, rows)
            problems |= {len(recordings): problem} if problem else {}
            recordings.append(cells | {"id": f"{video}#face{face}" if len(by_face) > 1 else video})
            firsts.append(rows[0])
    keys = dict.fromkeys(["label", *(key for cells in recordings for key in cells)])
    columns = {key: np.array([cells.get(key, "") for cells in recordings], str) for key in keys}
    return copy.replace(
        dataset,
        inputs=dataset.inputs[firsts],
        columns=columns,
        other_columns={RECORDING: np.array(videos, object)[firsts]},
        unusable=_lost(dataset, videos),
        class_sets={},
        whole=None,
        source_rows=None,
    ).without(problems)
