import json
import shutil
from pathlib import Path

import numpy as np
import trees
from helpers import command, write_image
from PIL import Image

from jfer.studies import inspection


def findings(*arguments, status=0):
    result = command("check", "--json", *arguments)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout)


def test_a_clean_dataset(manifest):
    found = findings(manifest)
    assert (found["samples"], found["subjects"], found["problems"]) == (24, 4, [])
    assert found["classes"] == {"negative": 8, "positive": 8, "surprise": 8}
    assert found["per_subject"]["s03"] == {"negative": 2, "positive": 2, "surprise": 2}
    assert Path(found["contact_sheets"][0]).is_file()


def test_a_known_layout_shows_all_it_holds_and_its_class_sets(tmp_path):
    lines = command("check", trees.casme2(tmp_path / "CASME2")).stdout.splitlines()
    assert lines[1].split() == ["01", "1", "-", "1", "-", "-", "2"]
    assert "casme2: 5 samples of 3 subjects" in lines
    assert any(line.startswith("Class set standard: 4 samples") for line in lines)
    assert lines[-1] == "Problems: 2, listed above"
    assert findings("CASME2", "--class-set", "megc2018")["classes"] == {"1": 1, "4": 1, "5": 1}


def test_every_problem_is_listed_with_its_file_or_row(tmp_path, clips):
    for index, name in enumerate("abcd"):
        write_image(tmp_path / f"{name}.png", clips["frames"][6 * index, 0])
    shutil.copy("a.png", "copy.png")
    write_image(tmp_path / "wall.png", np.full((199, 199), 128, np.uint8))
    trees.text(tmp_path / "broken.jpg", "not a picture")
    rows = {
        "a.png,joy,ann,train": "Subject 'ann' crosses the split: it is in train (a.png) and test",
        "b.png,fear,ann,test": "",
        "copy.png,fear,bo,test": "a.png, copy.png: these are exact duplicates. They differ in",
        "gone.png,joy,cy,train": "row 5: the path 'gone.png' does not exist",
        "lost.png,joy,cy,train": "row 6: the path 'lost.png' does not exist",
        "c.png,joy,,train": "row 7: the subject is blank",
        "d.png,,di,train": "d.png is left out: it has no label",
        "wall.png,joy,ed,trian": "row 9: the split is 'trian'",
        "broken.jpg,joy,flo,train": "broken.jpg: broken.jpg cannot be read as an image",
    }
    trees.text(tmp_path / "mine.csv", "path,label,subject,split", *rows)
    problems = findings("mine.csv", status=2)["problems"]
    expected = [*filter(None, rows.values()), "wall.png: no face was found"]
    assert [sum(part in problem for problem in problems) for part in expected] == [1] * 9
    assert len(problems) == 9


def test_a_large_dataset_is_sampled_but_every_header_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(inspection, "MOST_DECODED", 6)
    for name in [f"train/common/{number}.png" for number in range(128)] + ["test/rare/0.png"]:
        trees.picture(tmp_path / "data" / name)
    trees.text(tmp_path / "data" / "train" / "common" / "1.png", "not a picture")
    found = findings("data")
    assert (found["decoded"], len(found["contact_sheets"])) == (6, 1)
    assert "1.png cannot be read" in found["problems"][0]
    everything = findings("data", "--all")
    assert (everything["decoded"], len(everything["contact_sheets"])) == (129, 2)
    assert everything["problems"] == found["problems"]


def test_the_sheet_shows_the_faces_and_overwrites_nothing(tmp_path, rng):
    faces = rng.integers(40, 256, (2, 128, 128), np.uint8)
    np.savez("faces.npz", image=faces, label=["b", "a" * 99 + "\n<$"], subject=[1, 2])
    (sheet,) = findings("faces.npz", "--out", "sheets")["contact_sheets"]
    with Image.open(sheet) as page:
        np.testing.assert_array_equal(np.asarray(page)[6:134, 6:134, 0], faces[1])
    again = command("check", "faces.npz", "--out", "sheets")
    assert again.exit_code == 2 and "Give another --out" in again.stderr


def test_flows_have_counts_and_no_sheet(flows):
    np.savez("flows.npz", **flows)
    found = findings("flows.npz")
    assert (found["samples"], found["contact_sheets"], found["problems"]) == (45, [], [])
