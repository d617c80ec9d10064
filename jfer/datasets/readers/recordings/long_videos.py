"""CAS(ME)², SAMM Long Videos, and the whole recordings of CAS(ME)³ part A."""

import re
from collections.abc import Iterator
from pathlib import Path

from jfer.datasets.dataset import Dataset
from jfer.datasets.readers.folder_tree import FolderTree
from jfer.datasets.readers.micro import casme3
from jfer.datasets.readers.micro.coded_clips import emotion_of
from jfer.datasets.readers.recordings.coded_events import CodedEvent, Video, read_events
from jfer.datasets.tables.sheets import read_table, read_tabs
from jfer.errors import JferError
from jfer.media.files import VIDEO_SUFFIXES, list_folder, printable, suffix

CASME_SQ_SHEET, CASME_SQ_SUBJECT = r"(cas.*)?code.?final.*|casme.?sq.*", r"s\d\d"
SAMM_LV_SHEET, SAMM_LV_VIDEO = r"samm.?(long.?videos?|lv).*", r"\d{3}_\d+"

_KEYS = ("onset", "apex", "offset")
_CASME_SQ_COLUMNS = 8


def _sources(folder: Path) -> Iterator[Path]:
    """The videos in a folder, and then its folders."""
    listing = list_folder(folder)
    yield from (folder / name for name in listing.files if suffix(name) in VIDEO_SUFFIXES)
    yield from (folder / name for name in listing.folders)


def _casme_sq_videos(tree: FolderTree) -> dict[str, Video]:
    """By the first seven characters, as in `15_0101`, since the rest has typing mistakes."""
    copies = {
        root: {
            source.name[:7]: Video(source, subject.name[1:])
            for subject in subjects
            for source in _sources(subject)
            if re.match(r"\d\d_\d{4}", source.name)
        }
        for root, subjects in tree.subjects(CASME_SQ_SUBJECT).items()
    }
    # Other folders, such as `cropped` and `selectedpic`, have only the events' own frames.
    best = max(copies, key=lambda root: (len(copies[root]), root.name == "rawpic"), default=None)
    return copies[best] if best else {}


def read_casme_sq(tree: FolderTree, sheet: Path, *, as_recordings: bool = False) -> Dataset:
    """Read CAS(ME)². Its sheet has no header, and two more tabs that name the folders."""
    tabs = read_tabs(sheet)
    if len(tabs) < 3:
        raise JferError(
            f"{sheet} lacks the two tabs that name its subjects' and stimuli's folders. "
            "Use the makers' whole workbook."
        )
    subjects = {row[2]: row[0] for row in tabs[1].values() if len(row) > 2}
    stimuli = {row[1]: row[0].zfill(4) for row in tabs[2].values() if len(row) > 1}
    events = []
    for number, row in tabs[0].items():
        coded, name, *frames, units, label, kind = [*row, *[""] * 8][:_CASME_SQ_COLUMNS]
        if coded.isdecimal():
            subject, stimulus = subjects.get(coded, coded), name.partition("_")[0]
            video = f"{subject}_{stimuli.get(stimulus, stimulus)}"
            cells = {"id": f"{subject}/{name}", "subject": subject, "aus": units}
            where = f"{printable(sheet.name)}, row {number}"
            cells["label"] = emotion_of(label)
            events.append(CodedEvent(where, video, tuple(frames), kind, cells))
    videos = _casme_sq_videos(tree)
    return read_events("casme-sq", sheet, events, videos, 30, as_recordings=as_recordings)


def read_samm_lv(tree: FolderTree, sheet: Path, *, as_recordings: bool = False) -> Dataset:
    """Read SAMM Long Videos, in which `006_1_2` is the second event of the video `006_1`."""
    events = []
    for where, row in read_table(sheet, ("filename", "onset", "offset", "type")):
        name = row["filename"]
        cells = {"id": name, "subject": name.partition("_")[0], "aus": row.get("actionunits", "")}
        frames = tuple(row.get(key, "") for key in _KEYS)
        events.append(CodedEvent(where, name.rpartition("_")[0], frames, row["type"], cells))
    videos = {
        source.stem: Video(source, source.stem[:3])
        for folder, listing in reversed(tree.listings.items())
        if any(re.match(SAMM_LV_VIDEO, name) for name in (*listing.folders, *listing.files[:1]))
        and not re.fullmatch(SAMM_LV_VIDEO, folder.name)
        for source in _sources(folder)
        if re.fullmatch(SAMM_LV_VIDEO, source.stem)
    }
    return read_events("samm-lv", sheet, events, videos, 200, as_recordings=as_recordings)


def read_casme3_recordings(tree: FolderTree, sheet: Path) -> Dataset:
    """Read all events of CAS(ME)³ part A, with their objective classes, and its other videos."""
    sheets = [sheet, *tree.tables(casme3.SHEET), *tree.beside().tables(casme3.SHEET)]
    full = next((one for one in sheets if not casme3.is_micro_sheet(one)), None)
    if full is None:
        raise JferError(
            f"{sheet.name} has only the micro-expressions, and whole videos also need the others. "
            "Put CAS(ME)3_part_A_v2.xls beside it."
        )
    events = []
    for where, row in read_table(full, ("subject", "filename", *_KEYS, "expressiontype")):
        video = f"{row['subject']}/{row['filename']}".casefold()
        cells = {"id": f"{video}/{row['onset']}", "subject": row["subject"]}
        cells |= {"aus": row.get("au", ""), "label": casme3.objective_class(row)}
        frames = tuple(row[key] for key in _KEYS)
        events.append(CodedEvent(where, video, frames, row["expressiontype"], cells))
    videos = {
        name: Video(casme3.colour_frames(folder), folder.parent.name)
        for name, folder in casme3.recordings(tree).items()
    }
    return read_events(
        "casme3", full, events, videos, 30, as_recordings=True, are_file_numbers=True
    )
