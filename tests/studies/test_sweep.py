import csv
import io
from pathlib import Path

import numpy as np
import probes
import pytest
import scipy.io
from helpers import QUICK, QUICK_FISHER, command
from hypothesis import given
from hypothesis import strategies as st

import jfer
from jfer.evaluation import inputs
from jfer.extraction.face_cache import FaceCache
from jfer.methods.fisher_top import FisherTop
from jfer.reports.paper.latex_text import escape
from jfer.reports.tables import csv_text, markdown_text

GRID = {"svm.kernel": ["chi-square", "intersection"], "select.keep": [2, 30]}


@pytest.fixture
def weak(rng):
    rows = np.arange(60)
    features = rng.random((60, 40)) + 0.3 * (np.arange(40) % 9 == rows[:, None] % 3)
    return {"features": features, "label": rows % 3, "subject": rows // 15}


def table_of(folder):
    return list(csv.DictReader(io.StringIO(Path(folder, "table.csv").read_text())))


def test_each_cell_is_the_run_of_its_values_and_the_best_is_marked(weak):
    sweep = jfer.sweep("fisher-top", weak, grid=GRID)
    *rows, nested = table_of(sweep.folder)
    for row in rows:
        alone = jfer.evaluate("fisher-top", weak, overrides={key: row[key] for key in GRID})
        assert (float(row["uf1"]), row["features"]) == (alone.metrics["uf1"], row["select.keep"])
    best = max(rows, key=lambda row: float(row["uf1"]))
    assert [row for row in rows if row["note"] == "best on test"] == [best]
    assert (nested["note"], float(nested["uf1"])) == ("nested choice", sweep.nested["uf1"])
    for name in ("table.md", "table.tex"):
        assert "on the test folds, so its score is optimistic" in (sweep.folder / name).read_text()
    assert (sweep.folder / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_the_nested_choice_equals_the_methods_own_search_over_that_grid(weak):
    sweep = jfer.sweep("fisher-top", weak, grid={"select.keep": [10, 20, 30]})
    searched = jfer.evaluate("fisher-top", weak, overrides={"select.keep": [10, 20, 30]})
    assert len(set(sweep.nested["chosen_cells"].values())) > 1
    assert sweep.nested["confusion"] == searched.metrics["confusion"]


def test_the_nested_choice_takes_no_leaky_or_unlike_cell(weak):
    options = {"overrides": {"select.keep": 2, "protocol.folds": 2}}
    sweep = jfer.sweep("fisher-top", weak, grid={"protocol.fit_on": ["all", "train"]}, **options)
    assert set(sweep.nested["chosen_cells"].values()) == {1}
    assert "NOT leak-free" in table_of(sweep.folder)[0]["note"]
    sweep = jfer.sweep("fisher-top", weak, grid={"protocol.kind": ["loso", "kfold"]}, **options)
    assert sweep.nested is None and "differ in their samples or folds" in sweep.nested_note


def test_a_sweep_resumes_and_grows_and_shares_features(clips, monkeypatch, tmp_path):
    monkeypatch.setenv("JFER_CACHE_DIR", str(tmp_path))
    fitted, decoded, fit, read = [], [], FisherTop.fit, FaceCache.read
    monkeypatch.setattr(FisherTop, "fit", lambda *a: fitted.append(a[0].svm.c) or fit(*a))
    monkeypatch.setattr(FaceCache, "read", lambda *a, **k: decoded.append(a) or read(*a, **k))
    for costs in ([1], [1, 4]):
        jfer.sweep("fisher-top", clips, grid={"svm.c": costs}, overrides=QUICK_FISHER, out="sweep")
    assert (fitted, len(decoded), len(table_of("sweep"))) == ([(1,), (4,)], 24, 3)


def test_a_sweep_reads_its_data_again_only_for_other_samples(weak, monkeypatch):
    hashed, digests = [], inputs.remembered_digests
    monkeypatch.setattr(inputs, "remembered_digests", lambda d: hashed.append(len(d)) or digests(d))
    two = sorted({str(label) for label in weak["label"]})[:2]
    grid = {"data.keep": [[], two], "svm.c": [1, 4]}
    cells = jfer.sweep("fisher-top", weak, grid=grid, overrides={"select.keep": "all"}).cells
    everything, fewer = hashed
    assert fewer < everything
    assert [cell.result.metrics["samples"] for cell in cells] == [everything] * 2 + [fewer] * 2


def test_the_command_sweeps_a_file_with_any_method(weak):
    np.savez("weak.npz", **weak)
    Path("grid.toml").write_text(f"method = '{probes.__file__}'\n[sweep]\ntrain.epochs = [5, 6]")
    flags = ["--data", "weak.npz", "--set=train.epochs=3", "--out", "sweep"]  # in place of those
    assert "needs a grid" in command("sweep", "grid.toml", *flags).stderr
    assert "is for `jfer sweep`" in command("run", "grid.toml", *flags).stderr
    assert "nested choice" in command("sweep", "grid.toml", *flags, "--grid", "seed=[0, 1]").stdout
    assert [row["seed"] for row in table_of("sweep")] == ["0", "1", ""]


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"svm.kernal": ["a"]}, "Did you mean 'svm.kernel'"),
        ({"seed": [0, -1]}, "'seed' cannot be -1"),
        ({"seed": 3}, "must be a list"),
        ({"seed": range(1001)}, "the limit is 1,000"),
        ({"seed": [0]}, "files that are not a sweep's"),
    ],
)
def test_a_faulty_sweep_is_refused_before_any_work(weak, grid, message):
    Path("table.csv").write_text("mine")
    with pytest.raises(jfer.JferError, match=message):
        jfer.sweep("fisher-top", weak, grid=grid, out=".")
    assert [(file.name, file.read_text()) for file in Path().iterdir()] == [("table.csv", "mine")]


@given(st.text("ab =+-@'|&%\\{}_<>\n\r\",", max_size=8))
def test_any_text_stays_one_inert_cell(text):
    columns = {"first": [text], "second": ["x"]}
    _, (cell, _) = csv.reader(io.StringIO(csv_text(columns), newline=""))
    assert cell in (text, f"'{text}") and not cell.startswith(("=", "+", "-", "@"))
    row = markdown_text(columns).splitlines()[2]
    assert row.replace("\\\\", "").replace("\\|", "").count("|") == 3
    row = escape(text)
    for special in "&%_{}":
        row = row.replace(f"\\{special}", "")
    assert not set(row) & set("&%_<>\n") and row.count("{") == row.count("}")


@pytest.mark.parametrize(
    ("method", "overrides", "stage"),
    [("flow-autoencoder", QUICK, "flow"), ("fisher-top", QUICK_FISHER, "features")],
)
def test_extracted_arrays_give_the_predictions_of_their_clips(manifest, method, overrides, stage):
    line = [
        "extract",
        method,
        "--data",
        manifest,
        *(f"--set={k}={v}" for k, v in overrides.items()),
    ]
    assert f"Wrote {stage} of shape (24," in command(*line, "--out", "saved.npz").stdout
    direct, reread = (
        jfer.evaluate(method, d, overrides=overrides) for d in (manifest, "saved.npz")
    )
    for name, column in direct.predictions.items():
        np.testing.assert_array_equal(reread.predictions[name], column)

    command(*line, "--out", "saved.mat")
    matlab = scipy.io.loadmat("saved.mat", squeeze_me=True)
    with np.load("saved.npz") as saved:
        np.testing.assert_array_equal(matlab[stage], saved[stage])
        assert matlab["label"].tolist() == saved["label"].tolist()
    assert "--force" in command(*line, "--out", "saved.mat").stderr
    assert command(*line, "--out", "saved.mat", "--force").exit_code == 0
    assert ".npz or .mat" in command(*line, "--out", "saved.csv").stderr
