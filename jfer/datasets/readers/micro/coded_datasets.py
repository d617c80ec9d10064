"""CASME, CASME II, SAMM, MMEW and 4DME: what is particular to each one's sheet and folders.

- CASME's sheet has any name that starts with `casme`, holds all clips, and has the columns Subject,
  Filename, OnsetF, ApexF1, OffsetF, AU and Emotion. Its frames count as 60 a second.
- CASME II and SAMM count as 200 frames a second. SAMM's class `Other` is named `others`.
- MMEW's sheet has Subject, Filename, OnsetFrame, ApexFrame, OffsetFrame, Action Units and Estimated
  Emotion. Its frames count as 90 a second.
- 4DME's has sub_ID, fold_name, Onset, Apex, Offset, AUs, Emotion, and a column for each unit. Its
  frames count as 60 a second. Its class set `all` adds pairs, such as `positive+repression`.
"""

import copy
from collections.abc import Mapping
from pathlib import Path

from jfer.datasets.dataset import Dataset
from jfer.datasets.readers.entries import labels_without
from jfer.datasets.readers.folder_tree import FolderTree
from jfer.datasets.readers.micro.coded_clips import ClipFolders, clip_key, read_clips, read_sheet
from jfer.datasets.tables.sheets import Sheet, read_table

CASME = ClipFolders("casme", r"casme(?![\W_]?(2|3|ii|sq)).*", r"sub\d+", fps=60)
CASME2 = ClipFolders("casme2", r"casme.?(2|ii).*coding.*", r"sub\d+", fps=200)
SAMM = ClipFolders("samm", r"samm(?!.?(long|lv)).*(facs|codes).*", r"\d{1,3}", fps=200, digits=3)
MMEW = ClipFolders("mmew", r"mmew.micro.*", r"[a-z]+", fps=90, by_emotion=True)
FOURDME = ClipFolders("4dme", r"4dme.*label.*micro.*", r"[a-z_]*\d+(_\w+)?", fps=60)

_COLUMNS = ("subject", "filename", "onsetframe", "offsetframe", "estimatedemotion")
_OBJECTIVE_SHEET = r"casme.*objective.*"
_CASME_HEADERS = frozendict(
    onsetf="onsetframe",
    apexf1="apexframe",
    offsetf="offsetframe",
    au="actionunits",
    emotion="estimatedemotion",
)
_4DME_HEADERS = frozendict(
    sub_id="subject",
    fold_name="filename",
    onset="onsetframe",
    apex="apexframe",
    offset="offsetframe",
    aus="actionunits",
    emotion="estimatedemotion",
)


def _objective_sets(dataset: Dataset, table: Sheet, column: str) -> dict[str, dict[str, str]]:
    coded = {clip_key(row["subject"], row["filename"]): row[column] for _, row in table}
    labels = {name: coded.get(clip_key(*name.split("/", 1)), "") for name in dataset.ids.tolist()}
    return {
        "objective": {name: label for name, label in labels.items() if label in set("1234567")},
        "megc2018": {name: label for name, label in labels.items() if label in set("12345")},
    }


def read_casme(tree: FolderTree, sheet: Path, *, as_cd6me: bool = False) -> Dataset:
    """Read CASME by its sheet. Of its two apexes, the first is used."""
    table = read_sheet(sheet, ("subject", "filename", *_CASME_HEADERS), _CASME_HEADERS)
    # Its coders write a stroke where an expression outlasts the clip.
    offsets = ["" if cell in ("\\", "/") else cell for cell in table.columns["offsetframe"]]
    table = copy.replace(table, columns={**table.columns, "offsetframe": offsets})
    return read_clips(CASME, tree, table, as_cd6me=as_cd6me)


def read_casme2(tree: FolderTree, sheet: Path, *, as_cd6me: bool = False) -> Dataset:
    """Read CASME II by its coding sheet, with the objective classes if their sheet is there."""
    dataset = read_clips(CASME2, tree, read_table(sheet, _COLUMNS), as_cd6me=as_cd6me)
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


def read_samm(tree: FolderTree, sheet: Path, *, as_cd6me: bool = False) -> Dataset:
    """Read SAMM by its sheet of FACS codes."""
    table = read_table(sheet, _COLUMNS)
    dataset = read_clips(SAMM, tree, table, as_cd6me=as_cd6me)
    sets = {"standard": labels_without(dataset, "disgust", "fear", "sadness")}
    if "objectiveclasses" in table.columns:
        sets |= _objective_sets(dataset, table, "objectiveclasses")
    return copy.replace(dataset, class_sets=sets)


def read_mmew(tree: FolderTree, sheet: Path, *, as_cd6me: bool = False) -> Dataset:
    """Read MMEW's micro-expressions. Its macro-expressions have clips of the same names."""
    micro = tree.folders("micro.expressions?")
    tree = FolderTree(tree.root, tree.under(micro[0]).listings) if micro else tree
    return read_clips(MMEW, tree, read_table(sheet, _COLUMNS), as_cd6me=as_cd6me)


def read_4dme(tree: FolderTree, sheet: Path, *, as_cd6me: bool = False) -> Dataset:
    """Read 4DME's grey videos of micro-expressions. A clip may have two emotions as its label."""
    table = read_sheet(sheet, tuple(_4DME_HEADERS), _4DME_HEADERS)
    dataset = read_clips(FOURDME, tree, table, as_cd6me=as_cd6me)
    mixed = {label for label in dataset.labels.tolist() if "+" in label}
    return copy.replace(dataset, class_sets={"standard": labels_without(dataset, *mixed)})
