import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import command, read_rows
from probes import Nearest
from sklearn.metrics import confusion_matrix, recall_score

import jfer
from jfer.evaluation import saved_run
from jfer.methods.contract import Outputs


class Shifted(Nearest):
    """Each fold has a space of its own: the features plus the number of its training rows."""

    def fit(self, samples, folds, workspace):
        for fold in folds:
            yield self.remember(samples, fold.train), np.float32(fold.train.sum())

    def predict(self, features, state):
        return super().predict(features, state[0]) + features[:3]  # so that margins differ

    def outputs(self, state, features, known):
        return Outputs(self.score(state, features, known), features + state[1])


ROWS = np.arange(30)
DATA = {
    "features": np.random.default_rng(0).normal(size=(30, 4)).astype(np.float32),
    "label": np.array(["a_b", "é", "=c"])[ROWS % 3],
    "subject": np.repeat(["p", "q", "r"], [8, 12, 10]),
    "dataset": np.repeat(["casme2", "my lab"], [20, 10]),
    "camera": np.array(["Left", "left", "right", "", "right"])[ROWS % 5],
    "age": ROWS + 20,
}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return jfer.evaluate(Shifted(method="mine", seeds=2), DATA, by="Camera", out=folder)


@pytest.fixture
def no_t_sne(monkeypatch):
    monkeypatch.setattr(saved_run, "by_tsne", lambda panel: None)


def test_each_folds_embeddings_come_from_its_own_model(result):
    folds = result.embeddings()
    assert len(folds) == 6
    for name, fold in folds.items():
        rows = DATA["subject"] == name[0]
        assert fold["id"].tolist() == list(map(str, ROWS[rows]))
        assert fold["label"].tolist() == DATA["label"][rows].tolist()
        np.testing.assert_allclose(fold["embedding"], DATA["features"][rows] + (~rows).sum())


def test_the_picture_is_of_one_folds_space(result):
    panel = jfer.load_run(result.folder).panels()["embeddings"]
    assert "'q, seed 0'" in panel.caption and set(panel.groupings["subject"][panel.is_test]) == {
        "q"
    }
    features = DATA["features"][panel.ids.astype(int)]
    # Had any point come from another fold, its distances would be off by that fold's shift.
    apart = [np.linalg.norm(one - one[0], axis=1) for one in (panel.points, features)]
    np.testing.assert_allclose(*apart, atol=1e-4)


def test_scores_by_a_column_are_those_of_its_rows(result):
    by_camera, by_age = result.metrics["per_column"].values()
    assert {name.lower(): one["samples"] for name, one in by_camera.items()} == {
        "(blank)": 6,
        "left": 12,
        "right": 12,
    }
    assert list(by_age) == ["20 to 27", "28 to 34", "35 to 41", "42 to 49"]
    rows = DATA["camera"] == "right"
    expected = recall_score(
        DATA["label"][rows], result.predictions["predicted"][:30][rows], average="macro"
    )
    assert by_camera["right"]["uar"] == pytest.approx(expected)
    assert "Scores by camera" in (result.folder / "report.html").read_text()
    with pytest.raises(jfer.JferError, match="no column 'site' to score by. It has: .*camera"):
        jfer.evaluate(Shifted(), DATA, by=["site"])
    assert not Path("checkpoints").exists()


def test_the_surest_mistakes_come_first(result):
    shown = jfer.load_run(result.folder).panels()["surest-mistakes"]
    outputs, true = result.outputs[:30], result.pooled.targets
    margins = np.sort(outputs.max(1) - outputs[ROWS, true])[::-1]
    rows = np.array(shown.ids, int)
    np.testing.assert_allclose(outputs[rows].max(1) - outputs[rows, true[rows]], margins[:8])
    assert all(a != b for a, b in zip(shown.true, shown.predicted)) and shown.faces is None


def test_a_moved_run_gives_all_files_for_a_paper(result):
    shutil.copytree(result.folder, "moved")
    output = command("paper", "moved").stdout
    assert "figures/embeddings-by-t-sne.pdf .png .csv" in output and "faces" not in output
    counts = [int(row["count"]) for row in read_rows("moved/paper/figures/confusion-matrix.csv")]
    true, given = result.predictions["label"], result.predictions["predicted"]
    assert counts == confusion_matrix(true, given, labels=result.task.names).ravel().tolist()
    with np.load("moved/paper/embeddings.npz") as arrays:
        assert arrays["folds"][1] == "q, seed 0" and arrays["embedding_1"].shape == (12, 4)
    text = Path("moved/paper/methods.tex").read_text()
    for fact in ("30 samples of 3 subjects", r"a\_b", "2 seeds, 0 to 1", "leave-one-subject-out"):
        assert fact in text
    cited = re.findall(r"\\cite\{(.*?)\}", text)
    assert cited == re.findall(r"@\w+\{(.*),", Path("moved/paper/references.bib").read_text())
    assert cited == ["yan2014casme2", "bradbury2018jax"]
    assert "95% interval" in result._repr_html_() and "<style" not in result._repr_html_()


def test_faces_are_announced_and_can_be_taken_out_again(no_t_sne, rng):
    images = rng.integers(256, size=(6, 1, 8, 8), dtype=np.uint8).repeat(2, axis=1)
    data = {"frames": images, "label": [*"ab"] * 3, "subject": [*"xxyyzz"]}
    jfer.evaluate(Nearest(), data, out="run")
    assert "shows people's faces" in (page := Path("run/report.html").read_text())
    assert "image/jpeg" in page and "which shows faces" in command("paper", "run").stdout
    picture = Path("run/paper/figures/surest-mistakes.png")
    assert picture.exists()
    command("paper", "run", "--no-faces")
    assert not picture.exists() and picture.with_suffix(".tex").exists()

    jfer.evaluate(Nearest(), data, out="run", faces=False)
    page = Path("run/report.html").read_text()
    assert "people's faces" not in page and "image/jpeg" not in page
    assert jfer.load_run("run").panels()["surest-mistakes"].faces is None


def test_a_leak_is_in_every_file_and_an_earlier_releases_run_serves(no_t_sne):
    plain = {key: DATA[key] for key in ("features", "label", "subject")}
    jfer.evaluate(Nearest(protocol={"fit_on": "all"}), plain, out="run")
    (warning,) = jfer.load_run("run").figures()["confusion-matrix"].texts
    assert warning.get_text() == "NOT leak-free"
    Path("run/report-data.npz").unlink()
    assert "lacks the embeddings" in command("paper", "run").stdout
    for name in ("table.csv", "table.md", "table.tex", "methods.md", "figures/captions.md"):
        assert "NOT leak-free" in Path("run/paper", name).read_text()
    Path("run/paper/table.tex").write_text("mine")
    assert "was changed after" in command("paper", "run").stderr
    assert "not the folder of a finished run" in command("paper", ".").stderr
