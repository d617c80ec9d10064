"""Micro-expression datasets: a coding sheet, and a folder of frames for each of its rows.

Of several copies of the frames, one that fits the sheet's frame numbers is read and named in a
note: the fullest, and of equal ones the cropped. A clip whose folder lacks the coded onset or
offset is used as far as it goes. A folder that the numbers do not fit, such as a resampled one, is
used whole and without them. Both get a note, as does a clip with no usable apex.
"""

import copy
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from jfer.datasets.columns import FRAME_COLUMNS
from jfer.datasets.dataset import Dataset
from jfer.datasets.readers.entries import ListedSample, assemble
from jfer.datasets.readers.folder_tree import FolderTree
from jfer.datasets.readers.micro.corrections import corrected
from jfer.datasets.tables.cells import frame_number, is_missing
from jfer.datasets.tables.sheets import Sheet, read_table
from jfer.errors import JferError
from jfer.media.files import frame_files, list_folder, unpadded
from jfer.media.opening import frame_numbers

_CROPS_FOLDER = "gray_micro_crop"  # of 4DME
_MAKERS_FOLDERS = r"cropped|casme.?2?.?raw(.?selected)?|samm|gray_micro(_crop)?"
_USUAL_NAMES = frozendict(other="others", happy="happiness", sad="sadness")
_PROBES = 20

type _ClipKey = tuple[str, str]


class ClipFolders(NamedTuple):
    """How a dataset names its sheet and its folders.

    Attributes:
        name: of the dataset.
        sheet: a pattern for the sheet's file name.
        parents: a pattern for the folders that hold the clips' folders.
        fps: the camera's frame rate.
        digits: to which a subject's number is padded.
        by_emotion: whether those parents are emotions, and not subjects.
    """

    name: str
    sheet: str
    parents: str
    fps: int
    digits: int = 2
    by_emotion: bool = False

    def key(self, parent: str, clip: str) -> _ClipKey:
        """What a clip's row and its folder have in common."""
        return clip_key("" if self.by_emotion else parent, clip)


def read_sheet(path: Path, required: Sequence[str], renamed: Mapping[str, str]) -> Sheet:
    """Read a sheet, and give some columns the headers that they have in CASME II's."""
    table = read_table(path, required)
    columns = {renamed.get(header, header): cells for header, cells in table.columns.items()}
    return copy.replace(table, columns=columns)


def emotion_of(cell: str) -> str:
    """A sheet's emotion under the name that the other datasets give it."""
    label = "" if is_missing(cell, "label") else cell.casefold()
    return _USUAL_NAMES.get(label, label)


def clip_key(subject: str, clip: str) -> tuple[str, str]:
    """A key that is equal however sheets and folders write the subject: `sub01`, `01` or `1`."""
    return unpadded(subject).removeprefix("sub").removeprefix("s"), unpadded(clip)


def are_crops(frames: list[Path]) -> bool:
    """Whether the frames, or the folder of their copy, are named as the makers name crops."""
    return bool(frames) and (
        frames[0].name.casefold().startswith("reg_") or _CROPS_FOLDER in frames[0].parts[-4:]
    )


class _Copy(NamedTuple):
    """One copy of the dataset's frames."""

    root: Path
    folders: dict[_ClipKey, Path]
    fits: bool  # whether the sheet's frame numbers are this copy's


def coded_frames(row: Mapping[str, str]) -> dict[str, int]:
    """The row's key frames that can be read."""
    coded = {}
    for key in FRAME_COLUMNS:
        try:
            coded[key] = int(frame_number(row.get(f"{key}frame", "")))
        except ValueError:  # reported with the row's other cells
            continue
    return coded


def _fitted(coded: Mapping[str, int], numbers: Sequence[int]) -> tuple[dict[str, int], str] | None:
    """The key frames in a folder that holds one clip, and what changed. None if they do not fit."""
    if not (numbers and coded.keys() >= {"onset", "offset"}):
        return dict(coded), ""
    onset, offset, first, last = coded["onset"], coded["offset"], numbers[0], numbers[-1]
    if first <= onset < offset <= last:
        return dict(coded), ""
    if first <= 1 and last - first == offset - onset:
        shifted = {key: number + first - onset for key, number in coded.items()}
        return shifted, "so they count as renumbered"
    start, stop = max(onset, first), min(offset, last)
    # Frames that count from 1 and end early were resampled, unless only the last few are absent.
    resampled = first <= 1 and stop - start < 0.9 * (offset - onset)
    if start >= stop or resampled:
        return None
    return {**coded, "onset": start, "offset": stop}, f"so {start} to {stop} are used"


def _fits(folders: Mapping[_ClipKey, Path], coded: Mapping[_ClipKey, dict[str, int]]) -> bool:
    """Whether the sheet fits at least half of some clips that are spread over a copy."""
    probes = list(folders)[:: max(1, len(folders) // _PROBES)]
    numbers = {key: frame_numbers(frame_files(folders[key])) for key in probes}
    ranges = {(found[0], found[-1]) for found in numbers.values() if found}
    spans = {(coded[key].get("onset"), coded[key].get("offset")) for key in probes}
    if len(spans) >= 5 and len(ranges) == 1:  # every clip was resampled to one length
        return False
    fitting = sum(bool(numbers[key]) and bool(_fitted(coded[key], numbers[key])) for key in probes)
    return 2 * fitting >= len(probes)


def _copies(layout: ClipFolders, tree: FolderTree, table: Sheet) -> list[_Copy]:
    """The copies of the frames, best first: one that fits the sheet, the fullest, the cropped."""
    coded = {layout.key(row["subject"], row["filename"]): coded_frames(row) for _, row in table}
    copies = []
    for root, subjects in tree.subjects(layout.parents).items():
        folders = {
            layout.key(subject.name, clip): subject / clip
            for subject in subjects
            for clip in list_folder(subject).folders
            if layout.key(subject.name, clip) in coded
        }
        if folders:
            copies.append(_Copy(root, folders, _fits(folders, coded)))
    if not copies:
        first = (
            "/".join(table.columns[key][0] for key in ("subject", "filename")) if coded else "none"
        )
        raise JferError(
            f"{tree.root} holds no frames for the clips in {table.path.name} (the first: {first}). "
            "Unpack the folders of frames, one per subject, into the same folder."
        )

    def rank(one: _Copy) -> tuple[int, ...]:
        key, folder = next(iter(one.folders.items()))
        frames = frame_files(folder)
        as_coded = _fitted(coded[key], frame_numbers(frames)) == (coded[key], "")
        is_makers = bool(re.fullmatch(_MAKERS_FOLDERS, one.root.name, re.I))
        return one.fits, len(one.folders), are_crops(frames), as_coded, is_makers

    return sorted(copies, key=rank, reverse=True)


def _key_frames(
    row: Mapping[str, str], frames: list[Path], copy_fits: bool
) -> tuple[dict[str, str], str]:
    """The cells of a row's key frames, and what had to change for them to fit its folder."""
    cells = {key: row.get(f"{key}frame", "") for key in FRAME_COLUMNS}
    coded, numbers = coded_frames(row), frame_numbers(frames)
    if not (numbers and coded.keys() >= {"onset", "offset"}):
        return cells, ""
    found = (
        f"frames {coded['onset']} to {coded['offset']} are coded, "
        f"but the folder has {numbers[0]} to {numbers[-1]}"
    )
    fitted = _fitted(coded, numbers) if copy_fits else None
    if fitted is None:
        return {}, f"{found}, so the whole folder is used without the sheet's frame numbers"
    keys, change = fitted
    cells |= {key: str(number) for key, number in keys.items()}
    return cells, f"{found}, {change}" if change else ""


def _cells(layout: ClipFolders, row: Mapping[str, str]) -> dict[str, str]:
    """What a row says besides its key frames."""
    session, _ = clip_key(row["subject"], row["filename"])
    session = session.zfill(layout.digits) if session else ""
    subject = session.partition("_")[0]  # so that two sessions, as in S04_1st, are one person
    return {
        "id": f"{session}/{row['filename']}",
        "label": emotion_of(row["estimatedemotion"]),
        "subject": subject.zfill(layout.digits) if subject else "",
        "aus": row.get("actionunits", ""),
        "fps": str(layout.fps),
        # 4DME also has a column for each unit, which says whether it is present.
        **{f"{header}_c": cell for header, cell in row.items() if re.fullmatch(r"au\d+", header)},
    }


def read_clips(layout: ClipFolders, tree: FolderTree, table: Sheet, *, as_cd6me: bool) -> Dataset:
    """Find the frames of each row of a sheet that has CASME II's headers."""
    table, notes = corrected(layout.name, table) if as_cd6me else (table, [])
    chosen, *others = _copies(layout, tree, table)
    entries = []
    if others:
        names = [str(one.root.relative_to(tree.root.parent)) for one in (chosen, *others)]
        notes.append(
            f"The frames in {names[0]} are read, and not those in {' or '.join(names[1:])}. "
            "To read another copy, give its folder."
        )
    for where, row in table:
        folder = chosen.folders.get(layout.key(row["subject"], row["filename"]))
        frames = frame_files(folder) if folder else []
        keys, change = _key_frames(row, frames, chosen.fits)
        if change:
            notes.append(f"{where}: {change}.")
        cells = _cells(layout, row) | {"cropped": "yes" if are_crops(frames) else ""}
        unusable = "" if frames else f"no frames were found for {where}"
        entries.append(ListedSample(folder, cells | keys, where, unusable))
    return assemble(layout.name, entries, protocol="loso").noting(*notes)
