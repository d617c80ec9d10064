"""A score says which test samples and classes it covers."""

from pathlib import Path

import numpy as np
import probes
import pytest
from helpers import command, read_rows, write_image, write_rows
from probes import Nearest, noise, noise_features
from sklearn.metrics import accuracy_score, f1_score, recall_score

import jfer


@pytest.fixture
def rows(rng):
    """Four subjects with three classes each. No picture of class c, and one of a, shows a face."""
    rows = []
    for row, image in enumerate(noise(rng, 12)[:, 0]):
        has_face = row % 3 < 2 and row > 0
        write_image(Path(f"{row}.png"), image if has_face else np.full((140, 140), 50 + row, "u1"))
        rows.append({"path": f"{row}.png", "label": "abc"[row % 3], "subject": row // 3})
    return rows


def test_unscored_samples_count_as_errors_beside_the_score(rows):
    result = jfer.evaluate(Nearest(), write_rows("m.csv", rows))
    coverage = result.metrics["coverage"]
    assert (coverage["scored"], coverage["test_samples"], coverage["share"]) == (7, 12, 7 / 12)
    assert (coverage["classes"], coverage["missing_classes"]) == (["a", "b"], ["c"])

    labels = [*result.predictions["label"], *"acccc"]
    predicted = [*result.predictions["predicted"], *"?????"]
    over_classes = {"labels": [*"abc"], "average": "macro"}
    strict = coverage["unscored_as_errors"]
    assert strict["accuracy"] == pytest.approx(accuracy_score(labels, predicted))
    assert strict["uf1"] == pytest.approx(f1_score(labels, predicted, **over_classes))
    assert strict["uar"] == pytest.approx(recall_score(labels, predicted, **over_classes))
    assert "7 of 12 samples" in repr(result)
    assert "7 of 12 test samples" in " ".join(jfer.compare(result).notes)


def test_the_first_lines_and_the_report_say_it(rows):
    output = command("run", probes.__file__, "--data", write_rows("m.csv", rows), "--out", "run")
    cover, errors, remedy = output.stdout.splitlines()[1:4]
    assert "cover 7 of 12 test samples (58.3%) and 2 of 3 classes: a, b" in cover
    assert errors.startswith("With the 5 unscored counted as errors: UF1")
    assert "face.detector=yunet" in remedy
    page = Path("run/report.html").read_text()
    assert page.index(cover) < page.index('class="cards"')


def test_only_test_samples_of_the_chosen_classes_count(rows):
    rows = [row | {"split": "test" if row["subject"] == 3 else "train"} for row in rows]
    manifest = write_rows("m.csv", rows)
    assert jfer.evaluate(Nearest(), manifest).metrics["coverage"]["test_samples"] == 3
    metrics = jfer.evaluate(Nearest(data={"keep": ["a", "b"]}), manifest).metrics
    assert (metrics["coverage"]["share"], metrics["coverage"]["missing_classes"]) == (1, [])
    assert metrics["coverage"]["unscored_as_errors"]["uf1"] == metrics["uf1"]


def test_rows_that_cannot_be_read_count_through_joins_and_renaming(rows):
    rows = [row | {"onset": ""} for row in rows if row["label"] != "c"][2:]
    train, test = write_rows("train.csv", rows[:4]), rows[4:]
    test += [test[0] | {"onset": "soon", "label": label, "id": label} for label in ("A", "c", "d")]
    write_rows("test.csv", [{"id": ""} | row for row in test])
    keys = {"test_on": "test.csv", "rename": {"c": "b"}, "keep": ["a", "b"]}
    coverage = jfer.evaluate(Nearest(data=keys), train).metrics["coverage"]
    assert (coverage["scored"], coverage["test_samples"], coverage["missing_classes"]) == (2, 4, [])


def test_a_sweep_says_when_a_key_changes_nothing(rng):
    grid = {"data.keep": [["a", "b"], ["a", "b", "c"]], "train.epochs": [1, 2]}
    data = noise_features(rng) | {"label": [*"abc"] * 8}
    sweep = jfer.sweep(Nearest(), data, grid=grid)
    same = [row["note"].split(",")[0] for row in read_rows(sweep.folder / "table.csv")]
    assert same[1::2] == ["identical to row 1", "identical to row 3"]
    (idle,) = [note for note in sweep.notes if "changes nothing" in note]
    assert "train.epochs" in idle and idle in (sweep.folder / "table.md").read_text()
