"""`protocol.adapt=person`: what it may use of a test person, and that it is always declared."""

import numpy as np
import pytest
from helpers import QUICK_FOREST, command, read_rows

import jfer
from jfer.evaluation.experiment import Experiment
from jfer.evaluation.inputs import ExperimentInputs
from jfer.evaluation.runner import Trial
from jfer.extraction.adaptation import centre_by_person, people_of
from jfer.types import no_progress

ADAPTED = {"protocol.adapt": "person"}


@pytest.fixture
def people(rng):
    """Eight people whose looks differ far more than their two expressions do."""
    subject, label = np.repeat(np.arange(8), 6), np.arange(48) % 2
    features = rng.uniform(1, 9, (8, 4))[subject] + label[:, None] + rng.normal(0, 0.1, (48, 4))
    return {"features": np.square(features), "label": label, "subject": subject}


def outputs_of_person_0(name, data, keys):
    inputs = ExperimentInputs.read(jfer.load_config(name, keys), data)
    experiment = Experiment.set_up(inputs, None, no_progress)
    fold = experiment.folds[0]
    (outcomes,), _ = experiment.runner(no_progress).run([fold], [Trial()], "")
    return outcomes[fold].scores


@pytest.mark.parametrize("name", ["dino-probe", "fisher-top", "flow-autoencoder"])
def test_a_test_persons_other_samples_count_only_when_adapted_and_their_labels_never(name, people):
    moved = people | {"features": people["features"].copy()}
    moved["features"][1:6] *= 1.1
    relabelled = people | {"label": np.append(1 - people["label"][:6], people["label"][6:])}

    plain = outputs_of_person_0(name, people, {})
    np.testing.assert_array_equal(outputs_of_person_0(name, moved, {})[0], plain[0])
    adapted = outputs_of_person_0(name, people, ADAPTED)
    np.testing.assert_array_equal(outputs_of_person_0(name, relabelled, ADAPTED), adapted)
    assert not np.allclose(outputs_of_person_0(name, moved, ADAPTED)[0], adapted[0])
    np.testing.assert_array_equal(adapted.argmax(1), people["label"][:6])


def test_every_output_of_an_adapted_run_says_so(people, tmp_path):
    np.savez("people.npz", **{name: rows[:-5] for name, rows in people.items()})
    said = command(
        "run", "dino-probe", "--data=people.npz", "--out=run", "--set=protocol.adapt=person"
    )
    assert "ADAPTED" in said.output
    assert "only sample" in said.output
    assert '"adapted": true' in (tmp_path / "run/metrics.json").read_text()
    assert "ADAPTED" in (tmp_path / "run/report.html").read_text()
    assert {row["adapted"] for row in read_rows("run/predictions.csv")} == {"true"}
    plain = jfer.evaluate("dino-probe", people)
    assert plain.metrics["adapted"] is False
    assert "adapted" not in plain.predictions


def test_centred_histograms_stay_histograms_and_lose_the_person(rng):
    roots = rng.uniform(0.2, 0.4, (2, 1, 9)) + rng.uniform(0, 0.05, (1, 5, 9))
    roots[1] = roots[0].mean(0)[::-1] + roots[0] - roots[0].mean(0)
    features = np.square(roots).reshape(10, 9)
    centred = centre_by_person(jfer.Descriptor(), features, np.repeat(["a", "b"], 5))
    assert centred.min() > 0
    np.testing.assert_allclose(centred[:5], centred[5:], rtol=1e-4)
    np.testing.assert_allclose(centred.sum(1).mean(), 9 / jfer.Descriptor().layout[-1], rtol=0.01)


def test_a_person_in_two_datasets_is_centred_in_each(people):
    dataset = jfer.load_dataset(people).with_columns(dataset=np.arange(48) // 3 % 2)
    assert len(set(people_of(dataset))) == 16


def test_what_cannot_be_adapted_is_refused_before_any_work(people, clips):
    with pytest.raises(jfer.JferError, match="needs its input as it is"):
        jfer.evaluate("attribute-forest", clips, overrides=QUICK_FOREST | ADAPTED)
    people["split"] = np.where(people.pop("subject") < 2, "test", "train")
    with pytest.raises(jfer.JferError, match="needs each sample's subject"):
        jfer.evaluate("dino-probe", people, overrides=ADAPTED)
