"""dino-probe, dino-finetune and hub-classifier, on tiny transformers with random weights."""

import json
import shutil

import jax
import numpy as np
import pytest
from helpers import command, read_rows
from leaks import first_fold, pixels_leak
from PIL import Image
from safetensors.numpy import load_file
from scipy import special
from tiny_transformers import FINETUNE, LABELS, PROBE, SIDE, write_transformer

import jfer
from jfer.methods.transformers.hub_classifier import model_labels, open_classifier


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return {"backbone.weights": str(write_transformer(tmp_path_factory.mktemp("hub") / "tiny"))}


@pytest.fixture
def stills(rng):
    """Noisy pictures of four subjects, of which those with joy are brighter at the top."""
    label = np.array(["joy", "sadness"] * 12)
    image = rng.integers(100, size=(24, SIDE, SIDE), dtype=np.uint8)
    image[label == "joy", :8] += 150
    return {"image": image, "label": label, "subject": np.repeat(["s01", "s02", "s03", "s04"], 6)}


@pytest.mark.parametrize(
    ("name", "keys"), [("dino-probe", PROBE), ("dino-finetune", FINETUNE | {"train.epochs": 1})]
)
def test_nothing_of_a_test_subject_is_fitted(name, keys, backbone, clips, one_program):
    method = jfer.load_config(name, keys | backbone)
    # With as many classes as the stills have, so that both share compiled code.
    clips = clips | {"label": np.where(clips["label"] == "positive", "joy", "sadness")}
    assert not pixels_leak(method, clips, or_labels=True)


def test_a_shared_decomposition_leaves_no_trace_of_the_test_rows(rng):
    subject = np.repeat([f"s{number:02}" for number in range(1, 11)], 4)
    data = {"features": rng.normal(size=(40, 60)), "label": np.arange(40) % 2, "subject": subject}
    other = data | {"features": np.vstack([50 * rng.normal(size=(4, 60)), data["features"][4:]])}
    states = [first_fold(jfer.load_config("dino-probe"), one)[0] for one in (data, other)]
    for first, second in zip(*map(jax.tree.leaves, states)):
        np.testing.assert_allclose(first, second, rtol=2e-7)


@pytest.mark.parametrize(
    ("keys", "metric"),
    [
        ({"task": "units", "data.units": [12]}, "f1"),
        ({"task": "values", "data.values": "joy"}, "ccc"),
    ],
)
def test_the_probe_learns_units_and_values(keys, metric, backbone, stills):
    is_joy = stills.pop("label") == "joy"
    data = stills | {"aus": np.where(is_joy, "6 12", "4"), "joy": is_joy * 2.0}
    result = jfer.evaluate("dino-probe", data, overrides=PROBE | backbone | keys)
    assert result.metrics[metric] > 0.95


@pytest.mark.parametrize(("name", "keys"), [("dino-probe", PROBE), ("dino-finetune", FINETUNE)])
def test_a_saved_model_needs_no_files_of_its_backbone(name, keys, stills, tmp_path, one_program):
    folder = write_transformer(tmp_path / "tiny")
    keys = keys | {"backbone.weights": str(folder)}
    jfer.train(name, stills, out="model", overrides=keys, calibrate=False)
    shutil.rmtree(folder)
    answers = jfer.load_model("model").predict({"image": stills["image"]})
    np.testing.assert_array_equal(answers["predicted"], stills["label"])


def test_fine_tuning_moves_the_pretrained_later_blocks(backbone, stills, one_program):
    method = jfer.load_config("dino-finetune", FINETUNE | backbone)
    state, _ = first_fold(method, stills, alone=True)
    before = method.backbone.params()["blocks"][1]["hidden"][0]["widen"]["kernel"]
    after = state.params["network"]["blocks"][0]["hidden"][0]["widen"]["kernel"]
    assert 1e-3 < np.abs(after - before).mean() < 0.1 * np.abs(before).mean()


@pytest.mark.parametrize(
    ("kind", "processor"),
    [
        ("vit", {"size": SIDE}),
        ("dinov2", {"size": {"shortest_edge": 20}, "do_center_crop": True, "crop_size": SIDE}),
    ],
)
def test_a_classifier_applies_its_own_preprocessing_and_head(kind, processor, tmp_path, rng):
    folder = write_transformer(tmp_path / "tiny", kind, LABELS, resample=3, **processor)
    ready = open_classifier(folder, {"face.size": 32})
    face = rng.integers(50, 200, size=(32, 32, 3), dtype=np.uint8)
    features = np.stack(ready.pipeline.compute([face[None]]))

    side, margin = (SIDE, 0) if kind == "vit" else (20, 2)
    planes = [Image.fromarray(one).resize((side, side), 3) for one in np.float32(face).T]
    image = np.array(planes).T[margin : margin + SIDE, margin : margin + SIDE]
    tokens = np.asarray(jax.jit(jfer.load_transformer(folder, size=SIDE).__call__)(image[None]))[0]
    summary = tokens[0] if kind == "vit" else np.append(tokens[0], tokens[1:].mean(0))
    weights = load_file(folder / "model.safetensors")
    expected = special.softmax(weights["classifier.weight"] @ summary + weights["classifier.bias"])
    scores, embeddings = ready.method.outputs(ready.state, features, {})
    assert ready.labels == LABELS
    np.testing.assert_allclose(scores[0], expected, atol=1e-4)
    np.testing.assert_allclose(embeddings[0], tokens[0], atol=1e-4)


def test_a_run_scores_a_ready_classifier_and_does_not_call_it_leak_free(stills, tmp_path):
    folder = write_transformer(tmp_path / "tiny", "vit", LABELS)
    stills["label"][:2] = "anger"
    np.savez("faces.npz", image=stills["image"], label=stills["label"])
    keys = [f"--set=weights={folder}", f"--set=face.size={SIDE}"]  # as `load_model` cuts them
    said = command("run", "hub-classifier", "--data=faces.npz", "--out=run", *keys).output
    assert "cannot know what this model was trained on" in " ".join(said.split())
    assert "leak-free" not in said

    metrics, rows = (
        json.loads((tmp_path / "run/metrics.json").read_text()),
        read_rows("run/predictions.csv"),
    )
    assert (metrics["leak_free"], metrics["samples"], rows[0]["leak_free"]) == (None, 24, "unknown")
    assert any("no label for anger" in note for note in metrics["notes"])
    model = jfer.load_model(folder, overrides={"face.detector": "none"})
    own = model.predict({"image": stills["image"]})
    assert model.classes == LABELS
    joy = own["probability_Happy"] / (own["probability_Happy"] + own["probability_sad"])
    np.testing.assert_allclose([float(row["score_joy"]) for row in rows], joy, atol=1e-4)
    assert {float(row["score_anger"]) for row in rows} == {0}


def test_a_classifier_that_does_not_suit_the_data_is_refused(backbone, stills, tmp_path):
    animals = write_transformer(tmp_path / "tiny", "vit", ("crane", "cat", "crane"))
    assert model_labels(str(animals)) == ("crane (0)", "cat", "crane (2)")
    for weights, message in [
        ("", "--set weights=NAME"),
        (backbone["backbone.weights"], "not an image classifier"),
        (str(animals), r"None of the classes .*joy; sadness.*cat.*data.rename"),
    ]:
        with pytest.raises(jfer.JferError, match=message):
            jfer.evaluate("hub-classifier", stills, overrides={"weights": weights})
