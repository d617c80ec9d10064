"""attribute-forest from ready features: groups, conditioning, sampling and geometry."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from trees import picture, text

import jfer
from jfer import JferError
from jfer.evaluation.inputs import as_samples
from jfer.methods.attribute_forest.groups import AttributeSettings, balanced_sample
from jfer.methods.contract import Fold, Workspace

QUICK = {"forest.trees": 10, "forest.min_group": 20}
GENDERS, AGES = np.array(["female", "male"]), np.array(["4-19", "25", "40-69", "70+"])


def people(count=1000, seed=0, hint=0.0):
    """Three clusters, whose classes are turned by one place in each next group.

    `hint` is how plainly two more features show gender and age.
    """
    rng = np.random.default_rng(seed)
    gender, age, cluster = (rng.integers(n, size=count) for n in (2, 4, 3))
    features = np.column_stack([4 * np.eye(3)[cluster], hint * gender, hint * age])
    return {
        "features": features + rng.normal(size=features.shape),
        "label": (cluster + 4 * gender + age) % 3,
        "gender": GENDERS[gender],
        "age": AGES[age],
        "split": np.where(np.arange(count) < 0.8 * count, "train", "test"),
    }


def without(data, *keys):
    return {key: value for key, value in data.items() if key not in keys}


def run(data, **overrides):
    overrides = {key.replace("__", "."): value for key, value in overrides.items()}
    return jfer.evaluate("attribute-forest", data, overrides=QUICK | overrides)


def report(result):
    return (result.folder / "report.html").read_text(encoding="utf-8")


def fitted(data, **overrides):
    method = jfer.load_config("attribute-forest", QUICK | overrides)
    dataset = method.prepare(jfer.load_dataset(data))
    samples, train = as_samples(dataset, dataset.inputs), dataset.columns["split"] == "train"
    (state,) = method.fit(samples, [Fold("test", train, ~train, train)], Workspace())
    return method, state, samples.features[~train], samples.labels[~train]


def test_conditioning_beats_the_pooled_forest_where_groups_differ():
    both, pooled = run(people()), run(people(), attributes__condition="none")
    assert both.metrics["accuracy"] > 0.95
    assert pooled.metrics["accuracy"] < 0.5
    assert both.metrics["per_fold"]["test"]["group forests"] == 8
    assert "Scores by gender and age band" in report(both) and "Attribute accuracy" in report(both)


def test_known_attributes_pick_a_forest_and_unknown_ones_are_summed_over():
    method, state, features, _ = fitted(people(hint=1.0))
    opinions, _ = jfer.map_samples(method.opinion, features, shared=(state,))

    def score(gender, age):
        known = {"gender": np.full(len(features), gender), "age": np.full(len(features), age)}
        return method.score(state, features, known)

    def mixed(groups):
        shares = opinions.shares[:, groups] + 1e-6
        return np.einsum(
            "ng,ngc->nc", shares / shares.sum(1)[:, None], opinions.by_group[:, groups]
        )

    assert score("M", "45") == pytest.approx(opinions.by_group[:, 6], abs=1e-5)
    assert score("female", "") == pytest.approx(mixed([0, 1, 2, 3]), abs=1e-5)
    assert score("", "60+") == pytest.approx(mixed([2, 3, 6, 7]), abs=1e-5)
    blind = jax.jit(jax.vmap(method.predict, (0, None)))(features, state)
    assert np.array(blind) == pytest.approx(mixed(range(8)), abs=1e-5)
    deaf = jfer.load_config(method, {"attributes.use_known": False})
    known = {"gender": np.full(len(features), "male")}
    assert deaf.score(state, features, known) == pytest.approx(np.array(blind), abs=1e-5)


def test_attributes_are_learned_from_a_second_dataset(tmp_path):
    data, photos = people(hint=8.0), people(400, seed=1, hint=8.0)
    np.savez("photos.npz", **without(photos, "split") | {"label": np.full(400, "")})
    result = run(without(data, "gender", "age"), attributes__data="photos.npz")
    assert result.metrics["accuracy"] > 0.9
    assert np.mean(result.predictions["estimated_gender"] == data["gender"][800:]) > 0.95
    assert set(result.predictions["estimated_age"]) == {"0-19", "20-39", "40-69", "70+"}
    assert "held back" in report(result)

    np.savez("photos.npz", **without(photos, "split", "age"))
    with pytest.raises(JferError, match="attributes.data column differs"):
        overrides = QUICK | {"attributes.data": "photos.npz"}
        jfer.evaluate(
            "attribute-forest",
            without(data, "gender", "age"),
            out=result.folder,
            overrides=overrides,
        )


def test_attribute_accuracy_is_that_of_held_back_photos():
    np.savez("photos.npz", **people(400, seed=1))  # whose features say nothing of them
    data = without(people(), "gender", "age")
    _, state, *_ = fitted(data, **{"attributes.data": "photos.npz"})
    count, right, _ = state.attributes.checked.T
    assert count.tolist() == [400] * 3
    assert right / count == pytest.approx([1 / 2, 1 / 4, 1 / 8], abs=0.08)


@pytest.mark.parametrize(
    "photos, message",
    [
        (without(people(seed=1), "gender", "age"), "has neither"),
        (people(), "shares 1000 samples"),
        (people(seed=1) | {"features": np.ones((1000, 2))}, "features of one length"),
    ],
)
def test_unfit_attribute_data_is_refused(photos, message):
    np.savez("photos.npz", **photos)
    with pytest.raises(JferError, match=message):
        run(people(), attributes__data="photos.npz")


def test_with_no_attributes_it_is_one_forest_and_says_so():
    data = without(people(), "age") | {"gender": np.full(1000, "unsure")}
    result = run(data)
    assert "one forest for everyone" in report(result) and "such as &#39;unsure" in report(result)
    assert result.metrics["per_fold"]["test"]["group forests"] == 0


def test_with_one_attribute_it_conditions_on_that():
    method, state, features, _ = fitted(without(people(), "age"))
    assert state.head.seen.tolist() == [[True] * 3] * 2
    assert set(method.annotate(state, features)["estimated_age"]) == {""}


def test_test_attributes_change_no_fitted_state():
    data = people()
    changed = data | {"gender": np.where(data["split"] == "test", "male", data["gender"])}
    states = [jax.tree.leaves(fitted(one, **{"balance.faces": 500})[1]) for one in (data, changed)]
    assert all(map(np.array_equal, *states, strict=True))


@given(st.integers(0, 120), st.integers(0, 60))
def test_an_age_band_may_be_in_each_band_that_one_of_its_years_is_in(low, length):
    settings = AttributeSettings()
    years = np.arange(low, low + length + 1).astype(str)
    each = settings.possible({"age": years}, len(years))
    assert each[0].nonzero()[0][0] == (low >= 20) + (low >= 40) + (low >= 70)
    band = settings.possible({"age": np.array([f"{low}-{low + length}"])}, 1)
    assert np.array_equal(band[0], each.any(0))


@given(st.integers(0, 99), st.integers(1, 120))
def test_a_balanced_sample_is_as_even_as_the_data_allows(seed, count):
    rng = np.random.default_rng(seed)
    group, label = rng.choice(3, (2, 120), p=[0.7, 0.2, 0.1])
    kept = balanced_sample(np.arange(120).astype(str), group, label, count, 0)

    def is_even(kinds, kept):
        taken, there = np.bincount(kinds[kept], minlength=3), np.bincount(kinds, minlength=3)
        return (taken[taken < there] >= taken.max() - 1).all()

    assert kept.sum() == count and is_even(group, kept)
    assert all(is_even(label[group == one], kept[group == one]) for one in range(3))


def test_faces_with_no_attributes_are_balanced_by_their_estimated_ones():
    data = without(people(hint=8.0), "age")
    rare = (data["gender"] == "male") & (np.arange(1000) < 640)
    data = {key: value[~rare] for key, value in data.items()}
    data["gender"] = np.where(np.arange(len(data["label"])) % 2, data["gender"], "")
    # The 80 or so men make a forest of 70 only if all of them are taken, annotated or not.
    _, state, *_ = fitted(data, **{"balance.faces": 160, "forest.min_group": 70})
    assert state.faces == 160 and state.head.seen.any(1).all()


def test_geometry_tells_wide_mouths_from_narrow_ones_with_an_svm(rng):
    label = np.arange(60) % 2
    points = np.array([[30, 30], [70, 30], [40, 70], [60, 70]]) + rng.normal(size=(60, 4, 2))
    points[:, 3, 0] += 12 * label
    cells = [
        str((scale * one).round(1).tolist()) for one, scale in zip(points, rng.uniform(1, 5, 60))
    ]
    data = {
        "image": rng.integers(0, 256, (60, 16, 16), np.uint8),
        "label": label,
        "split": np.repeat(["train", "test"], 30),
        "landmarks": ["", *cells[1:]],
    }
    result = run(data, features__kind="geometry", classifier__kind="svm")
    assert result.metrics["accuracy"] > 0.95
    assert result.metrics["excluded"] == [
        {"id": "0", "reason": "it has no landmarks, and most samples have 4"}
    ]
    with pytest.raises(JferError, match="needs landmarks"):
        run(without(data, "landmarks"), features__kind="geometry")


@pytest.mark.parametrize(
    "overrides, message",
    [
        (
            {"backbone.last": 3, "backbone.frozen": 4},
            "backbone.frozen is 4, but backbone.last is 3",
        ),
        ({"attributes.age_bands": [40, 20]}, "must rise"),
    ],
)
def test_configs_that_cannot_work_are_refused(overrides, message):
    with pytest.raises(JferError, match=message):
        jfer.load_config("attribute-forest", overrides)


def test_ckplus_gives_the_landmarks_of_its_last_frame(tmp_path):
    for number in (1, 11):
        stem = f"S005/001/S005_001_{number:08d}"
        picture(tmp_path / "cohn-kanade-images" / f"{stem}.png")
        text(tmp_path / "Landmarks" / f"{stem}_landmarks.txt", "1.0e+01 2", "3 4", f"5 {number}")
    text(tmp_path / "Emotion" / f"{stem}_emotion.txt", "3.0e+00")
    assert jfer.load_dataset(tmp_path).columns["landmarks"].tolist() == ["10 2 3 4 5 11"]


def test_affectnet_gives_the_eyes_the_nose_and_the_mouths_corners(tmp_path):
    picture(tmp_path / "Manually_Annotated_Images" / "1" / "a.jpg")
    marks = ";".join(f"{point};0" for point in range(68))
    text(tmp_path / "training.csv", f"1/a.jpg,1,2,30,40,{marks},1,0,0")
    text(tmp_path / "validation.csv", "1/b.jpg,1,2,30,40,,1,0,0")
    landmarks = jfer.load_dataset(tmp_path).columns["landmarks"]
    assert landmarks.tolist() == ["38.5 0 44.5 0 30 0 48 0 54 0"]


@pytest.mark.parametrize("kind", ["sift", "gabor"])
def test_descriptors_tell_the_directions_of_stripes_apart(kind, rng):
    label = np.arange(40) % 2
    image = rng.normal(128, 20, (40, 32, 32)) + 30 * np.cos(np.indices((32, 32))[label])
    data = {
        "image": image.astype(np.uint8),
        "label": label,
        "split": np.repeat(["train", "test"], 20),
    }
    assert run(data, features__kind=kind, face__size=32).metrics["accuracy"] == 1


def test_a_command_reads_and_hashes_the_attribute_data_once(monkeypatch):
    from jfer.methods.attribute_forest import photos

    read, hashed, load, digests = [], [], photos.load_dataset, photos.sample_digests
    monkeypatch.setattr(photos, "load_dataset", lambda path: read.append(path) or load(path))
    monkeypatch.setattr(photos, "sample_digests", lambda d: hashed.append(len(d)) or digests(d))
    np.savez("photos.npz", **people(100, seed=1))
    data = jfer.load_dataset(without(people(200), "gender", "age"))
    keys = {"forest.trees": 2, "forest.min_group": 20, "attributes.data": "photos.npz"}
    config = {"method": "attribute-forest", "sweep": {"attributes.condition": ["gender", "age"]}}
    jfer.sweep(config, data, overrides=keys)
    assert (read, hashed) == (["photos.npz"], [100, 200])

    np.savez("photos.npz", **people(200))  # which the next command must notice
    with pytest.raises(JferError, match="shares 200 samples"):
        jfer.evaluate("attribute-forest", data, overrides=keys)
