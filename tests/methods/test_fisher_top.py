from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from helpers import QUICK_FISHER

import jfer
from jfer.methods.contract import Samples
from jfer.parallel.threads import workers_for
from jfer.reports.panels import FaceMaps


@pytest.mark.parametrize("descriptor", [{"kind": "lbp"}, {"kind": "higo", "magnify": 4}])
def test_it_learns_synthetic_clips_from_their_files(manifest, descriptor):
    overrides = {"descriptor": {"blocks": [4, 4, 2], **descriptor}, "select.keep": [50, "all"]}
    result = jfer.evaluate("fisher-top", manifest, overrides={"face.size": 64, **overrides})
    assert result.metrics["accuracy"] > 0.6
    assert (result.folder / "report.html").read_text().count('class="face-map"') == 3


def test_noise_scores_at_chance_unless_selection_sees_the_test_samples(rng):
    rows = np.arange(90)
    noise = {"features": rng.normal(size=(90, 4000)), "label": rows % 3, "subject": rows // 15}
    honest, leaky = (
        jfer.evaluate("fisher-top", noise, overrides={"select.keep": 200, "protocol.fit_on": on})
        for on in ("train", "all")
    )
    assert honest.metrics["accuracy"] < 0.48 and honest.metrics["leak_free"]
    assert leaky.metrics["accuracy"] > 0.9 and not leaky.metrics["leak_free"]
    # The inner splits rank for themselves, so they are not fooled either.
    assert max(fold["inner_uf1"] for fold in honest.metrics["per_fold"].values()) < 0.55


@pytest.mark.parametrize("keep", ["all", [2, 500]])
def test_constant_features_and_a_class_of_one_subject_give_finite_scores(keep):
    data = {"features": np.zeros((9, 5)), "label": list("ababababc"), "subject": list("112233444")}
    result = jfer.evaluate("fisher-top", data, overrides={"select.keep": keep})
    assert np.isfinite(result.predictions["score_a"]).all()
    assert result.predictions["score_c"][-1] < result.predictions["score_a"][-1] - 5


def test_the_heat_map_puts_a_feature_where_the_descriptor_found_it(rng):
    method = jfer.load_config("fisher-top", QUICK_FISHER | {"descriptor.kind": "hog"})
    clip = np.zeros((10, 32, 32))
    clip[:, 3:6, 26:29] = rng.uniform(0, 255, (10, 3, 3))  # top right
    features = np.asarray(method.extractor()(clip))
    curves = {"uf1_curve": np.zeros(2), "accuracy_curve": np.zeros(2)}
    samples = Samples(features[None], None, (), None, None)
    panel = method.panels(samples, [], [{**curves, "best": np.flatnonzero(features)}])[1]
    assert isinstance(panel, FaceMaps)
    assert [np.argwhere(heat).tolist() for heat in panel.maps.values()] == [[[0, 3]]] * 3


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"descriptor.blocks": [6, 6, 9]}, "cannot make 9 blocks. Lower descriptor.blocks"),
        ({"select.keep": "most"}, "'select.keep' cannot be 'most'"),
        ({"descriptor.points": 24}, "less than or equal to 16"),
    ],
)
def test_impossible_settings_are_named(overrides, message):
    with pytest.raises(jfer.JferError, match=message):
        jfer.load_config("fisher-top", overrides)


def test_input_that_it_cannot_use_is_named(flows):
    with pytest.raises(jfer.JferError, match="cannot start from 'flow'"):
        jfer.evaluate("fisher-top", flows)


def test_workers_are_cut_to_the_memory_and_what_cannot_fit_is_refused(monkeypatch, rng):
    rows = np.arange(60)
    data = {"features": rng.random((60, 300)), "label": rows % 2, "subject": rows % 3}
    expected = jfer.evaluate("fisher-top", data, out="roomy").predictions["score_0"]
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=10**6))
    assert workers_for(600_000) == 1
    scores = jfer.evaluate("fisher-top", data, out="tight").predictions["score_0"]
    np.testing.assert_allclose(scores, expected, atol=1e-5)

    twice = {key: np.concatenate([column] * 2) for key, column in data.items()}
    with pytest.raises(jfer.JferError, match="Fitting one fold needs about"):
        jfer.evaluate("fisher-top", twice)
