"""CAS(ME)³ part A: micro-expressions within long recordings, `spNO.1/a/color/355.jpg`.

A sample's id is the subject, the video and the onset: `spNO.1/a/355`. Frames count as 30 a second.
Where the camera dropped a key frame, the nearest one within the event is used, with a note. `happy`
and `sad` are named `happiness` and `sadness`. The sheet `CAS(ME)3_part_A_v2.xls` has no emotions,
so with it alone the labels are the objective classes.
"""

import bisect
import copy
import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from natsort import natsorted

from jfer.datasets.columns import FRAME_COLUMNS, IN_RECORDING
from jfer.datasets.dataset import Dataset
from jfer.datasets.readers.entries import ListedSample, assemble
from jfer.datasets.readers.folder_tree import FolderTree
from jfer.datasets.readers.micro.coded_clips import coded_frames, emotion_of, read_sheet
from jfer.datasets.readers.micro.corrections import corrected
from jfer.datasets.tables.sheets import Sheet
from jfer.errors import JferError
from jfer.media.files import image_names, list_folder

SHEET = r"cas.?me.?3.*part.?a[\W_].*"
SUBJECT = r"spno\.\d+"

_HEADERS = frozendict(onset="onsetframe", apex="apexframe", offset="offsetframe", au="actionunits")
_OBJECTIVE_CLASSES = ("I", "II", "III", "IV", "V", "VI", "VII")
_FPS = "30"


def is_micro_sheet(sheet: Path) -> bool:
    """Whether it is the sheet of micro-expressions alone, and not that of all events."""
    return bool(re.search(r"part.?a.me", sheet.name, re.I))


def objective_class(row: Mapping[str, str]) -> str:
    """From 1 to 7, or blank."""
    written = row.get("objectiveclass", "")
    return str(_OBJECTIVE_CLASSES.index(written) + 1) if written in _OBJECTIVE_CLASSES else ""


def colour_frames(video: Path) -> Path:
    """The folder of a video's colour frames."""
    return video / "color" if (video / "color").is_dir() else video


def best_sheet(sheets: Sequence[Path]) -> list[Path]:
    """The one to read: the sheet of micro-expressions, which has emotions, in its last edition."""

    def rank(sheet: Path) -> tuple[bool, str]:
        return is_micro_sheet(sheet), sheet.name.casefold()

    return natsorted(sheets, key=rank)[-1:]


def _micro_expressions(sheet: Path) -> Sheet:
    table = read_sheet(sheet, ("subject", "filename", *_HEADERS), _HEADERS)
    kinds = table.columns.get("expressiontype", ["micro"] * len(table.row_numbers))
    return table.only(
        [row for row, kind in enumerate(kinds) if kind.casefold().startswith("micro")]
    )


def recordings(tree: FolderTree) -> dict[str, Path]:
    """Each video's folder. Archives may be unpacked apart, and MEB's cut copies come last."""
    copies = tree.subjects(SUBJECT)
    return {
        f"{subject.name}/{video}".casefold(): subject / video
        for root in sorted(copies, key=lambda root: not root.name.casefold().startswith("me_a"))
        for subject in copies[root]
        for video in list_folder(subject).folders
    }


def _frames_in(video: Path | None) -> tuple[Path | None, list[int]]:
    """The folder of a video's colour frames, and their numbers, which have gaps."""
    if video is None:
        return None, []
    folder = colour_frames(video)
    stems = (name.rpartition(".")[0] for name in image_names(folder))
    return folder, sorted(int(stem) for stem in stems if stem.isdecimal())


def _nearest_present(coded: Mapping[str, int], numbers: Sequence[int]) -> dict[str, int]:
    """The key frames among those that the camera did not drop. Empty if under two are left."""
    start = bisect.bisect_left(numbers, coded["onset"])
    inside = numbers[start : bisect.bisect_right(numbers, coded["offset"])]
    if len(inside) < 2:
        return {}
    keys = {"onset": inside[0], "offset": inside[-1]}
    if "apex" in coded:
        is_inside = coded["onset"] <= coded["apex"] <= coded["offset"]
        nearest = min(inside, key=lambda number: abs(number - coded["apex"]))
        keys["apex"] = nearest if is_inside else coded["apex"]
    return keys


def read_casme3(tree: FolderTree, sheet: Path, *, as_cd6me: bool = False) -> Dataset:
    """Read the micro-expressions in either of the makers' sheets."""
    table = _micro_expressions(sheet)
    table, notes = corrected("casme3", table) if as_cd6me else (table, [])
    videos, frames_in = recordings(tree), functools.lru_cache(maxsize=1)(_frames_in)
    if not videos:
        raise JferError(
            f"{tree.root} holds no frames for the clips in {sheet.name}. "
            "Unpack the subjects' folders, such as spNO.1, into the same folder."
        )
    entries, objective = [], {}
    for where, row in table:
        video = f"{row['subject']}/{row['filename'].casefold()}"
        folder, numbers = frames_in(videos.get(video.casefold()))
        keys = {key: row[f"{key}frame"] for key in FRAME_COLUMNS}
        name, coded = f"{video}/{keys['onset']}", coded_frames(row)
        unusable = "" if numbers else f"no frames were found for {where}"
        if numbers and coded.keys() >= {"onset", "offset"}:
            present = _nearest_present(coded, numbers)
            keys |= {key: str(number) for key, number in present.items()}
            if not present:
                unusable = f"its folder lacks frames {coded['onset']} to {coded['offset']}"
            elif present != coded:
                notes.append(f"{where}: a key frame is absent, so the nearest one is used.")
        if objective_class(row):
            objective[name] = objective_class(row)
        cells = {
            "id": name,
            "label": emotion_of(row["emotion"]) if "emotion" in row else objective.get(name, ""),
            "subject": row["subject"],
            "aus": row["actionunits"],
            "fps": _FPS,
            IN_RECORDING: "yes",
        }
        entries.append(ListedSample(folder, cells | keys, where, unusable))
    if "emotion" not in table.columns:
        notes.append(f"{sheet.name} has no emotions, so the labels are its objective classes.")
    dataset = assemble("casme3", entries, protocol="loso").noting(*notes)
    return copy.replace(dataset, class_sets={"objective": objective} if objective else {})
