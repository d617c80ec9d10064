"""Small folders in the layouts of the field's datasets, with noise for pictures."""

import zlib

import numpy as np
import openpyxl
from helpers import write_image


def picture(path, shape=(20, 16)):
    generator = np.random.default_rng(zlib.crc32("/".join(path.parts[-3:]).encode()))
    return write_image(path, generator.integers(40, 256, shape, np.uint8))


def text(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\r\n" for line in lines), encoding="utf-8", newline="")
    return path


def sheet(path, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)


def casme2(root, copy="Cropped", prefix="reg_img"):
    rows = [
        ["01", "EP02_01f", None, 8, 9, 11, None, 12, "happiness"],
        ["01", "EP03_02", None, 98, "/", 101, None, "4+L10", "disgust"],
        ["02", "EP02_01f", None, 8, 10, 11, None, "R14", "repression"],
        ["02", "EP04_01", None, 8, 8, 11, None, "?", "others"],
        ["10", "EP05_01", None, 8, 9, 11, None, 20, "fear"],
    ]
    for subject, clip, _, onset, _, offset, *_ in rows:
        for number in range(onset, offset + 1):
            picture(root / copy / f"sub{subject}" / clip / f"{prefix}{number}.jpg")
    header = ["Subject", "Filename", None, "OnsetFrame", "ApexFrame", "OffsetFrame", None]
    sheet(
        root / "CASME2-coding-20140508.xlsx",
        [[*header, "Action Units", "Estimated Emotion"], *rows],
    )
    objective = [[int(row[0]), row[1], code] for row, code in zip(rows, [1, 4, 5, 7, 6])]
    sheet(
        root / "CASME2-ObjectiveClasses.xlsx",
        [["Subject", "Filename", "Objective Class"], *objective],
    )
    return root


def samm(root):
    rows = [
        ["006", "006_1_2", 9998, 9999, 10001, "4+7", "Anger", 3],
        ["006", "006_1_3", 9998, 12000, 10001, "A1B+A2C", "Other", 7],
        ["010", "010_2_1", 9998, 10000, 10001, 9, "Disgust", 4],
    ]
    for subject, clip, *_ in rows:
        for name in ("9998", "09999", "10000", "10001"):
            picture(root / "SAMM" / subject / clip / f"{subject}_{name}.jpg")
    header = ["Subject", "Filename", "Onset Frame", "Apex Frame", "Offset Frame", "Action Units"]
    header += ["Estimated Emotion", "Objective Classes"]
    sheet(root / "SAMM_Micro_FACS_Codes_v2.xlsx", [["Codes"], *[[]] * 12, header, *rows])
    return root


def smic(root):
    clips = ["s1/micro/negative/s1_ne_01", "s1/non_micro/s1_n1", "s11/micro/surprise/s11_sur_01"]
    for camera, count in (("HS", 3), ("VIS", 1)):
        for clip in clips[:count]:
            for number in (99, 100, 101):
                picture(root / "SMIC_all_cropped" / camera / clip / f"reg_image{number}.bmp")
    return root
