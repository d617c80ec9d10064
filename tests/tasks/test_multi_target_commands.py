"""Action units and values go through every command."""

from pathlib import Path

import numpy as np
import pytest
from helpers import command, read_rows, write_image, write_rows
from multi_targets import UNITS, VALUES, planted_features
from probes import Nearest, noise
from sklearn.metrics import f1_score

import jfer

TASKS = pytest.mark.parametrize("keys", [UNITS, VALUES], ids=["units", "values"])


class Neighbours(Nearest):
    tasks = ("classes", "units", "values")
    k: int = 1

    def remember(self, samples, rows):
        return samples.features[rows] * 1.0, np.nan_to_num(samples.labels[rows])

    def predict(self, features, state):
        return state[1][abs(state[0] - features).sum(1).argsort()[: self.k]].mean(0)


class Leaky(Neighbours):
    def remember(self, samples, rows):
        return super().remember(samples, rows)[0], samples.labels[: rows.sum()] * 1.0


def test_a_unit_that_a_dataset_never_coded_is_masked_and_a_row_without_any_is_dropped(rng):
    data = planted_features(rng) | {"dataset": np.repeat(["east", "west"], 30)}
    data["aus"][30:] = [cell.replace("12", "6") for cell in data["aus"][30:]]
    data["aus"][3] = "?"
    result = jfer.evaluate("fisher-top", data, overrides=UNITS, out="run")
    rows, scores = read_rows("run/predictions.csv"), result.metrics
    assert [one["samples"] for one in scores["per_unit"].values()] == [59, 59, 29]
    assert scores["excluded"] == [{"id": "3", "reason": "none of data.units is coded for it"}]
    pairs = [
        (float(row["true_AU12"]), int(row["predicted_AU12"])) for row in rows if row["true_AU12"]
    ]
    assert scores["per_unit"]["AU12"]["f1"] == pytest.approx(f1_score(*zip(*pairs)))
    assert "not coded" in Path("run/report.html").read_text()

    kept = {key: np.delete(column, 3, 0) for key, column in (data | {"id": np.arange(60)}).items()}
    assert np.array_equal(
        jfer.evaluate("fisher-top", kept, overrides=UNITS).outputs, result.outputs
    )


def test_a_unit_with_no_positive_in_a_training_fold_is_missed_and_named(rng):
    data = planted_features(rng)
    data["aus"][[0, 5]] = "9"
    result = jfer.evaluate("fisher-top", data, overrides={"task": "units", "data.units": "9,4,15"})
    assert result.metrics["per_unit"]["AU9"]["hits"] == 0
    assert not result.predictions["predicted_AU15"].any()
    coverage, unlearnable = result.metrics["notes"]
    assert "no sample of AU15" in coverage and "'s01' held out" in unlearnable


def test_a_value_that_is_constant_in_a_training_fold_is_predicted_as_that_constant(rng):
    data = planted_features(rng)
    data["valence"][data["subject"] != "s01"] = 0.5
    result = jfer.evaluate("fisher-top", data, overrides=VALUES | {"data.values": "valence"})
    np.testing.assert_allclose(result.outputs[data["subject"] == "s01"], 0.5, atol=1e-4)
    assert result.metrics["per_fold"]["s01"]["inner_ccc"] is None


@TASKS
def test_sweeps_and_comparisons_serve_them(keys, rng):
    data = planted_features(rng)
    data["valence"][::7] = np.nan
    sweep = jfer.sweep(Neighbours(), data, grid={"k": [30, 1]}, overrides=keys)
    (worse, better), key = (cell.result for cell in sweep.cells), sweep.task.headline.key
    assert sweep.nested[key] == better.metrics[key] > worse.metrics[key]

    theirs = [
        {"ID": row["id"]} | {name.upper(): cell for name, cell in row.items() if "pred" in name}
        for row in reversed(read_rows(better.folder / "predictions.csv"))
    ]
    rows = jfer.compare(worse, better, write_rows("theirs.csv", theirs)).rows
    expected = [worse.metrics[key], better.metrics[key], better.metrics[key]]
    assert [row[key] for row in rows] == pytest.approx(expected)
    del theirs[0][list(theirs[0])[-1]]
    with pytest.raises(jfer.JferError, match="short.csv has no column predicted_"):
        jfer.compare(
            worse,
            write_rows("short.csv", [{name: row[name] for name in theirs[0]} for row in theirs]),
        )


@TASKS
def test_robustness_and_the_audit_serve_them(keys, rng):
    data = planted_features(rng, 12, subjects=3)
    assert not jfer.evaluate(Leaky(), data, overrides=keys).metrics["leak_free"]
    del data["features"]
    clips = data | {"frames": noise(rng, 12, 3)}
    clean = jfer.evaluate(Neighbours(), clips, overrides=keys)
    rows = jfer.robustness(Neighbours(), clips, levels={"occlusion": 1}, overrides=keys).rows
    key = clean.task.headline.key
    assert rows[0][key] == clean.metrics[key] != rows[1][key] and rows[0]["leak_free"]


def test_unscored_samples_count_as_missed_units_and_as_the_mean_value(rng):
    faces = noise(rng, 2, 1)[:, 0]
    rows = [
        {"path": f"{row}.png", "subject": row // 2, "aus": ("4", "12")[row % 2], "valence": row % 2}
        for row in range(6)
    ]
    for row in range(4):
        write_image(Path(f"{row}.png"), faces[row % 2] // 2 + row)
    Path("4.png").write_text("broken")
    Path("5.png").write_text("also broken")
    write_rows("faces.csv", rows)
    units = jfer.evaluate(
        Neighbours(), "faces.csv", overrides={"task": "units", "data.units": "4,12"}
    )
    assert (units.metrics["f1"], units.metrics["coverage"]["unscored_as_errors"]["f1"]) == (1, 0.8)
    values = jfer.evaluate(
        Neighbours(), "faces.csv", overrides={"task": "values", "data.values": "Valence"}
    )
    strict = values.metrics["coverage"]["unscored_as_errors"]
    assert strict["rmse"] == pytest.approx((2 * 0.25 / 6) ** 0.5)


def test_predict_names_the_units_found(rng):
    data = planted_features(rng)
    np.savez("data.npz", **data)
    command(
        "train",
        "fisher-top",
        "--data=data.npz",
        "--out=model",
        "--set=task=units",
        "--set=data.units=[1,4,12]",
    )
    command("predict", "model", "data.npz", "--out=found.csv")
    found = [row["predicted"] for row in read_rows("found.csv")]
    assert found == [cell if cell != "0" else "none" for cell in data["aus"]]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (UNITS | {"data.units": [4, 99]}, "has 99, which is no known action unit.* 1, 4, 12"),
        (UNITS | {"data.units": [4, "smile"]}, "'data.units' cannot be"),
        (UNITS | {"data.units": [4, "AU4"]}, "must list each one once"),
        (UNITS | {"data.units": 15}, "No sample shows any of data.units"),
        ({"task": "units"}, "needs data.units"),
        ({"task": "values"}, "needs data.values"),
        ({"data.units": 4}, "data.units is for task=units, and this config has task=classes"),
        (VALUES | {"data.values": "mood"}, "mood 'high' is not a number"),
        (VALUES | {"data.values": "flat"}, "fewer than two different values of flat"),
        (VALUES | {"data.values": "valence,rare"}, "With 's01' held out, no value of rare is left"),
    ],
)
def test_targets_that_cannot_be_learned_are_refused_before_any_work(keys, message, rng, tmp_path):
    data = planted_features(rng) | {"mood": ["1"] * 59 + ["high"], "flat": np.ones(60)}
    data["rare"] = np.where(data["subject"] == "s01", data["valence"], np.nan)
    with pytest.raises(jfer.JferError, match=message):
        jfer.evaluate("fisher-top", data, overrides=keys)
    assert not list(tmp_path.iterdir())
