"""A model declines what is unlike its training data, by limits set on held-out subjects."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK_FISHER, ROOT, command, read_rows
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from sklearn.calibration import calibration_curve

import jfer
from jfer.deployment.declining.distances import MeanFace, face_vector, feature_vector
from jfer.tasks.classes.calibration import reliability

FEW = {"select.keep": "all", "svm.c": 1, "svm.inner_folds": 2}


def people(rng, count, each=10):
    """Features in which a person's samples lie far closer together than two people's."""
    subject, label = np.repeat(np.arange(count), each), np.arange(count * each) % 2
    features = 5 + rng.normal(size=(count, 40))[subject] + rng.normal(0, 0.1, (len(label), 40))
    features[:, 0] = label
    return {"features": features, "label": label, "subject": subject}


def declined(table):
    return np.strings.startswith(table["note"], "declined: ")


def test_the_limit_passes_new_people_and_not_another_camera(rng):
    data, new = people(rng, 15), people(rng, 200, each=2)["features"]
    model = jfer.train("fisher-top", data, out="model", overrides=FEW)
    assert declined(model.predict({"features": new})).mean() < 0.1
    assert declined(model.predict({"features": new + 2})).all()
    assert "a tenth of the subjects held out" in Path("model/README.md").read_text()

    # Held-out samples of people who are also trained on would give a tighter limit.
    del data["subject"]
    by_sample = jfer.train("fisher-top", data, out="other", overrides=FEW).card["limit"]
    assert by_sample["held_out"] == "samples"
    assert by_sample["features"] < 0.95 * model.card["limit"]["features"]


def test_a_declined_row_has_a_reason_and_no_answer_and_is_no_failure(rng):
    data = people(rng, 6)
    jfer.train("fisher-top", data, out="model", overrides=FEW)
    np.savez("new.npz", features=data["features"][:2] + np.array([[0], [9]]))
    result = command("predict", "model", "new.npz", "--scores", "--out=a.csv")
    usual, odd = read_rows("a.csv")
    assert result.exit_code == 0 and "1 of 2 are declined" in result.output
    assert usual["predicted"] == "0" and not usual["note"]
    assert not odd["predicted"] + odd["probability_0"] + odd["problem"]
    assert odd["score_0"] and "too far from the training data" in odd["note"]

    command("predict", "model", "new.npz", "--scores", "--no-decline", "--out=a.csv")
    again, forced = read_rows("a.csv")
    assert again == usual and forced["predicted"] and not forced["note"]


def test_a_model_of_values_declines_too_unless_it_is_not_calibrated(rng):
    data = people(rng, 6)
    data["valence"] = data.pop("label") - 0.5
    keys = FEW | {"task": "values", "data.values": "valence"}
    far = {"features": data["features"][:1] + 9}
    table = jfer.train("fisher-top", data, out="model", overrides=keys).predict(far)
    assert declined(table).all() and np.isnan(table["predicted_valence"]).all()
    with pytest.raises(jfer.JferError, match="holds another model"):
        jfer.train("fisher-top", data, out="model", overrides=keys, calibrate=False)

    plain = jfer.train("fisher-top", data, out="plain", overrides=keys, calibrate=False)
    assert np.isfinite(plain.predict(far)["predicted_valence"]).all()
    assert "no limit" in str(plain.cautions) and "no limit" in Path("plain/README.md").read_text()


def test_noise_a_blank_and_a_scene_are_declined_without_a_detector(clips, rng):
    keys = QUICK_FISHER | {"face.detector": "none"}
    model = jfer.train("fisher-top", clips, out="model", overrides=keys)
    shape = clips["frames"].shape[1:]
    clouds = ndimage.gaussian_filter(rng.normal(128, 900, shape[1:]), 8).clip(0, 255)
    others = [rng.integers(256, size=shape), np.full(shape, 128), np.broadcast_to(clouds, shape)]
    table = model.predict({"frames": np.uint8([clips["frames"][0], *others])}, pictures="shown")
    assert table["predicted"].tolist() == [clips["label"][0], "", "", ""]
    assert all("seems to show no face" in note for note in table["note"][1:])
    assert len(list(Path("shown").glob("*.png"))) == 4


def test_the_look_of_a_face_hardly_depends_on_the_light(clips):
    faces = clips["frames"][::6, 0]
    mean = MeanFace.of(np.stack([face_vector(face) for face in faces[1:]]))
    versions = [faces[0], faces[0] // 3 + 20, faces[0].T]
    usual, dim, sideways = mean.distances(np.stack([face_vector(one) for one in versions]))
    assert abs(dim - usual) < 0.03 and sideways > usual + 0.5


@given(st.floats(0.01, 100), st.floats(-100, 100))
def test_a_flow_is_measured_in_no_unit(scale, offset):
    flow, extractor = np.random.default_rng(0).normal(size=(28, 28, 2)), jfer.ApexFlow(size=28)
    np.testing.assert_allclose(
        feature_vector(extractor, scale * flow + offset), feature_vector(extractor, flow), atol=0.01
    )


def test_reliability_equals_scikit_learns_curve(rng):
    first = rng.uniform(0.9, 1, 200)
    labels = (rng.random(200) > 0.8).astype(int)
    (band,) = reliability(np.column_stack([first, 1 - first]), labels)
    (right,), (claimed,) = calibration_curve(labels == 0, first, n_bins=10, strategy="uniform")
    assert (band["right"], band["probability"]) == pytest.approx((right, claimed))


def test_the_card_shows_the_reliability_on_held_out_subjects(rng):
    model = jfer.train("fisher-top", people(rng, 6), out="model", overrides=FEW)
    assert sum(band["samples"] for band in model.card["calibration"]["reliability"]) == 60
    assert "Reliability at probabilities of" in Path("model/README.md").read_text()


def test_a_model_of_an_earlier_format_answers_and_says_what_it_lacks():
    folder = ROOT / "tests" / "stored" / "model-1" / "fisher-top"
    model, features = jfer.load_model(folder), np.load(folder / "features.npy")
    table = model.predict({"features": features}, scores=True)
    scores = np.transpose([table[f"score_{name}"] for name in model.classes])
    np.testing.assert_allclose(scores, json.loads((folder / "scores.json").read_text()), atol=1e-4)
    assert model.predict({"features": features + 9})["predicted"].all()
    assert model.card["limit"] is None and "lacks a limit" in model.card["lacks"][0]
    assert set(model.card["lacks"]) < set(model.cautions)
