import shutil
from pathlib import Path

import pytest
import trees
import unit_trees

import jfer
from jfer.datasets.digests import sample_digests
from jfer.datasets.readers.micro.corrections import ROWS, corrected
from jfer.datasets.tables.sheets import Sheet
from jfer.datasets.targets import unit_targets
from jfer.errors import JferError
from jfer.studies.inspection import inspect_dataset

CD6ME = {"class_set": "cd6me", "units": [4, 7, 12, 17]}


@pytest.fixture(scope="module")
def six(tmp_path_factory):
    return unit_trees.cd6me(tmp_path_factory.mktemp("six"))


def rows(dataset, *keys):
    return list(zip(*(dataset.columns[key].tolist() for key in keys), strict=True))


def test_casme(six):
    dataset = jfer.load_dataset(six / "casme")
    assert rows(dataset, "id", "label", "subject", "aus", "onset", "apex", "offset") == [
        ("01/EP02_1f", "tense", "01", "4", "8", "9", "11"),
        ("02/EP04_1", "surprise", "02", "1 2", "8", "10", ""),
    ]
    assert dataset.hints(0)[::3] == (True, 60)


def test_mmew_reads_its_micro_expressions_in_whichever_emotions_folder(six):
    dataset = jfer.load_dataset(six / "mmew")
    assert rows(dataset, "id", "label", "subject", "aus") == [
        ("03/S03-01-002", "happiness", "03", "6 12"),
        ("05/S05-07-001", "others", "05", "5 14"),
    ]
    assert dataset.source(1).parts[-3:-1] == ("Micro_Expression", "repression")
    assert dataset.notes == ()


def test_4dme(six):
    dataset = jfer.load_dataset(six / "fourdme", {"units": [4, 17]})
    assert rows(dataset, "subject", "aus", "cropped") == [
        ("04", "7", "yes"),
        ("04", "12", "yes"),
        ("09", "4 12", "yes"),
    ]
    present, known = unit_targets(dataset, [4, 17])
    assert present.tolist() == [[False, False], [False, False], [True, False]]
    assert known.all()  # no cell names unit 17, but it has a column
    assert jfer.load_dataset(six / "fourdme").labels.tolist() == ["negative", "positive"]


def test_casme3_reads_events_within_recordings_that_have_gaps(six):
    dataset = jfer.load_dataset(six / "casme3")
    assert rows(dataset, "id", "label", "aus", "onset", "apex", "offset") == [
        ("spNO.1/a/3", "others", "9 10", "3", "4", "6"),
        ("spNO.1/a/10", "happiness", "15 17 28", "10", "11", "15"),
        ("spNO.216/e/0", "others", "14", "1", "1", "5"),
    ]
    assert len(dataset.notes) == 2 and dataset.source(0).name == "color"


def test_casme3_by_its_full_sheet_has_the_same_events(six, tmp_path):
    root = shutil.copytree(six / "casme3", tmp_path / "copy")
    next(root.rglob("*JpgIndex*")).unlink()
    dataset = jfer.load_dataset(root)
    assert dataset.ids.tolist() == jfer.load_dataset(six / "casme3").ids.tolist()
    assert dataset.labels.tolist() == ["2", "3", "7"]

    before = list(sample_digests(dataset).values())
    for number in (14, 28):  # in the second event, and in none
        trees.picture(dataset.source(0) / f"{number}.jpg", (24, 16))
    after = list(sample_digests(dataset).values())
    assert [old == new for old, new in zip(before, after, strict=True)] == [True, False, True]


def test_cremad(tmp_path):
    root = unit_trees.cremad(tmp_path)
    for path in (root, root / "VideoFlash"):
        assert rows(jfer.load_dataset(path), "id", "label", "subject", "gender", "age") == [
            ("1001_DFA_ANG_XX", "anger", "1001", "male", "51"),
            ("1001_IEO_HAP_HI", "happiness", "1001", "male", "51"),
            ("1040_ITH_SAD_X", "sadness", "1040", "", ""),
        ]
    trees.text(root / "VideoFlash" / "1001_DFA_ANG_XX.flv", "version https://git-lfs.github.com/")
    with pytest.raises(JferError, match="git lfs pull"):
        jfer.load_dataset(root)


def test_ravdess_reads_each_recording_once(tmp_path):
    dataset = jfer.load_dataset(unit_trees.ravdess(tmp_path))
    assert rows(dataset, "id", "label", "subject", "gender") == [
        ("01-01-06-01-02-01-01", "fear", "01", "male"),
        ("02-02-02-01-01-01-02", "calm", "02", "female"),
    ]
    assert "1 files repeat" in dataset.notes[0]
    assert jfer.load_dataset(tmp_path, {"class_set": "song"}).labels.tolist() == ["calm"]


def test_a_users_own_arrangement_of_known_files_stays_theirs(tmp_path):
    for name in ("cross/1001_DFA_ANG_XX.flv", "glad/01-01-03-01-02-01-01.mp4"):
        trees.text(tmp_path / name, "video")
    trees.text(tmp_path / "casme.csv", "filename,label", "cross/1001_DFA_ANG_XX.flv,x")
    assert jfer.load_dataset(tmp_path).layout == "class folders"
    assert jfer.load_dataset(tmp_path / "casme.csv").layout == "manifest"


@pytest.mark.parametrize("name", ["casme", "mmew", "fourdme", "casme3", "cremad", "ravdess"])
def test_check_decodes_every_sample(six, tmp_path, name):
    root = six / name if (six / name).exists() else getattr(unit_trees, name)(tmp_path)
    found = inspect_dataset(root)
    summary = found.summary
    assert summary["layout"] == name.replace("four", "4") and not found.faults
    assert summary["cropped"] == summary["samples"] > 1
    assert bool(summary["units"]) == (name not in ("cremad", "ravdess"))


def test_cd6me_joins_the_six_and_keeps_each_ones_frames_and_people(six):
    dataset = jfer.load_dataset(six, CD6ME)
    sources = dataset.columns["dataset"].tolist()
    assert {name: sources.count(name) for name in ROWS} == dict(
        zip(ROWS, (2, 5, 3, 3, 2, 3), strict=True)
    )
    # CASME's sub01/EP02_1f and CASME II's sub01/EP02_01f are different clips, of different people.
    for row, source in enumerate(sources):
        assert dataset.source(row).is_relative_to(six / source.replace("4", "four"))
        assert dataset.groups[row].startswith(f"{source}/")
    assert dataset.protocol == "lodo" and not any("Only" in note for note in dataset.notes)
    _, known = unit_targets(dataset, [12])
    unknown = ["casme/01/EP02_1f", "casme/02/EP04_1", "casme2/02/EP04_01"]
    assert dataset.ids[~known[:, 0]].tolist()[:3] == unknown
    assert jfer.load_dataset(six, {"units": [4]}).ids.tolist() == dataset.ids.tolist()


def test_cd6me_with_some_datasets_says_so(six, tmp_path):
    for name in ("casme2", "samm"):
        shutil.copytree(six / name, tmp_path / name)
    trees.smic(tmp_path)
    dataset = jfer.load_dataset(tmp_path, CD6ME)
    assert set(dataset.columns["dataset"]) == {"casme2", "samm"}
    assert dataset.name == "cd6me-2-of-6" and "Only 2 of CD6ME's six" in dataset.notes[0]
    assert "Without casme, 4dme, mmew, casme3" in dataset.notes[0]
    assert "smic is no part of CD6ME" in dataset.notes[-1]
    shutil.copytree(six / "mmew", tmp_path / "mmew")
    assert jfer.load_dataset(tmp_path).name == "megc"


def coding(count, **first):
    columns = {
        key: [first.get(key, "0"), *map(str, range(1, count))]
        for key in ("subject", "filename", "onsetframe", "apexframe", "offsetframe", "actionunits")
    }
    return Sheet(Path("sheet.xlsx"), columns, list(range(count)))


@pytest.mark.parametrize(
    ("name", "row", "column", "expected"),
    [
        ("samm", {"subject": "011", "filename": "011_4_2"}, "actionunits", "L14"),
        ("casme2", {"subject": "04", "filename": "EP12_01f"}, "apexframe", "279"),
        (
            "casme3",
            {"subject": "spNO.214", "filename": "c", "onsetframe": "5"},
            "offsetframe",
            "34",
        ),
        ("casme3", {"subject": "spNO.214", "filename": "c", "onsetframe": "9"}, "offsetframe", "0"),
    ],
)
def test_corrections_by_name_hold_in_any_edition(name, row, column, expected):
    assert corrected(name, coding(2, **row))[0].columns[column] == [expected, "1"]


def test_corrections_by_row_need_the_edition_that_meb_has():
    table, notes = corrected("4dme", coding(267))
    assert table.columns["actionunits"][143:147] == ["143", "145", "144", "146"] and not notes
    assert table.columns["onsetframe"] == coding(267).columns["onsetframe"]
    assert corrected("mmew", coding(300))[0].columns["offsetframe"][33:36] == ["75", "34", "54"]
    table, notes = corrected("mmew", coding(299))
    assert table == coding(299) and "are not made" in notes[0]
