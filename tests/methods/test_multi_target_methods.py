"""Each method finds action units and estimates values, and learns nothing of its test subject."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from helpers import QUICK_FISHER, QUICK_METHODS
from leaks import TESTED, first_fold, same
from multi_targets import UNITS, VALUES, coded_clips, planted_clips, planted_features, planted_flows
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import LinearSVC

import jfer
from jfer.evaluation.inputs import as_samples
from jfer.methods.contract import Fold, Workspace

pytestmark = pytest.mark.usefixtures("one_program")

TASKS = {"units": UNITS, "values": VALUES}
TRAIN = {"epochs": 30, "learning_rate": 0.1, "schedule": "cosine"}


class Linear(nnx.Linear):
    def __call__(self, batch, key):
        return super().__call__(batch - 0.5)


class Network(jfer.Classifier):
    method: str = "network"

    def extractor(self):
        return jfer.Descriptor()

    def network(self, shape, classes, rngs):
        return Linear(shape[0], classes, kernel_init=nnx.initializers.zeros, rngs=rngs)


class BlockShifts(jfer.Extractor):
    """How far each of 4 × 4 blocks moves up, by least squares. TV-L1 would take far longer."""

    def pick(self, span):
        return span.onset, span.apex

    def __call__(self, faces):
        onset, apex = faces.astype(float)
        slope = jnp.gradient((onset + apex) / 2, axis=0)
        products = jnp.stack([(apex - onset) * slope, slope**2])
        moved, weight = products.reshape(2, 4, 8, 4, 8).mean((2, 4))
        return (moved / (weight + 1)).ravel() + 0.5


class ShiftProbe(Network):
    def extractor(self):
        return BlockShifts()


class Scikit(jfer.ScikitMethod):
    method: str = "scikit"
    kind: str = "ridge"

    def extractor(self):
        return jfer.Descriptor()

    def estimator(self, seed):
        kinds = {"ridge": Ridge(0.1), "logistic": LogisticRegression(), "svm": LinearSVC()}
        return kinds[self.kind]


ON_FEATURES = {
    "fisher-top": ("fisher-top", {"select.keep": [5, "all"]}),
    "flow-autoencoder": ("flow-autoencoder", {}),
    "network": (Network(train=TRAIN), {}),
    "scikit": (Scikit(), {}),
}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("name", ON_FEATURES)
def test_a_planted_target_is_found_and_a_saved_model_agrees(name, task, rng):
    (config, keys), data = ON_FEATURES[name], planted_features(rng)
    data["valence"][::7] = np.nan
    result = jfer.evaluate(config, data, overrides=keys | TASKS[task])
    assert result.metrics[result.task.headline.key] > 0.9
    assert result.metrics["leak_free"] and not result.metrics["audited"]

    is_tested = data["subject"] == TESTED
    others = {key: column[~is_tested] for key, column in data.items()}
    others["id"] = np.flatnonzero(~is_tested).astype(str)
    model = jfer.train(config, others, out="model", overrides=keys | TASKS[task])
    answers = model.predict({"features": data["features"][is_tested]})
    for column in result.task.plotted_columns():
        np.testing.assert_allclose(
            answers[column], result.predictions[column][is_tested], 1e-3, 1e-4
        )


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("name", ON_FEATURES)
def test_on_noise_no_method_beats_the_trivial_answer(name, task, rng):
    (config, keys), data = ON_FEATURES[name], planted_features(rng)
    data["features"] = rng.random(data["features"].shape)
    result = jfer.evaluate(config, data, overrides=keys | TASKS[task])
    key = result.task.headline.key
    assert result.metrics["intervals"][key][0] <= result.metrics["trivial"][key]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("name", ON_FEATURES)
def test_a_fold_ignores_its_test_subjects_targets_and_features(name, task, rng):
    (config, keys), data = ON_FEATURES[name], planted_features(rng, noise=1)
    method, other = jfer.load_config(config, keys | TASKS[task]), planted_features(rng)
    is_tested = data["subject"] == TESTED

    def with_other(*columns):
        changed = {key: np.where(is_tested, other[key].T, data[key].T).T for key in columns}
        return first_fold(method, data | changed)

    state, scores = with_other()
    assert same(scores, with_other("aus", "valence", "arousal")[1])
    other_state, other_scores = with_other("features")
    assert not same(scores, other_scores)
    features = data["features"][is_tested].astype(np.float32)
    assert same(scores, method.score(other_state, features, {}))
    assert name == "scikit" or same(state, other_state)  # skops stores the objects' addresses


@pytest.mark.parametrize(
    ("name", "task"),
    [
        ("flow-ensemble", "units"),
        ("cnn-lstm-small", "values"),
        ("au-bayes", "units"),
    ],
)
def test_a_method_on_pixels_runs_leak_free_and_predicts(name, task, clips, vgg_file):
    weights = {"cnn.weights": str(vgg_file)} if name == "cnn-lstm-small" else {}
    method = jfer.load_config(name, QUICK_METHODS[name] | weights | TASKS[task])
    data = {key: column[:18] for key, column in coded_clips(clips).items()}  # three subjects
    is_tested = data["subject"] == TESTED
    result = jfer.evaluate(method, data)
    assert result.metrics["samples"] == len(data["id"])

    # A model that never saw the subject answers as the fold that was fitted beside the others.
    others = {key: column[~is_tested] for key, column in data.items()}
    model = jfer.train(method, others, out="model", calibrate=False)
    answers = model.predict({"frames": data["frames"][is_tested]})
    for column in result.task.plotted_columns():
        expected = result.predictions[column][is_tested]
        np.testing.assert_allclose(answers[column], expected, atol=1e-4, equal_nan=False)


def test_the_ensembles_kernel_machines_recover_planted_movements(rng):
    keys = VALUES | {"networks.count": 0}
    assert jfer.evaluate("flow-ensemble", planted_flows(rng), overrides=keys).metrics["ccc"] > 0.9


@pytest.fixture(scope="module")
def rising_brows():
    data = planted_clips(np.random.default_rng(0))
    return data | {"split": np.where(data["subject"] < 2, "test", "train")}


@pytest.mark.parametrize(
    ("config", "keys"),
    [("fisher-top", QUICK_FISHER), (ShiftProbe(train=TRAIN), {"face.size": 32})],
    ids=["built-in", "user's"],
)
def test_how_far_the_brows_rise_is_recovered_from_clips(config, keys, rising_brows):
    keys = keys | {"task": "values", "data.values": "raise"}
    assert jfer.evaluate(config, rising_brows, overrides=keys).metrics["ccc"] > 0.9


def fitted(method, data):
    dataset = jfer.load_dataset(data, method.data)
    samples = as_samples(dataset, dataset.inputs.astype(np.float32), method.task_type, method.data)
    everything = np.ones(len(dataset), bool)
    (state,) = method.fit(samples, [Fold("all", everything, everything, everything)], Workspace())
    return state, method.score(state, samples.features, {})


def test_mixed_precision_does_not_round_the_targets(rng):
    data = planted_features(rng)
    data["arousal"] = 1000 + data["valence"]  # bfloat16 knows only 1000 between 998 and 1002
    keys = {"task": "values", "data.values": "arousal", "train.precision": "bfloat16"}
    _, estimates = fitted(jfer.load_config(Network(train=TRAIN), keys), data)
    assert np.corrcoef(estimates[:, 0], data["arousal"])[0, 1] > 0.99
    assert abs(estimates[:, 0] - data["arousal"]).mean() < 0.1


def test_a_users_loss_needs_no_mask_and_a_masked_target_teaches_nothing(rng):
    class Focal(Network):
        def loss(self, outputs, targets):
            return optax.sigmoid_focal_loss(outputs, targets).sum(-1)

    data = planted_features(rng)
    keys = {"task": "units", "data.units": [4, 15], "train.threshold_folds": 0}
    state, outputs = fitted(jfer.load_config(Focal(train=TRAIN), keys), data)
    weights = state.state.params["network"]["kernel"]
    assert jnp.abs(weights[:, 0]).max() > 1 and not weights[:, 1].any()
    assert not outputs[:, 1].any()


@pytest.mark.parametrize(
    "method", [Network(train={"epochs": 20, "learning_rate": 0.01}), Scikit(kind="logistic")]
)
def test_inner_splits_find_the_threshold_of_a_rare_unit(method, rng):
    is_present = np.arange(200) % 25 == 0
    features = (rng.normal(0, 0.03, (200, 10)) + 0.5 + 0.2 * is_present[:, None]).astype(np.float32)
    data = {
        "features": features,
        "aus": np.where(is_present, "4", "0"),
        "subject": np.arange(200) // 25,
    }
    _, outputs = fitted(jfer.load_config(method, {"task": "units", "data.units": 4}), data)
    assert np.mean((outputs[:, 0] >= 0.5) == is_present) > 0.99


def test_a_classifier_with_margins_finds_units(rng):
    assert (
        jfer.evaluate(Scikit(kind="svm"), planted_features(rng), overrides=UNITS).metrics["f1"]
        > 0.95
    )


@pytest.mark.parametrize(
    ("config", "keys", "message"),
    [
        ("attribute-forest", UNITS, "AttributeForest does not serve task=units"),
        ("au-bayes", VALUES, "AuBayes does not serve task=values"),
        (Scikit(kind="svm"), VALUES, "gives a classifier, and task=values needs a regressor"),
        (Scikit(), {}, "gives a regressor, and task=classes needs a classifier"),
    ],
)
def test_another_pairing_is_refused_by_name(config, keys, message, rng, tmp_path):
    data = planted_features(rng) | {"label": np.arange(60) % 2}
    with pytest.raises(jfer.JferError, match=message):
        jfer.evaluate(config, data, overrides=keys)
    assert not list(tmp_path.iterdir())
