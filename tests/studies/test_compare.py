"""Comparing runs, and several seeds in one."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import command, read_rows, write_rows
from probes import Nearest

import jfer


class Bagged(Nearest):
    """It remembers a random half of the training rows, so that the seed matters."""

    def fit(self, samples, folds, workspace):
        for fold in folds:
            half = np.random.default_rng(fold.seed).random(len(fold.train)) < 0.5
            yield self.remember(samples, fold.train & half)


@pytest.fixture
def noisy(rng):
    names, rows = np.array(["=1+1", "<b>", "a_b"]), np.arange(45)
    return {"features": rng.normal(size=(45, 6)), "label": names[rows % 3], "subject": rows // 9}


def run(data, out, **overrides):
    return jfer.evaluate(Bagged(), data, out=out, overrides=overrides)


def test_a_tables_numbers_and_spellings_are_read_as_a_manifests():
    Path("a.csv").write_text("id,label,predicted,subject\na,1,1.0,S1\nb,02,2,s_1\nc,1.0,02,S2\n")
    result = jfer.compare("a.csv")
    assert result.rows[0]["confusion"] == [[1, 1], [0, 1]] and "2 subjects" in result.notes[0]
    Path("b.csv").write_text("id,label,predicted\na,1,#N/A\n")
    with pytest.raises(jfer.JferError, match="row 2: the prediction is blank"):
        jfer.compare("b.csv")


def test_seeds_in_one_run_equal_runs_of_one_seed(noisy):
    both, alone = (
        run(noisy, "both", seeds=2),
        [run(noisy, f"seed{seed}", seed=seed) for seed in (0, 1)],
    )
    scores = [one.metrics["uf1"] for one in alone]
    assert scores[0] != scores[1] and both.metrics["per_seed"]["uf1"]["each"] == pytest.approx(
        scores
    )
    assert both.metrics["uf1"] == pytest.approx(np.mean(scores))
    assert both.metrics["per_seed"]["uf1"]["deviation"] == pytest.approx(np.std(scores, ddof=1))
    assert (both.metrics["samples"], both.metrics["folds"]) == (45, 5)
    expected = np.concatenate([one.predictions["score_<b>"] for one in alone])
    np.testing.assert_allclose(both.predictions["score_<b>"], expected, atol=1e-4)
    assert [row["seed"] for row in read_rows("both/predictions.csv")] == ["0"] * 45 + ["1"] * 45

    rows = jfer.compare(alone[0], both).rows
    for row, one in zip(rows, (alone[0], both)):
        assert row["intervals"]["uf1"] == pytest.approx(one.metrics["intervals"]["uf1"])
    assert rows[1]["difference"] == pytest.approx((scores[1] - scores[0]) / 2)


def test_runs_and_another_tools_table_are_scored_alike(noisy):
    ours = run(noisy, "a_<run>")
    run(noisy, "leaky", **{"protocol.fit_on": "all"})
    lines = [f"{name.upper()};{row}" for row, name in enumerate(noisy["label"])][::-1]
    Path("=theirs.csv").write_text("\n".join(["Our results", "", "Predicted;ID", *lines]))

    result = command("compare", "a_<run>", "leaky", "=theirs.csv", "--out", "out")
    rows = json.loads(Path("out/comparison.json").read_text())["rows"]
    assert [row["uf1"] for row in rows] == pytest.approx([ours.metrics["uf1"]] * 2 + [1])
    assert [row["p"] for row in rows[1:]] == [1, 2 * 2 / 2**5]
    for text in (
        result.output,
        Path("out/table.md").read_text(),
        Path("out/table.tex").read_text(),
    ):
        assert text.count("NOT leak-free") == text.count("not known to be leak-free") == 1
    assert r"a\_\textless{}run" in Path("out/table.tex").read_text()
    assert read_rows("out/table.csv")[2]["run"] == "'=theirs.csv"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[1:], "a.csv has the sample '0' and b.csv does not"),
        (lambda rows: [rows[0] | {"label": "y"}, *rows[1:]], "The label of '0' is 'x' in a.csv"),
        (lambda rows: [rows[0] | {"predicted": "z"}, *rows[1:]], "b.csv predicts 'z'"),
        (lambda rows: [rows[0] | {"predicted": ""}, *rows[1:]], "row 2: the prediction is blank"),
        (lambda rows: [*rows, rows[2]], "once for each seed, and does not for '2'"),
    ],
)
def test_other_samples_are_refused(change, message):
    rows = [{"id": n, "label": "xy"[n % 2], "predicted": "x"} for n in range(4)]
    result = command("compare", write_rows("a.csv", rows), write_rows("b.csv", change(rows)))
    assert result.exit_code == 2 and message in result.output
