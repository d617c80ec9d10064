import csv
import datetime
import io
from pathlib import Path

import numpy as np
import openpyxl
import pytest
import trees
from hypothesis import given
from hypothesis import strategies as st

import jfer
from jfer import JferError
from jfer.datasets import columns
from jfer.datasets.readers.manifest import read_manifest
from jfer.datasets.tables import sheets

CLEAN = "path,label,subject,apex\nv/a.mp4,joy,01,5\nv/b é.mp4,joy,02,\nv/c.mp4,fear,02,7\n"


@pytest.fixture
def read(tmp_path):
    (tmp_path / "v").mkdir()
    for name in ("a", "b é", "c"):
        (tmp_path / "v" / f"{name}.mp4").touch()

    def read(text, encoding="utf-8"):
        (tmp_path / "clips.csv").write_bytes(text.encode(encoding))
        return jfer.load_dataset(tmp_path / "clips.csv")

    return read


def table(dataset):
    cells = {name: column.tolist() for name, column in dataset.columns.items() if name != "id"}
    return cells, list(dataset.inputs)


def test_a_clean_manifest(read, tmp_path):
    dataset = read(CLEAN)
    assert dataset.inputs[1] == tmp_path / "v" / "b é.mp4"
    assert dataset.groups.tolist() == ["01", "02", "02"]
    assert [dataset.key_frames(row).apex for row in range(3)] == [5, None, 7]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n,,,\n\n"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("path,label", "Path,LABEL"),
        CLEAN.replace("joy,02", "Joy,02"),
        CLEAN.replace(",5", ",5.0"),
        CLEAN.replace("v/a.mp4", "V/A.MP4").replace("é", "e\u0301"),
        "\ufeff" + CLEAN,
        CLEAN.replace("02,\n", "02,NA\n"),
        CLEAN.replace("fear,02", "fear,'02\u200b"),
        *(CLEAN.replace("apex", name) for name in ("ApexFrame", "apex_frame", "Apex Frame")),
        CLEAN.replace("path,label,subject", "File name,Estimated Emotion,Participant ID"),
        CLEAN.replace("joy,01", "joy.,01"),
        CLEAN.replace("apex\n", "apex\n,,,(frame)\n") + "Total,,,12",
        CLEAN.replace("apex\n", "apex\n,,,-\n"),
        "Video\n" + CLEAN.replace(",", ";"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "My clips; second take, 2026\n\n" + CLEAN,
    ],
)
def test_a_manifest_as_people_save_it_reads_like_a_clean_one(read, text):
    assert table(read(text)) == table(read(CLEAN))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("c.mp4", "d.mp4"), r"clips.csv, row 4: the path 'v/d.mp4' does not exist"),
        (CLEAN.replace("label", "mood"), "no column named label"),
        (CLEAN.replace("label", "emotion").replace("apex", "class"), "'emotion' and 'class'"),
        (CLEAN.replace("fear,02", "fear,NA"), "row 4: the subject is 'NA', which marks a missing"),
        (CLEAN.replace("apex", "Subject"), "two columns named 'subject'"),
        (CLEAN.replace("fear,02", "fear,2"), "row 4: subjects '02' and '2' differ only in leading"),
        (CLEAN.replace("fear,02", "fear,2.0"), "row 4: subjects '02' and '2.0' differ only in"),
        (CLEAN.replace(".mp4", "x" * 300), "row 2: the path .* does not exist.*lists 2 more"),
        (CLEAN.replace("fear,02", "fear,"), "row 4: the subject is blank"),
        (CLEAN.replace("fear", "fear, mild"), "row 4: more cells than the header"),
        (CLEAN + "v/a.mp4,joy,01,5", "row 5: 'v/a.mp4#5' is listed already"),
        (CLEAN.replace("apex", "split"), "row 2: the split is '5'"),
        (CLEAN.replace("fear", "x" * 2000), "row 4: the label is over 1024"),
        (CLEAN.replace("apex\n", "apex\n,,,(s)\n"), "row 2: the path '' does not exist"),
        ("path,label\n", "0 samples"),
        ("", "no column named path"),
    ],
)
def test_faults_name_their_row(read, text, message):
    with pytest.raises(JferError, match=message):
        read(text)


def spreadsheet(*rows, merged="A1:C1"):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the recordings"])
    sheet = book.create_sheet()
    for row in [["My clips"], [], [None, " Path", "Label", "SUBJECT", "Apex", "age"], *rows]:
        sheet.append(row)
    sheet.merge_cells(merged)
    book.save("clips.xlsx")
    return jfer.load_dataset(Path("clips.xlsx").absolute())


def test_a_spreadsheet_reads_like_a_clean_manifest(read):
    rows = [
        ["v\\a.mp4", "joy", "01", 5.0],
        ["v/b é.mp4", "joy ", "02"],
        ["v/c.mp4", "fear", "02", 7],
    ]
    for merged in ("A1:C1", "D5:D6"):  # the title, or a subject
        dataset = spreadsheet(*([None, *row] for row in rows), merged=merged)
        assert table(dataset) == table(read(CLEAN))


def test_what_a_spreadsheet_did_to_cells_is_reported(read):
    first = [None, "v/a.mp4", "joy", "01", None, datetime.date(2026, 3, 9)]
    assert "row 4: age '2026-03-09' is not years" in spreadsheet(first).notes[0]
    with pytest.raises(JferError, match="clips.xlsx, row 5: subjects '01' and '1' differ"):
        spreadsheet(first, [None, "v/c.mp4", "fear", 1])
    Path("clips.xlsx").write_bytes(Path("clips.xlsx").read_bytes()[:900])
    with pytest.raises(JferError, match="cannot be read as a table"):
        jfer.load_dataset("clips.xlsx")


def test_full_windows_paths_are_found_beside_the_manifest(read):
    dataset = read(CLEAN.replace("v/", "C:\\Users\\me\\v\\"))
    assert table(dataset) == table(read(CLEAN))
    assert "C:/Users/me/" in dataset.notes[0]
    with pytest.raises(JferError, match="row 4: .* does not exist"):  # and takes no namesake
        read(CLEAN.replace("v/c", "C:/other/c").replace("v/", "C:/v/"))


@pytest.mark.parametrize(
    ("key", "cell", "cause"),
    [
        ("onset", "1.520", "is ambiguous: it may be frame 1520 or seconds"),
        ("onset", "1,520", "is ambiguous"),
        ("offset", "0:01.5", "is a time"),
        ("offset", "#REF!", "is not a frame number"),
        ("onset", "/", "is not a frame number"),
        ("apex", "12a", "is not a frame number"),
        ("start", "soon", "is not a time"),
        ("end", "1:75", "is not a time"),
        ("box", "0.1 0.1 1 1", "is in fractions"),
        ("eyes", "1 2 3", "is not x and y"),
        ("fps", "fast", "is not a frame rate"),
        ("cropped", "maybe", "is not yes or no"),
    ],
)
def test_a_row_with_an_unreadable_cell_is_left_out(read, tmp_path, key, cell, cause):
    labelled = read(f"path;label;{key}\nv/a.mp4;joy;{cell}\nv/c.mp4;joy;")
    for dataset in (labelled, read_manifest(tmp_path / "clips.csv", labelled=False)):
        assert dataset.ids.tolist() == ["v/c.mp4"]
        assert f"row 2: {key} '{cell}' {cause}" in dict(dataset.excluded)["v/a.mp4"]


def test_the_separator_settles_what_a_comma_in_a_number_is(read):
    assert read("path;label;start\nv/a.mp4;joy;1,520").key_frames(0).start == 1.52
    with pytest.raises(JferError, match="start '1,520' is ambiguous"):
        read('path,label,start\nv/a.mp4,joy,"1,520"')
    assert read('path,label,onset\nv/a.mp4,joy,"1,520"').key_frames(0).onset == 1520


def test_a_whole_number_among_times_is_not_a_frame(read):
    with pytest.raises(JferError, match="onset '2' is ambiguous, since most of its column"):
        read("path,label,onset\nv/a.mp4,joy,2\nv/a.mp4,joy,3.5\nv/a.mp4,joy,4.25")


def test_stretches_of_one_video_are_given_in_time(read):
    dataset = read("path,label,Onset (s),end_ms\nv/a.mp4,joy,1.520,2500\nv/a.mp4,joy,1:02.5,")
    assert [dataset.key_frames(row)[3:] for row in (0, 1)] == [(1.52, 2.5), (62.5, None)]


def test_a_spreadsheets_times_and_errors(read, tmp_path):
    times = [datetime.time(0, 1, 2, 500_000), datetime.timedelta(minutes=1, seconds=4)]
    rows = [
        ["path", "label", "start", "end", "onset"],
        ["v/a.mp4", "joy", *times],
        ["v/b é.mp4", "#N/A"],
        ["v/c.mp4", "joy", None, None, "#DIV/0!"],
    ]
    trees.sheet(tmp_path / "clips.xlsx", rows)
    dataset = jfer.load_dataset(tmp_path / "clips.xlsx")
    assert (dataset.columns["start"].tolist(), dataset.columns["end"].tolist()) == (
        ["62.5"],
        ["64"],
    )
    assert "marks a missing value" in dataset.excluded[0].reason
    assert "onset '#DIV/0!'" in dataset.excluded[1].reason


def test_only_the_one_visible_sheet_is_read(read, tmp_path):
    book, file = openpyxl.Workbook(), tmp_path / "clips.xlsx"
    for name, label in (("old", "fear"), ("new", "joy")):
        sheet = book.create_sheet(name)
        sheet.append(["path", "label"])
        sheet.append(["v/a.mp4", label])
    book.save(file)
    with pytest.raises(JferError, match="two sheets .* 'old' and 'new'"):
        jfer.load_dataset(file)
    book["old"].sheet_state = "hidden"
    book.save(file)
    assert jfer.load_dataset(file).labels.tolist() == ["joy"]
    book["new"].sheet_state = "veryHidden"
    book.save(file)
    with pytest.raises(JferError, match="only in the hidden sheet 'old'"):
        jfer.load_dataset(file)


def test_other_columns_draw_no_advice_and_lose_to_a_columns_own_name(read):
    dataset = read("path,file,label,emotion,remarks,set\nv/a.mp4,x,joy,fear,blurred,2")
    assert (table(dataset)[0], dataset.notes) == ({"label": ["joy"]}, ())


def labels_of(labels):
    dataset = jfer.load_dataset({"features": np.ones((len(labels), 1)), "label": labels})
    return dataset.labels.tolist()


@pytest.mark.parametrize("mark", ["NA", "#N/A", "nan", "None", "null", "<NA>", None, np.nan])
def test_a_missing_label_is_no_class(mark):
    assert labels_of(["none", mark, "joy"]) == ["none", "joy"]


def test_a_value_with_no_truth_value_or_a_masked_one_is_missing():
    class PandasMissing:
        def __ne__(self, other):
            return self

        def __bool__(self):
            raise TypeError

        def __repr__(self):
            return "<NA>"

    assert labels_of(["joy", PandasMissing()]) == ["joy"]
    assert labels_of(np.ma.masked_equal([3, -1], -1)) == ["3"]


def test_a_number_is_one_class_however_it_is_written():
    assert labels_of(["1.0", "01", "1", "1,0", "10", "-1"]) == ["1", "1", "1", "1", "10", "-1"]


def boxed(*boxes):
    count = len(boxes)
    images = np.full((count, 100, 100), 99, np.uint8)
    return jfer.load_dataset({"image": images, "label": ["joy"] * count, "box": boxes})


def test_boxes_are_checked_against_their_pictures():
    for right in (["30 35 40 45"], ["0 2 104 101"], ["30 40 72 72"], ["70 10 35 35"]):
        assert boxed(*right).columns["box"].tolist() == right
    with pytest.raises(JferError, match="two corners: 0 has the box '30 35 70 80'"):
        boxed("30 35 70 80", "10 12 50 55")
    mixed = boxed("50 50 30 30", "50 50 80 80")
    assert mixed.ids.tolist() == ["0"] and "two corners" in mixed.excluded[0].reason


def test_identities_stay_with_their_rows():
    hashes = np.array([[1, 0], [2, 3], [2**64 - 1, 5]], np.uint64)
    np.savez("a.npz", features=np.ones((3, 2)), label=["x", "", "y"], identity=hashes)
    np.savez("b.npz", features=np.ones((1, 2)), label=["x"])
    joined = jfer.load_dataset("a.npz", {"join": "b.npz"})
    assert [row.tolist() for row in joined.identities] == [[1], [2**64 - 1, 5], []]
    assert jfer.load_dataset("b.npz", {"join": "b.npz"}).identities is None


def test_a_manifest_of_attributes_needs_no_labels(read):
    dataset = read("path,gender,age,aus\nv/a.mp4,male,20 – 29,R12B+4\nv/c.mp4,,70+,?")
    assert (len(dataset), dataset.notes) == (2, ())
    assert dataset.columns["age"].tolist() == ["20-29", "70+"]
    assert dataset.columns["aus"].tolist() == ["4 12", ""]


def test_tables_past_the_limits_are_refused(read, monkeypatch):
    monkeypatch.setattr(columns, "MOST_SAMPLES", 2)
    with pytest.raises(JferError, match="over 2 samples"):
        read(CLEAN)
    monkeypatch.setattr(sheets, "LARGEST_TABLE_BYTES", 10_000)  # over the packed size
    with pytest.raises(JferError, match="the limit for a table"):
        spreadsheet()


def test_another_encoding_is_refused_with_the_remedy(read):
    with pytest.raises(JferError, match="Save it as 'CSV UTF-8'"):
        read(CLEAN, "cp1252")


def test_odd_cells_are_reported_and_stop_nothing(read):
    dataset = read(CLEAN.replace(",5", ",/").replace("fear", "").replace("subject", "subjects"))
    assert dataset.excluded == (("v/c.mp4", "it has no label"),)
    assert "row 2: apex '/' is not a frame number" in dataset.notes[0]
    assert "Rename it to 'subject'" in dataset.notes[1]


@given(st.text(st.characters(codec="utf-8", exclude_characters="\r\0"), min_size=1, max_size=12))
def test_any_label_survives_the_trip_through_a_manifest(tmp_path_factory, label):
    text = io.StringIO()
    csv.writer(text).writerows([["path", "label"], [".", f"({label})"]])
    file = tmp_path_factory.getbasetemp() / "labels.csv"
    file.write_bytes(text.getvalue().encode())
    assert jfer.load_dataset(file).labels.tolist() == [f"({label})"]


def test_an_npz_reads_like_its_arrays(flows):
    np.savez("flows.npz", **flows, unrelated=np.array([{}]))
    dataset = jfer.load_dataset("flows.npz")
    assert table(dataset)[0] == table(jfer.load_dataset(flows))[0]
    np.testing.assert_array_equal(dataset.inputs, flows["flow"])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"features": np.ones((2, 3)), "flow": np.ones((2, 4, 4, 2))}, "exactly one of"),
        ({"flow": np.ones((2, 2, 4, 4))}, r"shape \(N, H, W, 2 or 3\)"),
        ({"frames": np.full((2, 8, 8, 3), 9)}, "one clip with its colour channels last"),
        ({"image": np.full((2, 8, 3), 9)}, "one image with its colour channels last"),
        ({"image": np.full((2, 3, 8, 8), 9)}, "channels first"),
        ({"frames": np.full((2, 5, 3, 8, 8), 9)}, "channels first"),
        ({"frames": np.full((2, 8, 8), 9)}, "one grey clip"),
        ({"features": np.ones((2, 3)), "identity": [1, 2]}, "must be uint64"),
        ({"features": np.ones((3, 3))}, "one value for each of the 3 samples"),
        ({"features": np.array([[0], [np.inf]])}, "first in '1'"),
        ({"frames": np.full((2, 2, 4, 4), 0.5)}, "Scale pixels to 0 to 255"),
        ({"features": np.ones((2, 3)), "subject": np.array([1, 2], object)}, "never unpickles"),
    ],
)
def test_faulty_arrays_are_named(arrays, message):
    np.savez("bad.npz", label=[0, 1], **arrays)
    with pytest.raises(JferError, match=message):
        jfer.load_dataset("bad.npz")


def test_a_truncated_npz_is_named(flows):
    np.savez("cut.npz", **flows)
    Path("cut.npz").write_bytes(Path("cut.npz").read_bytes()[:1000])
    with pytest.raises(JferError, match=r"not a readable \.npz"):
        jfer.load_dataset("cut.npz")
