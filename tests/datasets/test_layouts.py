import shutil

import numpy as np
import pytest
import trees
from helpers import write_video
from trees import picture, text

import jfer
from jfer import JferError
from jfer.config import FaceSettings, ProtocolSettings
from jfer.evaluation.protocols import protocol_kind
from jfer.faces.reading import read_faces
from jfer.media.annotations import Hints


def load(path, **settings):
    return jfer.load_dataset(path, settings)


def column(dataset, name):
    return dict(zip(dataset.ids.tolist(), dataset.columns[name].tolist()))


def protocol(dataset):
    return protocol_kind(dataset, ProtocolSettings())


def test_casme2(tmp_path):
    dataset = load(trees.casme2(tmp_path))
    assert column(dataset, "label") == {
        "01/EP02_01f": "happiness",
        "01/EP03_02": "disgust",
        "02/EP02_01f": "repression",
        "02/EP04_01": "others",
    }
    assert dataset.excluded == (("10/EP05_01", "it is not in the class set 'standard'"),)
    assert dataset.source(2) == tmp_path / "Cropped" / "sub02" / "EP02_01f"
    assert [dataset.key_frames(row)[:3] for row in (0, 1)] == [(8, 9, 11), (98, None, 101)]
    assert dataset.columns["aus"].tolist() == ["12", "4 10", "14", ""]
    assert dataset.hints(0).cropped and protocol(dataset) == "loso"
    (note,) = dataset.notes
    assert "xlsx, row 3: apex '/'" in note

    # Its apex equals its onset, which must not give two equal frames.
    faces = read_faces(
        dataset.source(3), dataset.key_frames(3), tuple, FaceSettings(), dataset.hints(3)
    )
    assert (faces.pixels[0] != faces.pixels[1]).any() and "middle frame" in faces.notes[0]


def test_class_sets_can_be_chosen_from_a_path_or_a_loaded_dataset(tmp_path):
    root = trees.casme2(tmp_path)
    for data in (root, load(root)):
        assert len(load(data, class_set="all")) == 5
        assert load(data, class_set="objective").labels.tolist() == list("14576")
        assert load(data, class_set="megc2018").labels.tolist() == list("145")
    edited = load(root).without({0: "blurred"}).noting("Mine.")
    again = load(edited, class_set="megc2018")
    assert again.labels.tolist() == list("45") and again.notes[-1] == "Mine."
    assert load(again).labels.tolist() == list("45")
    with pytest.raises(JferError, match="one of: all, megc2018, objective, standard"):
        load(root, class_set="five")
    (root / "CASME2-ObjectiveClasses.xlsx").unlink()
    with pytest.raises(JferError, match="Put CASME2-ObjectiveClasses.xlsx beside"):
        load(root, class_set="objective")


def test_of_two_copies_the_crops_are_read_unless_the_other_is_named(tmp_path):
    trees.casme2(trees.casme2(tmp_path), "CASME2_RAW_selected", "img")
    assert "Cropped" in load(tmp_path).source(0).parts
    raw = load(tmp_path / "CASME2_RAW_selected", class_set="objective")
    assert "CASME2_RAW_selected" in raw.source(0).parts and not raw.hints(0).cropped


def test_a_copy_with_missing_or_renumbered_frames_says_so(tmp_path):
    clips = trees.casme2(tmp_path) / "Cropped"
    shutil.rmtree(clips / "sub01" / "EP03_02")
    (clips / "sub01" / "EP02_01f" / "reg_img11.jpg").unlink()
    for number in range(8, 12):
        folder = clips / "sub02" / "EP02_01f"
        (folder / f"reg_img{number}.jpg").rename(folder / f"reg_img{number - 7}.jpg")
    dataset = load(tmp_path)
    assert dataset.excluded[0].id == "01/EP03_02" and "row 3" in dataset.excluded[0].reason
    assert [dataset.key_frames(row)[:3] for row in (0, 1)] == [(8, 9, 10), (1, 3, 4)]
    assert "so 8 to 10 are used" in dataset.notes[1] and "renumbered" in dataset.notes[2]


def test_a_resampled_copy_loses_to_one_that_fits_and_never_gets_the_sheets_numbers(tmp_path):
    raw = trees.casme2(tmp_path, "Raw", "img") / "Raw"
    for clip in raw.glob("*/*"):
        for number in range(1, 11):
            picture(tmp_path / "Optical" / clip.relative_to(raw) / f"reg_{number}.png")
    shutil.rmtree(raw / "sub10")
    dataset = load(tmp_path)
    assert dataset.source(0).is_relative_to(raw) and dataset.key_frames(0)[:3] == (8, 9, 11)
    assert any("Raw are read" in note and "Optical" in note for note in dataset.notes)
    resampled = load(tmp_path / "Optical")
    assert not any(resampled.key_frames(0)) and "whole folder" in resampled.notes[0]


def test_samm(tmp_path):
    dataset = load(trees.samm(tmp_path))
    assert column(dataset, "label") == {"006/006_1_2": "anger", "006/006_1_3": "others"}
    assert dataset.columns["aus"].tolist() == ["4 7", "1 2"] and dataset.hints(0) == Hints(fps=200)
    assert load(tmp_path, class_set="megc2018").labels.tolist() == ["3", "4"]
    whole = FaceSettings(detector="none")
    assert not read_faces(dataset.source(0), dataset.key_frames(0), tuple, whole).notes
    assert (
        "frame 12000" in read_faces(dataset.source(1), dataset.key_frames(1), tuple, whole).notes[0]
    )


def test_smic(tmp_path):
    dataset = load(trees.smic(tmp_path))
    assert column(dataset, "label") == {"s1/s1_ne_01": "negative", "s11/s11_sur_01": "surprise"}
    assert dataset.groups.tolist() == ["s1", "s11"] and dataset.hints(0).cropped
    assert load(tmp_path, class_set="detection").labels.tolist() == ["micro", "non_micro", "micro"]
    both = load(tmp_path, join=str(tmp_path / "SMIC_all_cropped" / "VIS"))
    assert column(both, "subject")["smic-vis/s1/s1_ne_01"] == both.groups[0]  # one person
    assert both.columns["fps"].tolist() == ["100", "100", "25"]


def test_the_composite_with_and_without_its_list(tmp_path):
    trees.casme2(tmp_path / "CASME II"), trees.samm(tmp_path / "SAMM")
    assert len(load(tmp_path, class_set="megc2018")) == 5
    with pytest.raises(JferError, match="MEGC2019 also needs smic"):
        load(tmp_path)

    trees.smic(tmp_path / "SMIC")
    assert column(load(tmp_path), "label") == {
        "casme2/01/EP02_01f": "positive",
        "casme2/02/EP02_01f": "negative",
        "samm/006/006_1_2": "negative",
        "samm/010/010_2_1": "negative",
        "smic/s1/s1_ne_01": "negative",
        "smic/s11/s11_sur_01": "surprise",
    }
    listed = [
        "casme2,sub01,EP02_01f,1",
        "smic,s01,s01_ne_01,0",
        "samm,6,006_1_2,2",
        "samm,7,007_1_1,0",
    ]
    text(tmp_path / "combined_3class_gt.csv", *listed)
    dataset = load(tmp_path)
    assert dataset.groups.tolist() == ["casme2/01", "samm/006", "smic/s1"]
    assert dataset.labels.tolist() == ["positive", "surprise", "negative"]
    assert dataset.columns["dataset"].tolist() == ["casme2", "samm", "smic"]
    assert "row 4 lists it" in dict(dataset.excluded)["samm/7/007_1_1"]
    with pytest.raises(JferError, match="Name each once"):
        load(tmp_path, join=str(tmp_path / "SAMM"))


def test_ckplus(tmp_path):
    images = tmp_path / "extended-cohn-kanade-images" / "cohn-kanade-images"
    for name, emotion in (("S005/001", 3), ("S010/001", None), ("S010/002", 7), ("S011/001", "x")):
        stem = name.replace("/", "_")
        for number in (1, 11):
            picture(images / name / f"{stem}_{number:08d}.png")
        facs = tmp_path / "FACS_labels" / "FACS" / name / f"{stem}_00000011_facs.txt"
        text(facs, "   9.0000000e+00   4.0000000e+00", "   1.7000000e+01   0.0000000e+00")
        if emotion:
            file = tmp_path / "Emotion_labels" / "Emotion" / name / f"{stem}_00000011_emotion.txt"
            text(file, f"   {emotion}.0000000e+00")
    dataset = load(tmp_path)
    assert column(dataset, "label") == {"S005/001": "disgust", "S010/002": "surprise"}
    assert (dataset.key_frames(0)[:3], dataset.columns["aus"][0]) == ((1, 11, 11), "9 17")
    assert dict(dataset.excluded) == {
        "S010/001": "it has no label",
        "S011/001": "S011_001_00000011_emotion.txt cannot be read as numbers",
    }
    assert (dataset.hints(0), protocol(dataset)) == (Hints(fps=30), "kfold")
    with pytest.raises(JferError, match="lacks CK\\+'s Emotion folder"):
        load(images)


def test_afew(tmp_path):
    for video in ("Train_AFEW/Angry/001.avi", "Train_AFEW/Sad/002.avi", "Val_AFEW/Happy/001.avi"):
        text(tmp_path / video)
    crops = tmp_path / "Val_AFEW/AlignedFaces_LBPTOP_Points_Val/Faces/001"
    picture(crops / "I_1001.jpg")
    picture(tmp_path / "Train_AFEW/AlignedFaces_LBPTOP_Points/Faces/001/I_1001.jpg")
    dataset = load(tmp_path)
    assert column(dataset, "label") == {
        "train/001": "anger",
        "train/002": "sadness",
        "val/001": "happiness",
    }
    assert list(dataset.inputs[1:]) == [tmp_path / "Train_AFEW/Sad/002.avi", crops]
    assert [dataset.hints(row).cropped for row in range(3)] == [True, False, True]
    assert "train/002" in dataset.notes[0] and protocol(dataset) == "split"


def test_afew_unpacked_to_frames(tmp_path):
    for clip in ("Train_AFEW/Angry/001", "Val_AFEW/Sad/002"):
        picture(tmp_path / clip / "1.jpg")
    dataset = load(tmp_path)
    assert column(dataset, "label") == {"train/001": "anger", "val/002": "sadness"}
    assert dataset.hints(0) == Hints(fps=25)


def test_rafdb(tmp_path):
    basic = tmp_path / "basic"
    lines = ["train_00001.jpg 5", "test_0001.jpg 1", "test_0002.jpg 7"]
    text(basic / "EmoLabel" / "list_patition_label.txt", *lines)
    text(tmp_path / "compound" / "EmoLabel" / "list_patition_label.txt", "train_00001.jpg 11")
    for stem, gender, age in (("train_00001", 1, 4), ("test_0001", 2, 1)):
        picture(basic / "Image" / "aligned" / f"{stem}_aligned.jpg")
        picture(basic / "Image" / "original" / f"{stem}.jpg")
        points = ["3.5\t4", "11 5", "7 9", "4 14", "10 14"]
        text(basic / "Annotation" / "manual" / f"{stem}_manu_attri.txt", *points, gender, 0, age)
    dataset = load(tmp_path)
    assert column(dataset, "label") == {"train_00001": "sadness", "test_0001": "surprise"}
    assert [dataset.columns[key].tolist() for key in ("split", "gender", "age")] == [
        ["train", "test"],
        ["female", ""],
        ["70+", "4-19"],
    ]
    assert dataset.hints(0) == Hints(cropped=True) and dataset.excluded[0].id == "test_0002"
    shutil.rmtree(basic / "Image" / "aligned")
    assert load(basic).hints(0) == Hints(eyes=(3.5, 4, 11, 5))
    with pytest.raises(JferError, match="compound emotions"):
        load(tmp_path / "compound")


def test_expw(tmp_path):
    picture(tmp_path / "image" / "origin" / "party.jpg")
    rows = [
        "party.jpg 0 28 113 226 141 22.9 3",
        "party.jpg 1 5 6 16 25 50.1 6",
        "party.jpg 2 5 6 6 5 1 0",
    ]
    text(tmp_path / "label" / "label.lst", *rows)
    dataset = load(tmp_path)
    assert column(dataset, "label") == {"party.jpg#0": "happiness", "party.jpg#1": "neutral"}
    assert [dataset.hints(row).box for row in (0, 1)] == [(113, 28, 113, 113), (6, 5, 10, 20)]
    assert dataset.excluded == (("party.jpg#2", "label.lst, row 3 gives it no valid box"),)
    with pytest.raises(JferError, match="needs a 'subject' column or a 'split'"):
        protocol(dataset)


def test_affectnet(tmp_path):
    for name in "abcd":
        picture(
            tmp_path / "Manually_Annotated" / "Manually_Annotated_Images" / "689" / f"{name}.jpg"
        )
    marks = ";".join(f"{point};{2 * point}" for point in range(68))
    header = "subDirectory_filePath,face_x,face_y,face_width,face_height,facial_landmarks,"
    lists = tmp_path / "Manually_Annotated_file_lists"
    rows = [f"689/a.jpg,1,2,30,40,{marks},1,0.7,0", "689/b.jpg,NULL,NULL,NULL,NULL,NULL,10,-2,-2"]
    text(lists / "training.csv", header + "expression,valence,arousal", *rows)
    text(lists / "validation.csv", "689/c.jpg,1,2,30,40,,7,0,0", f"689/d.jpg,1,2,3,4,{marks},6,0,0")
    dataset = load(tmp_path)
    assert dataset.labels.tolist() == ["happiness", "contempt", "anger"]
    assert dataset.columns["split"].tolist() == ["train", "val", "val"]
    assert dataset.hints(0).eyes == (38.5, 77, 44.5, 89)
    assert dataset.hints(1) == Hints(box=(1, 2, 30, 40))
    assert dataset.excluded == (("689/b.jpg", "its makers label it 'not a face'"),)
    assert len(load(tmp_path, class_set="seven")) == 2


def test_affectnet_with_npy_annotations(tmp_path):
    codes = {"train_set/0": "1", "train_set/1": np.array([{}]), "val_set/0": 7, "val_set/1": "10"}
    for name, code in codes.items():
        part, number = name.split("/")
        picture(tmp_path / part / "images" / f"{number}.jpg")
        (tmp_path / part / "annotations").mkdir(exist_ok=True)
        np.save(tmp_path / part / "annotations" / f"{number}_exp.npy", code)
    dataset = load(tmp_path)
    assert column(dataset, "label") == {"train_set/0.jpg": "happiness", "val_set/0.jpg": "contempt"}
    assert dataset.columns["split"].tolist() == ["train", "val"]
    assert "one plain number" in dataset.excluded[0].reason


def test_ferplus_in_its_makers_folders(tmp_path):
    votes = {
        "Train": "0,9,1,0,0,0,0,0,0,0",
        "Valid": "5,5,0,0,0,0,0,0,0,0",
        "Test": "0,0,0,8,2" + ",0" * 5,
    }
    for number, (part, counts) in enumerate(votes.items()):
        image = picture(tmp_path / f"FER2013{part}" / f"fer{number}.png")
        text(image.with_name("label.csv"), f'{image.name},"(0, 0, 48, 48)",{counts}')
    dataset = load(tmp_path)
    assert column(dataset, "label") == {"fer0": "happiness", "fer2": "sadness"}
    assert column(dataset, "split") == {"fer0": "train", "fer2": "test"}


def test_fer2013_under_its_other_name(tmp_path):
    row = f"3,PrivateTest,{'7 ' * 48**2}"
    file = text(tmp_path / "icml_face_data.csv", "emotion, Usage, pixels", row)
    for path in (tmp_path, file):
        assert column(load(path), "label") == {"fer0000000": "happiness"}


@pytest.mark.parametrize(
    "form",
    ["{0}_set/{1}", "My{0}Data/{1}", "raf_{0}/{1}", "{0}/{0}/{1}", "{1}/{0}", "data/{0}/{1}"],
)
def test_folders_named_like_splits_are_splits(tmp_path, form):
    for split in ("Train", "Test"):
        for label in ("None", "test_anxiety"):
            picture(tmp_path / form.format(split, label) / "1.png")
    dataset = load(tmp_path)
    assert sorted(zip(dataset.columns["split"], dataset.labels)) == [
        (split, label) for split in ("test", "train") for label in ("None", "test_anxiety")
    ]


def test_the_folders_of_an_unknown_layout_are_no_classes(tmp_path):
    for split in ("train", "val"):
        picture(tmp_path / split / "images" / "1.png")
    with pytest.raises(JferError, match="'images' is not a class"):
        load(tmp_path)


def test_fer2013_and_ferplus(tmp_path, rng):
    images = rng.integers(256, size=(5, 48, 48))
    cells = [" ".join(map(str, image.ravel())) for image in images]
    cells[1] = cells[1][:-9]
    usage = ["Training", "Training", "Training", "PublicTest", "PrivateTest"]
    file = text(
        tmp_path / "fer2013.csv",
        "emotion,pixels,Usage",
        *map("{},{},{}".format, "01234", cells, usage, strict=True),
    )
    dataset = load(file)
    assert dataset.labels.tolist() == ["anger", "fear", "happiness", "sadness"]
    assert dataset.columns["split"].tolist() == ["train", "train", "val", "test"]
    np.testing.assert_array_equal(dataset.inputs, images[[0, 2, 3, 4]])
    assert "row 3 does not hold 2304 pixels" in dataset.excluded[0].reason

    votes = [
        "Usage,Image name,neutral,happiness,surprise,sadness,anger,disgust,fear,contempt,"
        "unknown,NF",
        "Training,fer0000000.png,4,1,1,1,3,0,0,0,0,0",  # 4 of the 7 that are not outliers
        "Training,fer0000001.png,10,0,0,0,0,0,0,0,0,0",
        "Training,,0,0,0,0,0,0,0,0,0,10",
        "PublicTest,fer0000003.png,5,5,0,0,0,0,0,0,0,0",
        "PrivateTest,fer0000004.png,0,0,0,0,0,0,0,8,2,0",
    ]
    text(tmp_path / "fer2013new.csv", *votes)
    plus = load(tmp_path, class_set="ferplus")
    assert column(plus, "label") == {"fer0000000": "neutral", "fer0000004": "contempt"}
    text(tmp_path / "fer2013new.csv", *votes[:-1])
    with pytest.raises(JferError, match="matched by order"):
        load(tmp_path, class_set="ferplus")


def test_class_folders(tmp_path):
    root = tmp_path / "mine" / "unzipped"
    for name in (
        "Train/joy/10.png",
        "Train/joy/2.JPG",
        "Train/怒/take/1.png",
        "test/Joy/é.png",
        "test/lost.png",
    ):
        picture(root / name, (200, 200))
    write_video(root / "Train" / "怒" / "clip.avi", [np.full((32, 32), 99, np.uint8)] * 2)
    for stray in (
        "Train/joy/._2.JPG",
        "Train/joy/Thumbs.db",
        "Train/.DS_Store",
        "__MACOSX/a/b.png",
    ):
        text(root / stray)
    text(root / "Train" / "joy" / "notes.docx")
    dataset = load(root.parent)
    assert list(column(dataset, "label").items()) == [
        ("test/Joy/é.png", "joy"),
        ("Train/joy/2.JPG", "joy"),
        ("Train/joy/10.png", "joy"),
        ("Train/怒/clip.avi", "怒"),
        ("Train/怒/take", "怒"),
    ]
    assert dict(dataset.excluded).keys() == {"test/lost.png", "Train/joy/notes.docx"}
    assert (protocol(dataset), dataset.hints(0).cropped, dataset.notes) == ("split", False, ())


def test_subjects_come_from_file_names_on_request(tmp_path):
    for name in ("joy/ann_1.png", "joy/bo_1.png", "fear/Ann_2.png"):
        picture(tmp_path / name)
    dataset = load(tmp_path, subject_pattern="/([^_]+)_")
    assert dataset.groups.tolist() == ["Ann", "Ann", "bo"] and protocol(dataset) == "loso"
    for pattern, message in (
        ("(", "not a regular expression"),
        ("bo", "no subject in 'fear/Ann_2"),
    ):
        with pytest.raises(JferError, match=message):
            load(tmp_path, subject_pattern=pattern)


def test_folders_that_cannot_be_read_say_why(tmp_path):
    def refused(message):
        with pytest.raises(JferError, match=message):
            load(tmp_path)

    refused("not a dataset that jfer knows")
    picture(tmp_path / "clips" / "a.png")
    text(tmp_path / "labels.csv")
    refused("If .*labels.csv lists the samples")
    sheet = trees.casme2(tmp_path) / "CASME2-coding-20140508.xlsx"
    later = shutil.copy(sheet, tmp_path / "CASME2-coding-20190701.xlsx")
    refused("holds both .*20140508.xlsx and .*20190701.xlsx")
    assert len(load(later)) == 4
    later.unlink()
    text(tmp_path / "fer2013.csv")
    refused("several datasets: casme2, fer2013")
    (tmp_path / "fer2013.csv").unlink()
    (tmp_path / "Cropped").rename(tmp_path / ".away")
    refused("holds no frames for the clips")
    (tmp_path / ".away").rename(tmp_path / "Cropped")
    sheet.unlink()
    refused("lacks CASME II's coding sheet")
