import json

import numpy as np
import pytest
from helpers import QUICK_FISHER, command

import jfer
from jfer import JferError
from jfer.methods.attribute_forest.method import AttributeForest

HOG = {"features.kind": "hog", "face.size": 32, "forest.trees": 10}


@pytest.fixture(scope="module")
def stripes():
    """The label is the direction of stripes two pixels apart, which half the resolution erases."""
    rng, label = np.random.default_rng(0), np.arange(80) % 2
    image = 60 + 120 * (np.indices((32, 32))[label] // 2 % 2) + rng.normal(0, 10, (80, 32, 32))
    return {
        "image": image.astype(np.uint8),
        "label": label,
        "split": np.repeat(["train", "test"], 40),
    }


def test_one_clean_fit_is_scored_under_each_damage_and_resumes(stripes, monkeypatch):
    fitted, fit = [], AttributeForest.fit
    monkeypatch.setattr(
        AttributeForest,
        "fit",
        lambda self, samples, *rest: fitted.append(samples) or fit(self, samples, *rest),
    )
    levels = {"resolution": [1, 0.25], "gaussian": 0.05}
    result = jfer.robustness("attribute-forest", stripes, levels=levels, overrides=HOG)
    scores = {(row["damage"], row["level"]): row["accuracy"] for row in result.rows}
    assert scores.pop(("resolution", 0.25)) < 0.7
    assert scores == {("none", None): 1, ("resolution", 1): 1, ("gaussian", 0.05): 1}

    again = jfer.robustness("attribute-forest", stripes, levels=levels, overrides=HOG)
    assert again.rows == result.rows and len(fitted) == 1
    clean = jfer.extract("attribute-forest", stripes, overrides=HOG)["features"]
    assert np.array_equal(fitted[0].features, clean)


def test_the_command_serves_a_method_for_clips_and_agrees_with_its_run(clips, tmp_path):
    np.savez("clips.npz", **clips)
    flags = [f"--set={key}={value}" for key, value in QUICK_FISHER.items()]
    done = command(
        "robustness",
        "fisher-top",
        "--data=clips.npz",
        "--out=run",
        "--levels=occlusion=[0.2, 1]",
        *flags,
    )
    assert done.exit_code == 0 and "occlusion" in done.stdout
    folder = tmp_path / "run" / "robustness"
    clean, _, black = json.loads((folder / "metrics.json").read_bytes())["rows"]
    run = jfer.evaluate("fisher-top", "clips.npz", out="run", overrides=QUICK_FISHER)
    assert clean["confusion"] == run.metrics["confusion"]
    assert black["accuracy"] == pytest.approx(1 / 3)
    assert {"occlusion.png", "examples.png", "table.csv"} < {file.name for file in folder.iterdir()}


@pytest.mark.parametrize(
    "levels, message",
    [
        ({"blur": [1]}, "no kind of damage"),
        ({"occlusion": [20]}, "up to 1"),
        ({"gaussian": []}, "up to 1"),
    ],
)
def test_bad_levels_are_refused(stripes, levels, message):
    with pytest.raises(JferError, match=message):
        jfer.robustness("attribute-forest", stripes, levels=levels)


def test_data_past_the_pixels_is_refused(flows):
    with pytest.raises(JferError, match="damage is done to pixels"):
        jfer.robustness("flow-autoencoder", flows)
