"""Small folders in the layouts of CD6ME's datasets, CREMA-D and RAVDESS, with noise for frames."""

import numpy as np
from helpers import write_video
from trees import casme2, picture, samm, sheet, text

CASME3_HEADER = ["Subject", "Filename", "Onset", "Apex", "Offset", "AU"]


def casme(root):
    rows = [
        [1, "EP02_1f", None, 8, 9, 10, 11, None, 33, 200, 4, "tense"],
        [2, "EP04_1", None, 8, 10, "\\", "\\", None, 50, "\\", "1+2", "surprise"],
    ]
    for subject, clip, *_ in rows:
        for number in range(8, 12):
            picture(root / "Cropped" / f"sub{subject:02}" / clip / f"reg_{clip}-{number}.jpg")
    header = ["Subject", "Filename", None, "OnsetF", "ApexF1", "ApexF2", "OffsetF", None]
    sheet(root / "CASME-coding.xlsx", [[*header, "Onset", "Total", "AU", "Emotion"], *rows])
    return root


def mmew(root):
    rows = [
        [3, "S03-01-002", 1, 2, 4, "6+12", "happiness", None],
        [5, "S05-07-001", 1, 3, 4, "L14+5", "others", "blink"],
    ]
    for (_, clip, *_), emotion in zip(rows, ("happiness", "repression"), strict=True):
        for number in range(1, 5):
            picture(root / "MMEW" / "Micro_Expression" / emotion / clip / f"{number}.jpg")
            picture(root / "MMEW" / "Macro_Expression" / "anger" / clip / f"{number}.jpg")
    header = ["Subject", "Filename", "OnsetFrame", "ApexFrame", "OffsetFrame", "Action Units"]
    sheet(root / "MMEW_Micro_Exp.xlsx", [[*header, "Estimated Emotion", "remarks"], *rows])
    return root


def fourdme(root):
    rows = [
        ["S04_1st", "S04_01_1", 20, 21, 23, "AU4(k)+AU7", "Negative", 1, 1, 0, 0],
        ["S04_2nd", "S04_02_1", 20, 22, 23, "AU12", "Positive", 0, 0, 1, 0],
        ["S09", "S09_01_1", 20, 22, 23, "AU4+AU12", "Positive+Repression", 1, 0, 1, 0],
    ]
    for copy in ("gray_micro", "gray_micro_crop"):
        for subject, clip, *_ in rows:
            for number in range(20, 24):
                picture(root / copy / subject / clip / f"Frame_{number:09}.jpg")
    header = ["sub_ID", "fold_name", "Onset", "Apex", "Offset", "AUs", "Emotion"]
    units = ["AU4", "AU7", "AU12", "AU17"]
    sheet(root / "4DME_Labelling_Micro_release v1.xlsx", [[*header, *units], *rows])
    return root


def casme3(root):
    micro = [
        ["spNO.1", "a", "3", "4", "6", "9+10", "II", "Others"],
        ["spNO.1", "a", "10", "12", "15", "T28+15+17", "III", "happy"],
        ["spNO.216", "E", "0", "0", "5", "14", "VII", "others"],
    ]
    for video in ("spNO.1/a", "spNO.216/e"):
        for number in (*range(1, 12), *range(13, 31)):
            picture(root / "data" / "part_A" / video / "color" / f"{number}.jpg")
        picture(root / "data" / "part_A" / video / "depth" / "1.png")
    (root / "annotation").mkdir()
    sheet(
        root / "annotation" / "cas(me)3_part_A_ME_label_JpgIndex_v2.xlsx",
        [[*CASME3_HEADER, "Objective class", "emotion"], *micro],
    )
    events = [[*row[:6], "Micro-expression", row[6]] for row in micro]
    events.insert(1, ["spNO.1", "a", "20", "25", "30", "4", "Macro-expression", "III"])
    sheet(
        root / "annotation" / "CAS(ME)3_part_A_v2.xlsx",
        [[*CASME3_HEADER, "Expression type", "Objective class"], *events],
    )
    return root


def cd6me(root):
    for write in (casme, casme2, samm, fourdme, mmew, casme3):
        write(root / write.__name__)
    return root


def _video(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    generator = np.random.default_rng(list(path.name.encode()))
    written = path.with_suffix(".avi")
    write_video(written, generator.integers(40, 256, (3, 16, 16), np.uint8))
    written.rename(path)


def cremad(root):
    for name in ("1001_DFA_ANG_XX", "1001_IEO_HAP_HI", "1040_ITH_SAD_X"):
        _video(root / "VideoFlash" / f"{name}.flv")
        text(root / "AudioWAV" / f"{name}.wav")
    header = '"ActorID","Age","Sex","Race","Ethnicity"'
    text(root / "VideoDemographics.csv", header, '1001,51,"Male","Caucasian","Not Hispanic"')
    return root


def ravdess(root):
    for modality in ("01", "02"):
        _video(root / "Video_Speech_Actor_01" / "Actor_01" / f"{modality}-01-06-01-02-01-01.mp4")
    _video(root / "Video_Song_Actor_02" / "Actor_02" / "02-02-02-01-01-01-02.mp4")
    text(root / "Audio_Speech" / "Actor_01" / "03-01-01-01-01-01-01.wav")
    return root
