import dataclasses

import jax
import numpy as np
import pytest
from gabor_reference import by_opencv
from helpers import command
from leaks import TESTED, first_fold, labels_leak, pixels_leak, same
from sklearn.metrics import f1_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.naive_bayes import BernoulliNB

import jfer
from jfer.errors import UnusableSampleError
from jfer.media.spans import Span
from jfer.methods.contract import Samples

QUICK = {"face.size": 64, "gabor.scales": 2, "gabor.directions": 4, "gabor.relative": True}
CODED = {
    "negative": ("Sadness", "4+L15"),
    "positive": ("happiness", "R12B"),
    "surprise": ("surprise", "1 2 26"),
}


@pytest.fixture(scope="module")
def coded(clips):
    """The synthetic clips, with the units that their movements are drawn after."""
    label, aus = np.transpose([CODED[name] for name in clips["label"]])
    return clips | {"label": label, "aus": aus, "frames": clips["frames"][..., 32:128, 32:128]}


@pytest.fixture(scope="module")
def method():
    return jfer.load_config("au-bayes", QUICK)


def test_a_run_finds_units_and_expressions_and_says_why(coded):
    label, aus = coded["label"].copy(), coded["aus"].copy()
    label[0], aus[1] = "fear", ""
    data = coded | {"label": label, "aus": aus}
    result = jfer.evaluate("au-bayes", data, overrides=QUICK | {"gabor.intensities": 2})
    assert result.metrics["accuracy"] > 0.8
    assert min(fold["inner_uf1"] for fold in result.metrics["per_fold"].values()) > 0.5
    (left_out,) = result.metrics["excluded"]
    assert left_out["id"] == coded["id"][0]
    assert "fear" in left_out["reason"]
    assert any("1 samples have no action units" in note for note in result.metrics["notes"])
    written = {"Sadness": "4 15", "happiness": "12", "surprise": "1+2 26"}
    assert np.mean(result.predictions["aus_found"] == [written[name] for name in label[1:]]) > 0.6
    report = (result.folder / "report.html").read_text()
    for part in ("mean F1", "units found", "posterior", "learned, true units", "<td>1/2"):
        assert part in report


def test_units_are_read_as_datasets_write_them(method):
    cells = ["1+2", "4+L10", "R12B", "9 17", "1+23", "23+24C"]
    dataset = jfer.load_dataset({"features": np.eye(6), "label": list("ababab"), "aus": cells})
    regions = [region for _, region in method.regions]
    present = np.hstack([region.present(dataset.columns["aus"]) for region in regions])
    units = np.concatenate([region.units for region in regions])
    assert [" ".join(units[row]) for row in present] == ["1+2", "4", "12", "9 17", "", "23+24"]


def test_region_features_are_pooled_opencv_magnitudes(method, clips):
    faces = clips["frames"][0, ::2, 48:112, 48:112][:2]

    def expected(face):
        maps, regions = by_opencv(face, 2, 4), []
        for rows, columns in (
            (slice(12, 34, 4), slice(10, 56, 4)),
            (slice(40, 62, 4), slice(18, 48, 4)),
        ):
            points = maps[..., rows, columns]
            cells = sum(points[..., y::2, x::2] for y in (0, 1) for x in (0, 1)) / 4
            regions.append(np.sqrt(cells / (cells.mean() + 1e-3)).ravel())
        return np.concatenate(regions)

    found = jax.jit(method.extractor())(faces)
    np.testing.assert_allclose(found, expected(faces[1]) - expected(faces[0]), atol=1e-3)


def test_intensities_are_even_steps_to_the_apex():
    def picked(span, **keys):
        overrides = {f"gabor.{key}": value for key, value in keys.items()}
        return jfer.load_config("au-bayes", overrides).extractor().pick(span)

    assert picked(Span(0, 0, 0)) == [0]
    assert picked(Span(2, 11, 20), intensities=3) == [5, 8, 11]
    assert picked(Span(2, 5, 20), intensities=3, relative=True) == [2, 3, 4, 5]
    with pytest.raises(UnusableSampleError, match="needs 4 frames .* it has 2"):
        picked(Span(0, 1, 1), intensities=3)
    with pytest.raises(UnusableSampleError, match="neutral"):
        picked(Span(0, 0, 0), relative=True)


def test_a_dataset_without_units_is_refused(manifest):
    result = command("run", "au-bayes", "--data", manifest)
    assert result.exit_code == 2
    assert all(word in result.output for word in ("'aus'", "CK+", "CASME II", "SAMM"))


def test_other_unfit_datasets_are_refused(coded, clips):
    one_subject = np.where(coded["subject"] == TESTED, coded["aus"], "")
    features = {key: coded[key] for key in ("label", "subject", "aus")} | {"features": np.eye(24)}
    for data, message in [
        (coded | {"label": clips["label"]}, "needs two of its expressions"),
        (coded | {"aus": one_subject}, "No training sample of fold 's01' has action units"),
        (features, "has 24 features"),
    ]:
        with pytest.raises(jfer.JferError, match=message):
            jfer.evaluate("au-bayes", data, overrides=QUICK)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"expressions.fear": [20]}, "expressions.fear has the unit 20"),
        ({"regions.eyes.units": ["1+2", 4, 6, 9, 12]}, "unit 12 twice"),
        ({"regions.eyes.units": ["AU4"]}, "written as 4"),
        ({"regions.eyes.box": [0.5, 0, 0.6, 1]}, "must end within 1"),
        ({"bayes.only.anger": "nose"}, "bayes.only.anger=nose"),
        ({"face.size": 16}, "no whole cell"),
    ],
)
def test_config_mistakes_are_named(overrides, message):
    with pytest.raises(jfer.JferError, match=message):
        jfer.load_config("au-bayes", overrides)


@pytest.mark.parametrize("preset", ["au-bayes", "au-bayes-7"])
def test_a_resolved_config_loads_again(preset):
    method = jfer.load_config(preset)
    assert jfer.load_config(method.model_dump(mode="json")) == method
    assert (method == jfer.load_config({"method": "au-bayes"})) == (preset == "au-bayes")


@pytest.mark.parametrize("per_unit", [0, 2])
def test_nothing_of_a_test_subject_is_fitted(method, coded, per_unit):
    method = jfer.load_config(method, {"templates.per_unit": per_unit})
    assert not labels_leak(method, coded)
    assert not pixels_leak(method, coded)
    recoded = coded | {"aus": np.where(coded["subject"] == TESTED, "9 17", coded["aus"])}
    state = first_fold(method, coded)
    assert same(state, first_fold(method, recoded))
    assert state[0].templates[0].used == (6 if per_unit else 18)


def test_leaks_would_be_caught(method, coded, monkeypatch):
    assert pixels_leak(jfer.load_config(method, {"protocol.fit_on": "all"}), coded)
    honest = type(method).fit

    def leaky(self, samples, folds, workspace):
        every = folds[0].train | True
        return honest(
            self, samples, [dataclasses.replace(folds[0], train=every, learn=every)], None
        )

    monkeypatch.setattr(type(method), "fit", leaky)
    assert labels_leak(method, coded)


def test_the_inner_score_is_that_of_naive_bayes_on_held_out_parts(rng):
    method = jfer.load_config("au-bayes", {"bayes.fusion": "joint"})
    labels, parts = np.arange(45) % 3, np.arange(45) // 15 * 2
    units = rng.random((45, 11)) < 0.3 + 0.4 * (np.arange(11) % 3 == labels[:, None])
    ids = np.arange(50).astype(str)
    samples = Samples(None, None, ("anger", "happiness", "surprise"), ids, ids)
    score = method._inner_score(samples, np.split(units, [4], axis=1), labels, parts)
    predicted = cross_val_predict(BernoulliNB(), units, labels, cv=PredefinedSplit(parts))
    assert score == pytest.approx(f1_score(labels, predicted, average="macro"))
    assert score < f1_score(
        labels, BernoulliNB().fit(units, labels).predict(units), average="macro"
    )
