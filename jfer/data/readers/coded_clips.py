"""CASME II and SAMM: a coding sheet, and a folder of frames for each of its rows."""

import copy
from collections.abc import Mapping
from pathlib import Path

from jfer.data.dataset import Dataset, KeyFrames
from jfer.data.files import Tree, frame_files, list_folder, unpadded
from jfer.data.media import frame_numbers
from jfer.data.readers.entries import Entry, assemble, labels_without
from jfer.data.tables import Table, read_table
from jfer.errors import JferError

CASME2_SHEET = r"casme.?(2|ii).*coding.*"
SAMM_SHEET = r"samm.*(facs|codes).*"

_COLUMNS = ("subject", "filename", "onsetframe", "offsetframe", "estimatedemotion")
_OBJECTIVE_SHEET = r"casme.*objective.*"


def clip_key(subject: str, clip: str) -> tuple[str, str]:
    """The same for a clip however sheets and folders write it: `sub01`, `01` or `1`."""
    return unpadded(subject).removeprefix("sub").removeprefix("s"), unpadded(clip)


def are_crops(frames: list[Path]) -> bool:
    """CASME II and SMIC name their registered crops alike."""
    return bool(frames) and frames[0].name.casefold().startswith("reg_")


def _clip_folders(tree: Tree, pattern: str, table: Table) -> dict[tuple[str, str], Path]:
    """The folders of one copy of the frames: the fullest, and of two such the cropped one."""
    listed = {clip_key(row["subject"], row["filename"]) for _, row in table}
    copies = [
        {
            key: subject / clip
            for subject in subjects
            for clip in list_folder(subject).folders
            if (key := clip_key(subject.name, clip)) in listed
        }
        for subjects in tree.subjects(pattern).values()
    ]
    if not any(copies):
        first = "/".join(table.columns[key][0] for key in _COLUMNS[:2]) if listed else "none"
        raise JferError(
            f"{tree.root} holds no frames for the clips in {table.path.name} (the first: {first}). "
            "Unpack the folders of frames, one per subject, into the same folder."
        )
    return max(
        filter(None, copies),
        key=lambda copy: (len(copy), are_crops(frame_files(next(iter(copy.values()))))),
    )


def _key_frames(row: Mapping[str, str], frames: list[Path]) -> tuple[dict[str, str], str]:
    """The sheet's key frames, fitted to a folder that holds this clip alone, and what changed."""
    keys = {key: row.get(f"{key}frame", "") for key in KeyFrames._fields}
    if not (frames and keys["onset"].isdecimal() and keys["offset"].isdecimal()):
        return keys, ""
    numbers, onset, offset = frame_numbers(frames), int(keys["onset"]), int(keys["offset"])
    first, last = numbers[0], numbers[-1]
    if first <= onset < offset <= last:
        return keys, ""
    found = f"frames {onset} to {offset} are coded, but the folder has {first} to {last}"
    if first <= 1 and last - first == offset - onset:
        shift = first - onset
        moved = {key: str(int(cell) + shift) for key, cell in keys.items() if cell.isdecimal()}
        return keys | moved, f"{found}, so they count as renumbered"
    start, stop = max(onset, first), min(offset, last)
    start, stop = (start, stop) if start < stop else (first, last)
    return keys | {
        "onset": str(start),
        "offset": str(stop),
    }, f"{found}, so {start} to {stop} are used"


def _read(layout: str, tree: Tree, table: Table, pattern: str, digits: int) -> Dataset:
    folders, entries, notes = _clip_folders(tree, pattern, table), [], []
    for where, row in table:
        key = clip_key(row["subject"], row["filename"])
        subject, folder = key[0] and key[0].zfill(digits), folders.get(key)
        frames = frame_files(folder) if folder else []
        keys, change = _key_frames(row, frames)
        notes += [f"{where}: {change}."] if change else []
        label = row["estimatedemotion"].casefold()
        cells = {
            "id": f"{subject}/{row['filename']}",
            "label": "others" if label == "other" else label,
            "subject": subject,
            "aus": row.get("actionunits", ""),
            "cropped": "yes" if are_crops(frames) else "",
        }
        unusable = "" if frames else f"no frames were found for {where}"
        entries.append(Entry(folder, cells | keys, where, unusable))
    return assemble(layout, entries, protocol="loso").noting(*notes)


def _objective_sets(dataset: Dataset, table: Table, column: str) -> dict[str, dict[str, str]]:
    coded = {clip_key(row["subject"], row["filename"]): row[column] for _, row in table}
    labels = {name: coded.get(clip_key(*name.split("/", 1)), "") for name in dataset.ids.tolist()}
    return {
        "objective": {name: label for name, label in labels.items() if label in set("1234567")},
        "megc2018": {name: label for name, label in labels.items() if label in set("12345")},
    }


def read_casme2(tree: Tree, sheet: Path) -> Dataset:
    dataset = _read("casme2", tree, read_table(sheet, _COLUMNS), r"sub\d+", digits=2)
    sets: dict[str, Mapping[str, str] | str] = {
        "standard": labels_without(dataset, "fear", "sadness")
    }
    if found := tree.tables(_OBJECTIVE_SHEET) or Tree.of(sheet.parent).tables(_OBJECTIVE_SHEET):
        table = read_table(found[0], ("subject", "filename", "objectiveclass"))
        sets |= _objective_sets(dataset, table, "objectiveclass")
    else:
        remedy = f"Put CASME2-ObjectiveClasses.xlsx beside {sheet.name}."
        sets |= dict.fromkeys(("objective", "megc2018"), remedy)
    return copy.replace(dataset, class_sets=sets)


def read_samm(tree: Tree, sheet: Path) -> Dataset:
    table = read_table(sheet, _COLUMNS)
    dataset = _read("samm", tree, table, r"\d{1,3}", digits=3)
    sets = {"standard": labels_without(dataset, "disgust", "fear", "sadness")}
    if "objectiveclasses" in table.columns:
        sets |= _objective_sets(dataset, table, "objectiveclasses")
    return copy.replace(dataset, class_sets=sets)
