"""CASME II and SAMM: a coding sheet, and a folder of frames for each of its rows."""

import copy
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from jfer.datasets.columns import FRAME_COLUMNS
from jfer.datasets.dataset import Dataset
from jfer.datasets.readers.entries import ListedSample, assemble, labels_without
from jfer.datasets.readers.folder_tree import FolderTree
from jfer.datasets.tables.cells import frame_number, is_missing
from jfer.datasets.tables.sheets import Sheet, read_table
from jfer.errors import JferError
from jfer.media.files import frame_files, list_folder, unpadded
from jfer.media.opening import frame_numbers

CASME2_SHEET = r"casme.?(2|ii).*coding.*"
SAMM_SHEET = r"samm.*(facs|codes).*"

_COLUMNS = ("subject", "filename", "onsetframe", "offsetframe", "estimatedemotion")
_OBJECTIVE_SHEET = r"casme.*objective.*"
_MAKERS_FOLDERS = r"cropped|casme.?2.?raw(.?selected)?|samm"
_FPS = "200"  # of both datasets
_PROBES = 20

type _ClipKey = tuple[str, str]


def clip_key(subject: str, clip: str) -> tuple[str, str]:
    """A key that is equal however sheets and folders write the subject: `sub01`, `01` or `1`."""
    return unpadded(subject).removeprefix("sub").removeprefix("s"), unpadded(clip)


def are_crops(frames: list[Path]) -> bool:
    """Whether the frames are named as CASME II and SMIC name their registered crops."""
    return bool(frames) and frames[0].name.casefold().startswith("reg_")


class _Copy(NamedTuple):
    """One copy of the dataset's frames."""

    root: Path
    folders: dict[_ClipKey, Path]
    fits: bool  # whether the sheet's frame numbers are this copy's


def _coded_frames(row: Mapping[str, str]) -> dict[str, int]:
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


def _copies(tree: FolderTree, pattern: str, table: Sheet) -> list[_Copy]:
    """The copies of the frames, best first: one that fits the sheet, the fullest, the cropped."""
    coded = {clip_key(row["subject"], row["filename"]): _coded_frames(row) for _, row in table}
    copies = []
    for root, subjects in tree.subjects(pattern).items():
        folders = {
            clip_key(subject.name, clip): subject / clip
            for subject in subjects
            for clip in list_folder(subject).folders
            if clip_key(subject.name, clip) in coded
        }
        if folders:
            copies.append(_Copy(root, folders, _fits(folders, coded)))
    if not copies:
        first = "/".join(table.columns[key][0] for key in _COLUMNS[:2]) if coded else "none"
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
    coded, numbers = _coded_frames(row), frame_numbers(frames)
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


def _read(layout: str, tree: FolderTree, table: Sheet, pattern: str, digits: int) -> Dataset:
    chosen, *others = _copies(tree, pattern, table)
    entries, notes = [], []
    if others:
        names = [str(one.root.relative_to(tree.root.parent)) for one in (chosen, *others)]
        notes.append(
            f"The frames in {names[0]} are read, and not those in {' or '.join(names[1:])}. "
            "To read another copy, give its folder."
        )
    for where, row in table:
        key = clip_key(row["subject"], row["filename"])
        subject = key[0].zfill(digits) if key[0] else ""
        folder = chosen.folders.get(key)
        frames = frame_files(folder) if folder else []
        keys, change = _key_frames(row, frames, chosen.fits)
        if change:
            notes.append(f"{where}: {change}.")
        emotion = row["estimatedemotion"]
        label = "" if is_missing(emotion, "label") else emotion.casefold()
        cells = {
            "id": f"{subject}/{row['filename']}",
            "label": "others" if label == "other" else label,
            "subject": subject,
            "aus": row.get("actionunits", ""),
            "cropped": "yes" if are_crops(frames) else "",
            "fps": _FPS,
        }
        unusable = "" if frames else f"no frames were found for {where}"
        entries.append(ListedSample(folder, cells | keys, where, unusable))
    return assemble(layout, entries, protocol="loso").noting(*notes)


def _objective_sets(dataset: Dataset, table: Sheet, column: str) -> dict[str, dict[str, str]]:
    coded = {clip_key(row["subject"], row["filename"]): row[column] for _, row in table}
    labels = {name: coded.get(clip_key(*name.split("/", 1)), "") for name in dataset.ids.tolist()}
    return {
        "objective": {name: label for name, label in labels.items() if label in set("1234567")},
        "megc2018": {name: label for name, label in labels.items() if label in set("12345")},
    }


def read_casme2(tree: FolderTree, sheet: Path) -> Dataset:
    """Read CASME II by its coding sheet, with the objective classes if their sheet is there."""
    dataset = _read("casme2", tree, read_table(sheet, _COLUMNS), r"sub\d+", digits=2)
    sets: dict[str, Mapping[str, str] | str] = {
        "standard": labels_without(dataset, "fear", "sadness")
    }
    found = tree.tables(_OBJECTIVE_SHEET) or FolderTree.of(sheet.parent).tables(_OBJECTIVE_SHEET)
    if found:
        table = read_table(found[0], ("subject", "filename", "objectiveclass"))
        sets |= _objective_sets(dataset, table, "objectiveclass")
    else:
        remedy = f"Put CASME2-ObjectiveClasses.xlsx beside {sheet.name}."
        sets |= dict.fromkeys(("objective", "megc2018"), remedy)
    return copy.replace(dataset, class_sets=sets)


def read_samm(tree: FolderTree, sheet: Path) -> Dataset:
    """Read SAMM by its sheet of FACS codes."""
    table = read_table(sheet, _COLUMNS)
    dataset = _read("samm", tree, table, r"\d{1,3}", digits=3)
    sets = {"standard": labels_without(dataset, "disgust", "fear", "sadness")}
    if "objectiveclasses" in table.columns:
        sets |= _objective_sets(dataset, table, "objectiveclasses")
    return copy.replace(dataset, class_sets=sets)
