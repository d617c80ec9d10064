"""Events that were exported from BORIS, either aggregated or as a row for each start and stop."""

import functools
from collections.abc import Iterator
from pathlib import Path

from jfer.datasets.dataset import Dataset
from jfer.datasets.readers.recordings.marked import Mark, find_video, read_marks
from jfer.datasets.tables.sheets import Sheet, read_table
from jfer.errors import JferError

_MEDIA = ("mediafilename", "mediafilepath", "mediafile")
_NOBODY = "no focal subject"


def _column_of(header: str) -> str:
    return "media" if header in _MEDIA else header if header == "behavior" else ""


def boris_table(file: Path) -> Sheet | None:
    """The file's table, if it is such an export."""
    try:
        table = read_table(file, ("behavior", "media"), _column_of)
    except JferError:
        return None
    return (
        table
        if "time" in table.columns or {"start(s)", "stop(s)"} <= table.columns.keys()
        else None
    )


def _marks(table: Sheet) -> Iterator[Mark]:
    media = next(header for header in _MEDIA if header in table.columns)
    video_of = functools.cache(lambda link: find_video([link], table.path))
    links: dict[str, str] = {}
    begun: dict[tuple[str, ...], Mark] = {}
    for where, row in table:
        observation, link = row.get("observationid", ""), row[media]
        if links.setdefault(observation, link) != link:
            raise JferError(
                f"{where}: the observation has several videos, whose times BORIS adds up. "
                "Make an observation of each video."
            )
        subject = "" if row.get("subject", "").casefold() == _NOBODY else row.get("subject", "")
        mark = Mark(where, video_of(link), subject, text=row["behavior"])
        status = (row.get("status") or row.get("behaviortype", "")).casefold()
        key = observation, subject, row["behavior"]
        if status.startswith("point"):
            yield mark._replace(unusable=f"{where} is a point, with no start and stop")
        elif "start(s)" in row:
            yield mark._replace(start=row["start(s)"] or "?", end=row["stop(s)"] or "?")
        elif status == "start":
            if key in begun:
                yield begun[key]
            begun[key] = mark._replace(start=row["time"], unusable=f"{where} never stops")
        elif key in begun:
            yield begun.pop(key)._replace(end=row["time"] or "?", unusable="")
        else:
            yield mark._replace(unusable=f"{where} stops what has not started")
    yield from begun.values()


def read_boris(table: Sheet, *, as_recordings: bool = False) -> Dataset:
    """Read the states as events, with their behaviours as labels."""
    return read_marks("boris", table.path.stem, list(_marks(table)), as_recordings=as_recordings)
