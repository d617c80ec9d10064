"""A user's own fit is leak-free only once it has passed the audit."""

import json
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, read_rows
from probes import Nearest, noise, noise_features

import jfer
from jfer.evaluation.audit import needs_audit

MEMORY = {}


class KnowsAllLabels(Nearest):
    def fit(self, samples, folds, workspace):
        return (self.remember(samples, fold.train | fold.test) for fold in folds)


class CentresOnAll(Nearest):
    def remember(self, samples, rows):
        return *super().remember(samples, rows), samples.features.mean(0)


class ScalesByAll(Nearest):
    def remember(self, samples, rows):
        return *super().remember(samples, rows), abs(samples.features).max(0)


class CountsAllClasses(Nearest):
    def remember(self, samples, rows):
        return *super().remember(samples, rows), np.bincount(samples.labels)


class ReadsTheColumn(Nearest):
    def remember(self, samples, rows):
        return *super().remember(samples, rows), samples.columns["label"] == "a"


class NeverStartsAfresh(Nearest):
    def fit(self, samples, folds, workspace):
        seen = np.zeros(len(samples.ids), bool)
        for fold in folds:
            seen |= fold.train
            yield self.remember(samples, seen)


class HidesItsState(Nearest):
    def remember(self, samples, rows):
        MEMORY["state"] = super().remember(samples, np.ones_like(rows))
        return np.zeros(1)

    def predict(self, features, state):
        return super().predict(features, MEMORY["state"])


class Unseeded(Nearest):
    def remember(self, samples, rows):
        features, labels = super().remember(samples, rows)
        return features, labels + np.random.default_rng().random()


class Stamped(Nearest):
    def remember(self, samples, rows):
        return *super().remember(samples, rows), time.perf_counter_ns(), object()


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        (KnowsAllLabels, "changes with the labels"),
        (CentresOnAll, "changes with the features"),
        (ScalesByAll, "changes with the features"),
        (CountsAllClasses, "changes with the labels"),
        (ReadsTheColumn, "changes with the labels"),
        (NeverStartsAfresh, "changes with the labels"),
        (HidesItsState, "changes with the labels"),
        (Unseeded, "could not be audited"),
    ],
)
def test_a_leak_is_named_in_every_output(method, cause, rng):
    result = jfer.evaluate(method(), noise_features(rng), out="run")
    assert result.metrics["leak_free"] is False and cause in result.metrics["notes"][0]
    assert "NOT LEAK-FREE" in (page := Path("run/report.html").read_text())
    assert "Leak-free" not in page
    assert {row["leak_free"] for row in read_rows("run/predictions.csv")} == {"false"}


@pytest.mark.parametrize("method", [Nearest, Stamped])
def test_an_honest_fit_passes_and_is_audited_once(method, rng, monkeypatch):
    data = noise_features(rng)
    metrics = jfer.evaluate(method(), data).metrics
    assert (metrics["leak_free"], metrics["audited"], metrics["notes"]) == (True, True, [])
    monkeypatch.setattr(Nearest, "remember", None)
    assert jfer.evaluate(method(), data).metrics == metrics


def test_sweeps_and_robustness_carry_the_verdict(rng):
    data = {"frames": noise(rng), "label": [*"ab"] * 3, "subject": [*"xxyyzz"]}
    sweep = jfer.sweep(KnowsAllLabels(), data, grid={"seed": [0]})
    assert (
        sweep.nested is None and "NOT leak-free" in read_rows(sweep.folder / "table.csv")[0]["note"]
    )
    robustness = jfer.robustness(KnowsAllLabels(), data, levels={"gaussian": 0.1})
    assert not robustness.rows[0]["leak_free"] and "failed the audit" in robustness.notes[0]


def test_only_code_that_is_given_all_rows_is_audited():
    class OwnFit(type(jfer.load_config("fisher-top"))):
        def fit(self, samples, folds, workspace):
            return super().fit(samples, folds, workspace)

    examples = map(jfer.load_config, (ROOT / "examples").glob("*.py"))
    assert not any(map(needs_audit, [*examples, jfer.load_config("fisher-top")]))
    assert needs_audit(OwnFit(method="own"))


def test_compare_does_not_vouch_for_a_fit_that_release_0_2_1_never_audited(rng):
    folder = jfer.evaluate(Nearest(), noise_features(rng)).folder
    metrics = json.loads((folder / "metrics.json").read_text())
    del metrics["audited"], metrics["coverage"]
    (folder / "metrics.json").write_text(json.dumps(metrics))
    assert jfer.compare(folder).rows[0]["leak_free"] is None
