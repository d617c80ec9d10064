"""attribute-forest from pixels, with the first stages of a random B0."""

import jax
import numpy as np
import pytest
from helpers import QUICK_FOREST
from leaks import TESTED, first_fold, pixels_leak, same
from trees import picture, text

import jfer
from jfer import JferError
from jfer.datasets import spilling
from jfer.datasets.digests import sample_digests
from jfer.evaluation.inputs import as_samples
from jfer.extraction.efficientnet_maps import AugmentSettings
from jfer.extraction.pipeline import extract_features
from jfer.features.crops import CROPS
from jfer.methods.contract import Fold, Samples, Workspace

pytestmark = pytest.mark.usefixtures("one_program")

CACHED = QUICK_FOREST | {"forest.trees": 3}
TINY = {key: value for key, value in CACHED.items() if not key.startswith("backbone.")}


@pytest.fixture(scope="module")
def gendered(clips):
    gender = np.where(np.isin(clips["subject"], ["s01", "s03"]), "f", "m")
    return clips | {"gender": np.where(np.arange(len(gender)) % 6, gender, "")}


def test_test_faces_reach_nothing_that_is_fitted(gendered):
    method = jfer.load_config("attribute-forest", CACHED | {"balance.faces": 16})
    state, _ = first_fold(method, gendered, alone=True)
    assert state.head.seen.any(1).all() and state.faces == 16
    assert not pixels_leak(method, gendered, or_labels=True)


def test_fitting_the_network_on_all_faces_is_caught(gendered):
    assert pixels_leak(
        jfer.load_config("attribute-forest", CACHED | {"protocol.fit_on": "all"}), gendered
    )


def one_fold(method, data, workspace=Workspace()):
    dataset = jfer.load_dataset(data)
    samples = as_samples(*extract_features(method, dataset, sample_digests(dataset))[:2])
    train = np.arange(len(dataset)) < 0.75 * len(dataset)
    (state,) = method.fit(samples, [Fold("test", train, ~train, train)], workspace)
    return state, samples.features[~train], samples.labels[~train]


def test_training_starts_from_a_saved_state_also_with_other_classes(clips):
    method = jfer.load_config("attribute-forest", CACHED)
    saved, *_ = one_fold(method, clips)
    still = jfer.load_config(method, {"train.learning_rate": 1e-12, "seed": 1})
    params = saved.network.params
    two_classes = params | {"classifier": jax.tree.map(lambda x: x[..., :2], params["classifier"])}
    start = saved._replace(network=saved.network._replace(params=two_classes))
    tuned, *_ = one_fold(still, clips, Workspace(start=start))
    before, after = (one.network.params["fusion"]["reduce"]["kernel"] for one in (saved, tuned))
    assert after == pytest.approx(before, abs=1e-6)
    with pytest.raises(JferError, match="no network to start from"):
        one_fold(method, clips, Workspace(start=saved._replace(network=None)))


def test_a_saved_model_predicts_as_its_fit_did_and_draws_its_attention(gendered, tmp_path):
    method = jfer.load_config("attribute-forest", CACHED | {"balance.faces": 16})
    _, scores = first_fold(method, gendered, alone=True)
    tested, trained = (
        {key: value[side] for key, value in gendered.items()}
        for side in (gendered["subject"] == TESTED, gendered["subject"] != TESTED)
    )
    model = jfer.train(method, trained, out="model", calibrate=False)
    columns = model.predict(
        {key: tested[key][:1] for key in ("frames", "label")}, scores=True, pictures="seen"
    )
    found = [cells[0] for name, cells in columns.items() if name.startswith("score_")]
    assert found == pytest.approx(scores[0], abs=1e-5)
    assert columns["estimated_gender"][0] in ("female", "male")
    assert len(list((tmp_path / "seen").glob("[!.]*"))) == 1


FROZEN = TINY | {
    "backbone": {
        "variant": "b0",
        "weights": "random",
        "size": 12,
        "frozen": 1,
        "last": 1,
        "grid": 3,
    },
    "augment": {"mirror": False},
    "augment.views": 1,
    "train.epochs": 15,
}


def mean_weights(method, features, labels):
    """Each crop's mean attention on the last quarter of the faces, which must be recognised."""
    ids, train = np.arange(len(labels)).astype(str), np.arange(len(labels)) < 0.75 * len(labels)
    samples = Samples(features, labels, ("a", "b"), ids, ids)
    (state,) = method.fit(samples, [Fold("test", train, ~train, train)], Workspace())
    opinions, _ = jfer.map_samples(method.opinion, features[~train], shared=(state,))
    assert np.mean(opinions.plain.argmax(1) == labels[~train]) > 0.9
    return dict(zip(CROPS, opinions.weights.mean(0)))


@pytest.mark.parametrize("crop", ["face", "mouth"])
def test_attention_finds_the_one_crop_that_carries_the_label(crop, rng):
    method = jfer.load_config("attribute-forest", FROZEN)
    labels, size = rng.integers(2, size=320), method.backbone.instance_size
    instances = rng.normal(size=(320, len(CROPS), size))
    instances[:, list(CROPS).index(crop)] += 0.5 * rng.normal(size=(2, size))[labels]
    features = np.concatenate([instances.reshape(320, 1, -1), np.zeros((320, 1, 48**2))], axis=2)
    weights = mean_weights(method, features.astype(np.float16), labels)
    assert weights.pop(crop) > 1.5 * max(weights.values())


def test_attention_finds_stripes_on_the_left_eye(rng):
    method = jfer.load_config("attribute-forest", FROZEN)
    labels, image = rng.integers(2, size=320), rng.normal(128, 40, (320, 32, 32))
    image[:, 5:13, 6:14] += 40 * np.cos(np.pi / 2 * np.indices((8, 8))[labels])
    data = {"image": image.clip(0, 255).astype(np.uint8), "label": labels}
    weights = mean_weights(method, jfer.extract(method, data)["features"], labels)
    blind = set(CROPS) - {"left eye", "eyes", "face"}
    assert weights["left eye"] > 1.5 * max(weights[name] for name in blind)


def test_views_are_the_face_its_mirror_image_and_turned_copies():
    face = np.zeros((21, 21, 1), np.float32)
    face[10, 18] = 1
    views = np.array(jax.jit(AugmentSettings(rotation=90).fixed)(face))
    places = [np.unravel_index(view.argmax(), (21, 21)) for view in views]
    assert places[:2] == [(10, 18), (10, 2)]
    assert [(abs(y - 10), x) for y, x in places[2:]] == [(8, 10)] * 2


def test_drawn_faces_are_mirrored_half_the_time_and_turned_within_the_limit():
    face = np.zeros((41, 41, 1), np.float32)
    face[20, 38] = 1
    draw = jax.jit(jax.vmap(AugmentSettings(rotation=30).drawn, (0, None)))
    drawn = np.array(draw(jax.random.split(jax.random.key(0), 200), face)).reshape(200, -1)
    y, x = np.array(np.unravel_index(drawn.argmax(1), (41, 41))) - 20
    assert np.mean(x < 0) == pytest.approx(0.5, abs=0.1)
    assert (y.min(), y.max()) == (-9, 9)


def rafdb(root, count=24):
    stems = [f"{'train' if i < 18 else 'test'}_{i:05d}" for i in range(count)]
    text(
        root / "EmoLabel" / "list_patition_label.txt",
        *(f"{s}.jpg {i % 3 + 1}" for i, s in enumerate(stems)),
    )
    for i, stem in enumerate(stems):
        picture(root / "Image" / "aligned" / f"{stem}_aligned.jpg", (40, 40, 3))
        points = ["3 4", "11 5", "7 9", "4 14", "10 14"]
        text(root / "Annotation" / "manual" / f"{stem}_manu_attri.txt", *points, i % 2, 0, 2)
    return root


def test_end_to_end_training_streams_from_disk_and_resumes_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr(spilling, "_SHARE_OF_MEMORY", 0)
    overrides = TINY | {
        "backbone.last": 1,
        "compute.checkpoint_seconds": 0,
        "train.validation": 0.2,
        "train.precision": "bfloat16",
    }
    data, seen = rafdb(tmp_path / "basic"), []
    assert jfer.load_dataset(data).columns["landmarks"][0] == "3 4 11 5 7 9 4 14 10 14"

    def stop_once(stage, done, total):
        if stage == "Training":
            seen.append(done)
            if len(seen) == 2:
                raise KeyboardInterrupt

    def run(out, **options):
        return jfer.evaluate("attribute-forest", data, out=out, overrides=overrides, **options)

    with pytest.raises(KeyboardInterrupt):
        run("broken", progress=stop_once)
    resumed, unbroken = run("broken", progress=stop_once), run("unbroken")
    assert 0 < seen[1] == seen[2] < seen[-1]
    assert same(dict(resumed.predictions), dict(unbroken.predictions))
    assert "Crops and attention" in (resumed.folder / "report.html").read_text(encoding="utf-8")
