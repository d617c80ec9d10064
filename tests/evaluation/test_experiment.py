import json
import shutil
from pathlib import Path

import faults
import filelock
import numpy as np
import probes
import pytest
from helpers import QUICK, ROOT, STORED_DATA, coded_rows, command, read_rows
from probes import Nearest
from sklearn.metrics import f1_score

import jfer
from jfer.methods.flow.flow_autoencoder import FlowAutoencoder
from jfer.storage import digest

pytestmark = pytest.mark.usefixtures("one_program")


def evaluate(data, out=None, **overrides):
    return jfer.evaluate("flow-autoencoder", data, out=out, overrides=QUICK | overrides)


def rows_of(folder):
    return read_rows(Path(folder, "predictions.csv"))


def probe(data, out=None, **overrides):
    """A run with nothing to compile, for what does not depend on the method."""
    return jfer.evaluate(Nearest(), data, out=out, overrides=overrides)


@pytest.fixture
def table(flows):
    """The flows' samples, with a column of each flow as its features."""
    return {
        "features": flows["flow"][:, :, 0, 0],
        "label": flows["label"],
        "subject": flows["subject"],
    }


def test_a_run_folder_holds_consistent_results(flows, rng):
    order = rng.permutation(45)  # no subject's rows lie together
    flows = {key: column[order] for key, column in flows.items()}
    result = evaluate(flows | {"dataset": np.where(flows["subject"] < "c", "one", "two")})

    rows, metrics = rows_of(result.folder), json.loads((result.folder / "metrics.json").read_text())
    assert list(rows[0]) == [
        "id",
        "subject",
        "label",
        "predicted",
        "score_0",
        "score_1",
        "score_2",
        "dataset",
    ]
    assert [row["subject"] for row in rows] == flows["subject"].tolist()
    predicted = [int(row["predicted"]) for row in rows]
    assert metrics["uf1"] == pytest.approx(f1_score(flows["label"], predicted, average="macro"))
    assert metrics["uf1"] > 0.9
    assert (metrics["samples"], metrics["folds"], metrics["leak_free"]) == (45, 5, True)
    assert {name: part["samples"] for name, part in metrics["per_dataset"].items()} == {
        "one": 18,
        "two": 27,
    }
    assert jfer.load_config(result.folder / "config.toml") == jfer.load_config(
        "flow-autoencoder", QUICK
    )
    assert "jax" in json.loads((result.folder / "run.json").read_text())["versions"]
    page = (result.folder / "report.html").read_text()
    assert page.count('src="data:image/png') == page.count("src=") > 0
    assert page.count('<svg class="chart"') == 3  # the losses, and embeddings in two colourings


def test_row_order_changes_no_prediction(flows):
    flows["id"] = np.arange(45)
    backwards = evaluate({key: column[::-1] for key, column in flows.items()})
    np.testing.assert_allclose(
        backwards.predictions["score_1"][::-1], evaluate(flows).predictions["score_1"], atol=1e-4
    )


def test_labels_without_signal_score_at_chance(flows, rng):
    flows["flow"] = rng.normal(size=flows["flow"].shape)
    assert evaluate(flows).metrics["accuracy"] < 0.55


def test_a_fixed_split_scores_only_its_test_rows(table):
    result = probe(table | {"split": np.where(table["subject"] == "b", "test", "train")})
    assert result.predictions["id"].tolist() == [str(row) for row in range(9, 18)]
    assert result.metrics["per_fold"]["test"]["train"] == 36


def test_ready_features_go_straight_to_the_svm(table):
    assert evaluate(table).metrics["uf1"] > 0.9


def test_fitting_on_all_samples_is_marked_in_every_output(table):
    np.savez("table.npz", **table)
    leaky = ["--set", "protocol.fit_on=all", "--out", "run"]
    output = command("run", probes.__file__, "--data", "table.npz", *leaky).stdout
    assert "NOT LEAK-FREE" in output
    assert "NOT LEAK-FREE" in Path("run/report.html").read_text()
    assert json.loads(Path("run/metrics.json").read_text())["leak_free"] is False
    assert {row["leak_free"] for row in rows_of("run")} == {"false"}


def test_users_text_stays_text(flows):
    labels = np.array(["=1+1", "<b>$\\x$[/red]", "-1"])[flows["label"]]
    folder = evaluate(flows | {"label": labels}).folder
    assert {row["label"] for row in rows_of(folder)} == {"'=1+1", "<b>$\\x$[/red]", "-1"}
    assert "<b>$" not in (page := (folder / "report.html").read_text())
    assert "&lt;b&gt;$" in page


def test_a_second_experiment_of_the_same_shape_compiles_nothing(flows, compilations):
    evaluate(flows, "first")
    compilations.clear()
    evaluate(flows | {"flow": flows["flow"][:, :, ::-1]}, "second")
    assert not compilations


def test_only_unfinished_folds_are_fitted_again(table, monkeypatch):
    expected = rows_of(probe(table, "run").folder)
    next(Path("run/folds").iterdir()).write_bytes(b"")
    fitted, fit = [], Nearest.fit
    monkeypatch.setattr(Nearest, "fit", lambda *a: fitted.extend(a[2]) or fit(*a))
    assert rows_of(probe(table, "run", **{"compute.checkpoint_seconds": 5}).folder) == expected
    assert len(fitted) == 1


@pytest.mark.parametrize(("count", "word"), [(4, "few"), (6, "many")])
def test_a_fit_must_give_one_state_for_each_fold(count, word, table, monkeypatch):
    fit = Nearest.fit
    monkeypatch.setattr(Nearest, "fit", lambda *a: [next(fit(*a))] * count)
    with pytest.raises(jfer.JferError, match=f"too {word} states"):
        probe(table)


def test_a_folder_is_never_shared_with_another_experiment(table):
    before = rows_of(probe(table, "run").folder)
    for data, overrides, message in [
        (table, {"train.epochs": 4}, "train.epochs=600, not 4"),
        (table, {"data.rename.0": "zero"}, 'data.rename.0=unset, not "zero"'),
        (table | {"label": table["label"][::-1]}, {}, "the label column differs"),
        (table | {"features": -table["features"]}, {}, "the content differs"),
        ({key: column[1:] for key, column in table.items()}, {}, "number of samples differs"),
    ]:
        with pytest.raises(jfer.JferError, match=message):
            probe(data, "run", **overrides)
    with filelock.FileLock("run/.lock"), pytest.raises(jfer.JferError, match="Another command"):
        probe(table, "run")
    assert rows_of("run") == before

    record = json.loads(Path("run/run.json").read_text())
    Path("run/run.json").write_text(json.dumps(record | {"format_version": 99}))
    with pytest.raises(jfer.JferError, match="newer jfer"):
        probe(table, "run")
    Path("run/run.json").unlink()
    with pytest.raises(jfer.JferError, match="files that are not a run's"):
        probe(table, "run")


def test_a_run_killed_twice_ends_exactly_as_an_unbroken_one(manifest, tmp_path):
    config = jfer.load_config("flow-autoencoder", QUICK | {"protocol.kind": "loso"})
    moments = faults.kill_and_resume(config, coded_rows(manifest), tmp_path / "faults", 2, seed=0)
    assert moments["in a checkpoint write"]


def test_a_finished_run_of_format_1_opens_without_fitting(monkeypatch):
    stored = shutil.copytree(ROOT / "tests" / "stored" / "run-1", "run")
    monkeypatch.setattr(FlowAutoencoder, "fit", None)
    before = rows_of(stored)
    Path("run/predictions.csv").unlink()
    result = jfer.evaluate("run/config.toml", STORED_DATA, out="run")
    assert rows_of(result.folder) == before


def test_a_run_of_format_1_is_found_in_its_default_folder(monkeypatch):
    record = json.loads((ROOT / "tests/stored/run-1/run.json").read_text())
    name = f"checkpoints/flow-autoencoder-arrays-{digest([record['config'], record['data']])[:8]}"
    shutil.copytree(ROOT / "tests/stored/run-1", name)
    monkeypatch.setattr(FlowAutoencoder, "fit", None)
    assert jfer.evaluate(f"{name}/config.toml", STORED_DATA).folder == Path(name)
