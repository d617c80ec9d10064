"""A task that jfer does not have goes through every command, with no change outside its class."""

from pathlib import Path

import numpy as np
import pytest
from helpers import command, read_rows, write_rows
from probes import Nearest, noise
from sklearn.metrics import mean_absolute_error

import jfer
from jfer.tasks import registry
from jfer.tasks.task import Metric, Task

ERROR = Metric("mae", "Mean error", higher_is_better=False)
NO_VALUE = -2


class Amount(Task):
    """One number per sample, in the column `label`, scored by an error."""

    name, names_key, loss_title = "amount", "amounts", "Squared error"
    metrics, headline, plain = (ERROR,), ERROR, ERROR
    required_columns = ("estimate",)

    @classmethod
    def read(cls, dataset, settings):
        values = dataset.labels.astype(float)
        return cls(("amount",)), np.where(values == NO_VALUE, np.nan, values)

    @classmethod
    def from_arrays(cls, targets, predictions):
        by_seed = [np.atleast_2d(one).astype(float) for one in predictions]
        return cls(("amount",)), np.array(targets, float), by_seed

    @classmethod
    def from_tables(cls, tables):
        estimates = [table.columns["estimate"] for table in tables]
        amounts = [float(cell or "nan") for cell in tables[0].columns["amount"][0]]
        return cls.from_arrays(amounts, estimates)

    def loss(self, outputs, targets):
        return (outputs[..., 0] - targets) ** 2

    def decode(self, outputs):
        return outputs[..., 0]

    def statistics(self, targets, predicted, group_of):
        known = ~np.isnan(targets)
        errors = np.where(known, abs(targets - predicted), 0)
        return np.column_stack([np.bincount(group_of, errors), np.bincount(group_of, known)])

    def scores_from(self, totals):
        return {"mae": totals[..., 0] / totals[..., 1]}

    def trivial_answer(self, targets):
        return np.full_like(targets, np.nanmedian(targets))

    def with_errors(self, targets, predicted, unscored):
        lost = [float(sample.label) for sample in unscored]
        zeros = np.zeros((len(predicted), len(lost)))
        return self, np.append(targets, lost), np.hstack([predicted, zeros])

    def target_columns(self, targets):
        return {"amount": targets}

    def prediction_columns(self, predicted):
        return {"estimate": predicted}

    def plotted_columns(self):
        return {"estimate": "amount"}


class Ridge(Nearest):
    tasks = ("amount",)
    task: str = "amount"
    penalty: float = 0.01

    def remember(self, samples, rows):
        rows = rows & ~np.isnan(samples.labels)
        features = samples.features[rows].astype(float)
        gram = features.T @ features + self.penalty * np.eye(features.shape[1])
        return np.linalg.solve(gram, features.T @ samples.labels[rows])

    def predict(self, features, state):
        return (features @ state)[None]


class LeakyRidge(Ridge):
    def remember(self, samples, rows):
        return super().remember(samples, np.ones_like(rows))


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setitem(registry.TASKS, "amount", Amount)


@pytest.fixture
def data(rng):
    features = rng.random((48, 3))
    label = (features @ [1, 2, 3] + rng.normal(0, 0.1, 48)).round(2)
    label[5] = NO_VALUE
    return {"features": features, "label": label.astype(str), "subject": np.arange(48) // 8}


def test_a_run_scores_and_reports_it_and_skips_masked_rows(data):
    result = jfer.evaluate(Ridge(seeds=2), data | {"dataset": [*"xy"] * 24}, out="run")
    true, estimate = (np.delete(result.predictions[key][:48], 5) for key in ("amount", "estimate"))
    metrics = result.metrics
    assert metrics["mae"] == pytest.approx(mean_absolute_error(true, estimate))
    assert metrics["trivial"]["mae"] == pytest.approx(abs(true - np.median(true)).mean())
    assert metrics["intervals"]["mae"][0] < metrics["mae"] < metrics["intervals"]["mae"][1] < 0.2
    dropped = jfer.bootstrap_scores(true, estimate, np.delete(data["subject"], 5), task="amount")
    assert metrics["intervals"]["mae"] == pytest.approx(dropped["intervals"]["mae"])
    assert metrics["leak_free"] and "mae=0." in repr(result)
    page = Path("run/report.html").read_text()
    assert "Mean error" in page and "UF1" not in page and "Confusion" not in page
    assert not jfer.evaluate(LeakyRidge(), data).metrics["leak_free"]


def test_a_sweep_and_a_comparison_prefer_the_lower_error(data):
    sweep = jfer.sweep(Ridge(), data, grid={"penalty": [50, 0.01, 5]})
    worst, best, _ = (cell.result for cell in sweep.cells)
    assert set(sweep.nested["chosen_cells"].values()) == {1}
    assert sweep.nested["mae"] == best.metrics["mae"] < worst.metrics["mae"]
    assert sweep.table()["note"] == ["", "best on test", "", "nested choice"]

    exact = [{"id": row, "estimate": value} for row, value in enumerate(data["label"])]
    rows = jfer.compare(worst, best, write_rows("theirs.csv", exact)).rows
    errors = [worst.metrics["mae"], best.metrics["mae"], 0]
    assert [row["mae"] for row in rows] == pytest.approx(errors)
    assert rows[1]["difference"] == pytest.approx(errors[1] - errors[0])
    assert rows[1]["p"] == 2 * 2 / 2**6  # better on all six subjects, and one of two tests
    assert "Mean error less the first" in command("compare", worst.folder, best.folder).stdout

    of_classes = jfer.evaluate(Nearest(), data | {"label": [*"ab"] * 24})
    with pytest.raises(jfer.JferError, match="of the tasks amount and classes"):
        jfer.compare(best, of_classes)


def test_it_is_trained_used_and_tested_for_robustness(data, rng):
    model = jfer.train(Ridge(), data, out="model")
    corners = {"features": np.eye(3)}  # which lie beyond the limit
    answers = model.predict(corners, pictures="pictures", decline=False)
    assert list(answers) == ["path", "estimate", "problem", "note"]
    np.testing.assert_allclose(answers["estimate"], [1, 2, 3], atol=0.15)

    clips = {"frames": noise(rng), "label": np.arange(6), "subject": [*"xxyyzz"]}
    result = jfer.robustness(Ridge(), clips, levels={"occlusion": 1})
    black = read_rows(result.folder / "table.csv")[1]
    assert float(black["mae"]) == pytest.approx(2.5)  # all estimates are zero


def test_a_task_that_is_unknown_or_not_served_is_refused_by_name(data):
    class ForgetsItsDefault(Nearest):
        tasks = ("amount",)

    for method, task, message in [
        (
            "fisher-top",
            "colours",
            "cannot be 'colours'. The tasks are: classes, units, values, spotting, amount",
        ),
        ("fisher-top", "amount", "FisherTop does not serve task=amount. Set task=classes"),
        (ForgetsItsDefault(), None, "does not serve task=classes"),
    ]:
        with pytest.raises(jfer.JferError, match=message):
            jfer.evaluate(method, data, overrides={"task": task} if task else None)
    assert not Path("checkpoints").exists()
