import tomllib

import numpy as np
import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st
from trees import picture, text

import jfer
from jfer import JferError
from jfer.config import ProtocolSettings
from jfer.evaluation.inputs import as_samples
from jfer.evaluation.protocols import plan_folds


def arrays(labels, subjects=None, width=2):
    columns = {"subject": list(subjects)} if subjects else {}
    return {"features": np.ones((len(labels), width)), "label": list(labels), **columns}


def config(**keys):
    overrides = {f"data.{key.replace('__', '.')}": value for key, value in keys.items()}
    return jfer.load_config("flow-autoencoder", overrides)


def load(data, **keys):
    return jfer.load_dataset(data, config(**keys).data)


def plan(dataset, **settings):
    return plan_folds(dataset, as_samples(dataset, None), ProtocolSettings(**settings), 0)


def test_classes_are_renamed_then_merged_then_kept():
    for data in (arrays("abcd1"), jfer.load_dataset(arrays("abcd1"))):
        dataset = load(
            data, rename={"a": "b", "B": "a", "1": 2}, merge__x="[a, C]", keep=["x", 2, "b"]
        )
        assert dataset.labels.tolist() == ["b", "x", "x", "2"]
        assert dataset.excluded == (("3", "its class, d, is not in data.keep"),)


@given(st.lists(st.sampled_from("abcd"), min_size=1, max_size=20), st.data())
def test_every_sample_is_kept_or_listed(labels, data):
    keep = data.draw(st.lists(st.sampled_from(labels), min_size=1))
    dataset = jfer.load_dataset(arrays(labels), {"keep": keep})
    assert dataset.labels.tolist() == [label for label in labels if label in keep]
    listed = [*dataset.ids, *(remark.id for remark in dataset.excluded)]
    assert sorted(map(int, listed)) == list(range(len(labels)))


@pytest.mark.parametrize("answer", [None, True, False])
def test_the_answer_on_namesakes_survives_toml(answer):
    written = tomli_w.dumps(config(same_people=answer).model_dump(mode="json"))
    assert jfer.load_config(tomllib.loads(written)).data.same_people is answer


def test_the_settings_are_hashable_and_survive_toml():
    method = config(rename__a="b", merge={"x": ["c", "d"]}, keep="x,b", join="other.npz")
    again = jfer.load_config(tomllib.loads(tomli_w.dumps(method.model_dump(mode="json"))))
    assert again == method == jfer.load_config(method) and hash(again) == hash(method)
    assert method.data.join == ("other.npz",) and method.data.keep == ("x", "b")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"keep": ["a", "z"]}, "'data.keep' names the class 'z'.* are: a, b"),
        ({"rename__z": "a"}, "'data.rename' names the class 'z'"),
        ({"merge": {"x": ["a"], "y": ["a", "b"]}}, "puts 'a' in two classes"),
        ({"merge": ["a", "b"]}, "must be a table"),
        ({"join": "wide.npz"}, "cannot be joined"),
        ({"test_on": "absent.npz"}, "absent.npz does not exist"),
    ],
)
def test_mistakes_are_named(keys, message):
    np.savez("wide.npz", **arrays("ab", width=3))
    with pytest.raises(JferError, match=message):
        load(arrays("ab"), **keys)


def test_joined_subjects_stay_distinct():
    np.savez("other.npz", **arrays("aAbb", "1212"))
    dataset = load(arrays("abab", "1122"), join=["other.npz", "other.npz"], same_people=False)
    assert [fold.name for fold in plan(dataset).folds] == [
        f"{name}/{subject}" for name in ("arrays", "other-2", "other") for subject in "12"
    ]
    assert set(dataset.labels) == {"a", "b"} and len(set(dataset.ids)) == 12


@pytest.mark.parametrize("key", ["join", "test_on"])
def test_the_user_says_whether_namesakes_in_two_datasets_are_one_person(key):
    np.savez("other.npz", **arrays("ab", ["sub-01", "7"]))
    mine = arrays("ab", ["S01", "S02"])
    with pytest.raises(JferError, match="'S01' of arrays .* 'sub-01' of other .* data.same_people"):
        load(mine, **{key: "other.npz"})
    for answer, third in ((True, "arrays/S01"), (False, "other/sub-01")):
        groups = load(mine, same_people=answer, **{key: "other.npz"}).groups.tolist()
        assert groups == ["arrays/S01", "arrays/S02", third, "other/7"]


def test_known_datasets_need_no_answer_even_as_features():
    np.savez("samm.npz", **arrays("a", ["006"]), id=["006/006_1_2"])
    np.savez("again.npz", **arrays("a", ["casme2/sub06"]), dataset=["casme2"])
    casme2 = arrays("a", ["06"]) | {"id": ["06/EP01_01"]}
    groups = load(casme2, join=["samm.npz", "again.npz"]).groups.tolist()
    assert groups == ["arrays/06", "samm/006", "arrays/06"]


def test_namesakes_across_the_sources_of_one_table():
    data = arrays("aba", ["01", "1", "01"]) | {"dataset": ["lab", "web", "web2"]}
    with pytest.raises(JferError, match="'01' of lab and subject '1' of web"):
        load(data)
    assert load(data, same_people=True).groups.tolist() == ["01"] * 3
    assert load(data, same_people=False).groups.tolist() == ["01", "1", "01"]
    known = arrays("aba", ["sub06", "006", "s06"]) | {"dataset": ["CASME II", "SAMM", "SMIC"]}
    assert len(set(load(known).groups)) == 3


def test_a_pattern_finds_one_person_in_two_spellings():
    data = arrays("ab") | {"id": ["S01.a", "s_01.b"]}
    assert load(data, subject_pattern="[^.]+").groups.tolist() == ["S01", "S01"]
    with pytest.raises(JferError, match="'S01' and 'sub1'"):
        load(data | {"id": ["S01.a", "sub1.b"]}, subject_pattern="[^.]+")


def test_a_part_with_no_subjects_is_never_split_at_random():
    np.savez("other.npz", **arrays("abab"))
    with pytest.raises(JferError, match="needs a 'subject' column"):
        plan(load(arrays("abab", "1122"), join="other.npz"))


def test_training_on_one_dataset_and_testing_on_another():
    np.savez("other.npz", **arrays("abc"), split=["train", "train", "test"])
    dataset = load(arrays("abab", "1122"), test_on="other.npz")
    (fold,) = (found := plan(dataset)).folds
    assert dataset.columns["dataset"][fold.test].tolist() == ["other"] * 3
    assert dataset.groups[fold.train].tolist() == ["arrays/1", "arrays/1", "arrays/2", "arrays/2"]
    assert len(set(dataset.groups[fold.test])) == 3
    assert "No training sample has the class c" in found.notes[0]
    with pytest.raises(JferError, match="drop protocol.kind=loso"):
        plan(dataset, kind="loso")


def test_files_and_pixel_arrays_join(tmp_path, rng):
    file = picture(tmp_path / "a.png")
    text(tmp_path / "mine.csv", "path,label", "a.png,joy")
    images = rng.integers(256, size=(2, 8, 8), dtype=np.uint8)
    dataset = load({"image": images, "label": ["joy", "fear"]}, join=str(tmp_path / "mine.csv"))
    np.testing.assert_array_equal(dataset.source(1), images[1:])
    assert dataset.source(2) == file
