"""Leaving one source dataset out."""

from pathlib import Path

import numpy as np
import pytest
from helpers import command
from probes import Nearest, noise_features

import jfer
from jfer.config import ProtocolSettings
from jfer.evaluation.inputs import as_samples
from jfer.evaluation.protocols import plan_folds
from jfer.studies.inner_scores import inner_splits

LODO = {"protocol.kind": "lodo"}


@pytest.mark.parametrize("sources", [2, 6])
def test_a_person_in_two_datasets_never_lies_on_both_sides(sources, rng):
    rows = np.arange(72)
    subjects, source = np.where(rows % 18 < 2, 99, rows // 4), rows * sources // 72
    dataset = jfer.load_dataset(noise_features(rng, 72) | {"subject": subjects, "dataset": source})
    samples = as_samples(dataset, dataset.inputs)
    plan = plan_folds(dataset, samples, ProtocolSettings(kind="lodo"), 0)
    assert "Subject '99' occurs in several datasets" in plan.notes[0]
    for index, (fold, splits) in enumerate(inner_splits(samples, plan.folds).items()):
        assert np.array_equal(fold.test, source == index)
        assert np.array_equal(fold.train, ~np.isin(subjects, subjects[fold.test]))
        for inner, validation in splits:
            assert not ((inner.train | validation) & ~fold.train).any()
            assert not set(subjects[inner.train]) & set(subjects[validation])


def test_the_summary_and_the_report_have_a_table_by_dataset(rng):
    np.savez("both.npz", **noise_features(rng), dataset=np.repeat(["east", "west"], [8, 16]))
    shown = command("run", "fisher-top", "--data=both.npz", "--set=protocol.kind=lodo", "--out=run")
    assert "leave-one-dataset-out in 2 folds" in shown.stdout
    table = [line.split()[:2] for line in shown.stdout.splitlines()]
    assert ["east", "8"] in table and ["west", "16"] in table
    assert "<tr><td>west</td><td>16</td>" in Path("run/report.html").read_text()


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        (None, "all samples are of 'arrays'. Add others with data.join"),
        (["east"] * 24, "all samples are of 'east'"),
        (["east"] * 23 + [""], "23 has none. Fill in the 'dataset' column"),
        (["east", "east", "west"] * 8, "the other datasets have the same subjects"),
    ],
)
def test_data_that_cannot_be_divided_by_source_is_refused(sources, message, rng):
    data = noise_features(rng) | ({"dataset": sources} if sources else {})
    with pytest.raises(jfer.JferError, match=message):
        jfer.evaluate(Nearest(), data, overrides=LODO)
