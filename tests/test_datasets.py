import csv
import datetime
import io
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jfer
from jfer import JferError
from jfer.data import columns, tables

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
        (CLEAN.replace("label", "emotion"), "no column named label"),
        (CLEAN.replace("apex", "Subject"), "two columns named 'subject'"),
        (CLEAN.replace("fear,02", "fear,2"), "row 4: subjects '02' and '2' differ only in leading"),
        (CLEAN.replace("fear,02", "fear,2.0"), "row 4: subjects '02' and '2.0' differ only in"),
        (CLEAN.replace(".mp4", "x" * 300), "row 2: the path .* does not exist.*lists 2 more"),
        (CLEAN.replace("fear,02", "fear,"), "row 4: the subject is blank"),
        (CLEAN.replace("fear", "fear, mild"), "row 4: more cells than the header"),
        (CLEAN + "v/a.mp4,joy,01,5", "row 5: 'v/a.mp4#5' is listed already"),
        (CLEAN.replace("apex", "split"), "row 2: the split is '5'"),
        (CLEAN.replace("fear", "x" * 2000), "row 4: the label is over 1024"),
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
    ("cell", "apex"),
    [
        ("1,200", 1200),
        ("1.200", 1200),
        ("1 200", 1200),
        ("12,00", 12),
        ("12.000", None),
        ("1,5", None),
    ],
)
def test_a_frame_number_is_read_unless_it_is_ambiguous(read, cell, apex):
    dataset = read(f"path;label;apex\nv/a.mp4;joy;{cell}")
    assert (dataset.key_frames(0).apex, len(dataset.notes)) == (apex, apex is None)


def test_a_manifest_of_attributes_needs_no_labels(read):
    dataset = read("path,gender,age,aus\nv/a.mp4,male,20 – 29,R12B+4\nv/c.mp4,,70+,?")
    assert (len(dataset), dataset.notes) == (2, ())
    assert dataset.columns["age"].tolist() == ["20-29", "70+"]
    assert dataset.columns["aus"].tolist() == ["4 12", ""]


def test_tables_past_the_limits_are_refused(read, monkeypatch):
    monkeypatch.setattr(columns, "MOST_SAMPLES", 2)
    with pytest.raises(JferError, match="over 2 samples"):
        read(CLEAN)
    monkeypatch.setattr(tables, "LARGEST_TABLE_BYTES", 10_000)  # over the packed size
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
    csv.writer(text).writerows([["path", "label"], [".", f"<{label}>"]])
    file = tmp_path_factory.getbasetemp() / "labels.csv"
    file.write_bytes(text.getvalue().encode())
    assert jfer.load_dataset(file).labels.tolist() == [f"<{label}>"]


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
