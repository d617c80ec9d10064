"""The datasets of long videos, and events from ELAN and BORIS."""

from pathlib import Path

import numpy as np
import openpyxl
import pympi
import pytest
from helpers import write_video
from trees import picture, sheet, text

import jfer
from jfer.config import DataSettings
from jfer.datasets.loading import load_recordings


def read(path):
    dataset = load_recordings(path, DataSettings())
    return dataset, dict(zip(dataset.ids.tolist(), dataset.columns["events"].tolist()))


def frames(folder, prefix="", first=1):
    for number in (first, first + 1):
        picture(Path(folder, f"{prefix}{number:03d}.jpg"))


def test_casme_sq():
    for video in ("s15/15_0101disgustingteeth", "s15/15_0401girlcrash", "s16/16_0101disgustteth"):
        frames(f"data/rawpic/{video}", "img")
    tabs = [
        [
            [1, "disgust1_1", 10, 15, 20, "4+7", "negative", "micro-expression", "disgust"],
            [1, "disgust1_2", 40, 70, 0, 12, "positive", "macro-expression", "happiness"],
            [2, "disgust1_1", 0, 5, 30, 4, "others", "macro-expression", "pain"],
            [2, "anger1_1", 5, 9, 30, 4, "others", "macro-expression", "pain"],
        ],
        [[15, "s15", 1], [16, "s16", 2]],
        [["0101", "disgust1"], ["0401", "anger1"]],
    ]
    book = openpyxl.Workbook(write_only=True)
    for rows in tabs:
        tab = book.create_sheet()
        for row in rows:
            tab.append(row)
    book.save("data/CAS(ME)^2code_final.xlsx")
    dataset, events = read("data")
    assert events == {
        "15_0101": "10-20 micro negative; 40-70 macro positive",
        "16_0101": "1-30 macro others",
        "15_0401": "",
    }
    notes = "\n".join(dataset.notes)
    assert "row 2: its offset is not coded" in notes and "row 3: its onset is not coded" in notes
    ((name, reason),) = dataset.excluded
    assert name == "16/anger1_1" and "row 4" in reason


def test_samm_long_videos():
    frames("data/SAMM_longvideos/006_1", "006_1_", first=0)
    frames("data/SAMM_longvideos/007_2", "007_2_")
    header = ["Subject", "Filename", "Onset", "Apex", "Offset", "Type", "Action Units"]
    rows = [
        ["006", "006_1_1", 566.4, 647.6, 743.2, "Macro", "4(B/C)+7B"],
        ["006", "006_1_2", 900, -1, 970, "Micro - 1/2", 12],
    ]
    sheet("data/SAMM_LongVideos_V3_Release.xlsx", [["Codes"], *[[]] * 8, header, *rows])
    dataset, events = read("data")
    assert events == {"006_1": "565-742 macro; 899-969 micro", "007_2": ""}
    assert dataset.columns["fps"].tolist() == ["200", "200"]
    assert "row 11: its frames are fractions" in dataset.notes[0]
    assert "row 12: its apex is not coded" in dataset.notes[1]


def test_the_long_videos_of_casme3():
    for video in ("spNO.1/a", "spNO.2/b"):
        frames(f"data/part_A/{video}/color", first=0)
    header = ["Subject", "Filename", "Onset", "Apex", "Offset", "AU", "Expression type"]
    rows = [
        ["spNO.1", "a", 37, 63, 65, 4, "Macro-expression", "VII"],
        ["spNO.1", "a", 80, 83, 90, 12, "Micro-expression", "I"],
    ]
    sheet("data/CAS(ME)3_part_A_v2.xlsx", [[*header, "Objective class"], *rows])
    assert read("data")[1] == {"spno.1/a": "37-65 macro 7; 80-90 micro 1", "spno.2/b": ""}


@pytest.fixture
def video():
    """Four seconds at 25 frames a second."""
    return write_video("my talk.avi", np.full((100, 16, 16), 99, np.uint8))


def write_elan(tier):
    document = pympi.Eaf()
    document.add_linked_file("file:///C:/Users/me/my%20talk.avi", mimetype="video/*")
    document.remove_tier("default")
    for name in (tier, "speech"):
        document.add_tier(name, part="Ana")
    document.add_annotation(tier, 400, 720, "joy")
    document.add_annotation(tier, 2000, 2200, "Macro: fear")
    document.add_annotation("speech", 0, 3000, "Hello")
    document.to_file("talk.eaf")


def test_elan(video):
    write_elan("Facial expressions")
    dataset, events = read("talk.eaf")
    assert events == {video: "10-18 micro joy; 50-55 macro fear"}
    assert dataset.columns["subject"].tolist() == ["Ana"]
    assert jfer.load_dataset("talk.eaf").labels.tolist() == ["joy", "fear"]


def test_elan_files_that_cannot_be_used(video):
    write_elan("gestures")
    with pytest.raises(jfer.JferError, match="several tiers: gestures, speech"):
        read("talk.eaf")
    Path(video).unlink()
    with pytest.raises(jfer.JferError, match="talk.avi, was not found"):
        read("talk.eaf")
    with pytest.raises(jfer.JferError, match="not an ELAN file"):
        read(text(Path("talk.eaf"), "<ANNOTATION_DOCUMENT>"))


AGGREGATED = (
    "Observation id,Media file name,Subject,Behavior,Behavior type,Start (s),Stop (s)",
    "1,D:/my talk.avi,Ana,joy,STATE,0.400,0.720",
    "1,D:/my talk.avi,Ana,fear,STATE,2.000,3.000",
    "1,D:/my talk.avi,Ana,nod,POINT,3.500,3.500",
)
TABULAR = (
    "Observation id,1",
    "Time offset (s),0",
    "",
    "Time,Media file path,Total length,FPS,Subject,Behavior,Status",
    *(
        f"{time},D:/my talk.avi,4,25,Ana,{behaviour},{status}"
        for time, behaviour, status in map(
            str.split,
            ["0.4 joy START", "0.72 joy STOP", "2 fear START", "3 fear STOP", "3.5 nod POINT"],
        )
    ),
)


@pytest.mark.parametrize("lines", [AGGREGATED, TABULAR], ids=["aggregated", "tabular"])
def test_boris(video, lines):
    text(Path("export.csv"), *lines)
    assert read("export.csv")[1] == {video: "10-18 micro joy; 50-75 macro fear"}
    ((_, reason),) = jfer.load_dataset("export.csv").excluded
    assert "is a point" in reason
