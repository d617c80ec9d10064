"""`jfer train` and `jfer predict` as users meet them, with fisher-top."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK_FISHER, command, read_rows, write_image, write_rows, write_video
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.special import softmax

import jfer
from jfer.deployment.card import _kind
from jfer.deployment.sources import of_paths, read_sources
from jfer.methods.fisher_top import FisherTop
from jfer.store import outlines
from jfer.tasks.classes.calibration import calibrate

NAMES = {"negative": "=1+1", "positive": "<b>", "surprise": "[red]$x$"}
FLAGS = [f"--set={key}={value}" for key, value in QUICK_FISHER.items()]


@pytest.fixture(scope="module")
def renamed(manifest, tmp_path_factory):
    rows = [
        row | {"path": manifest.parent / row["path"], "label": NAMES[row["label"]]}
        for row in read_rows(manifest)
    ]
    return write_rows(tmp_path_factory.mktemp("renamed") / "odd.csv", rows)


@pytest.fixture(scope="module")
def model(renamed):
    result = command(
        "train", "fisher-top", "--data", renamed, "--out", renamed.parent / "model", *FLAGS
    )
    assert "calibrated on 24 of the samples" in result.output
    return renamed.parent / "model"


def test_bad_files_get_a_reason_and_the_rest_are_scored(model, clips, manifest):
    Path("mixed/empty").mkdir(parents=True)
    write_video("mixed/b.avi", clips["frames"][0])
    shutil.copytree(manifest.parent / "s01/negative1", "mixed/frames")
    write_image(Path("mixed/still.png"), clips["frames"][0, 0])
    Path("mixed/a.mp4").write_bytes(b"not a video")
    Path("mixed/notes.txt").touch()
    Path("mixed/frames/up").symlink_to("..")

    result = command("predict", model, "mixed", "absent.mp4", "mixed/empty", "--out", "out.csv")
    rows = {row["path"]: row for row in read_rows("out.csv")}
    assert result.exit_code == 1 and "4 of 6 could not be scored" in result.output
    assert [*rows] == [
        "mixed/a.mp4",
        "mixed/b.avi",
        "mixed/still.png",
        "mixed/frames",
        "absent.mp4",
        "mixed/empty",
    ]
    for path, cause in {
        "mixed/a.mp4": "video",
        "mixed/still.png": "single frame",
        "absent.mp4": "No such",
    }.items():
        assert (
            cause in rows[path]["problem"]
            and not rows[path]["predicted"] + rows[path]["probability_<b>"]
        )
    assert rows["mixed/b.avi"] | {"path": ""} == rows["mixed/frames"] | {"path": ""}
    assert command("predict", model, "mixed/b.avi", "--out", "out.csv").exit_code == 0


def write_stack(file, frames):
    first, *rest = map(Image.fromarray, frames)
    first.save(file, save_all=True, append_images=rest)
    return Path(file)


def test_a_folder_gives_all_that_is_read_by_name(clips):
    frames = clips["frames"][0]
    for name, frame in zip(("onset", "apex", "offset"), frames, strict=False):
        write_image(Path(f"all/keys/{name}.png"), frame)
    Path("all/stacks").mkdir()
    stacks = [write_stack(f"all/stacks/{number}.tif", frames) for number in (1, 2)]
    write_video(Path("all/a.avi"), frames).rename("all/a.dat")
    Path("all/README.txt").write_text("Clips of one actor.\n" * 200)
    Path("all/manifest.csv").write_text("path\na.dat\n")
    (found,) = read_sources("all", clips=True)
    assert found.ids.tolist() == ["all/a.dat", "all/keys", "all/stacks/1.tif", "all/stacks/2.tif"]
    assert _kind(of_paths(stacks)) == "clips"
    assert _kind(of_paths([Path("all/keys/apex.png")])) == "stills"


def test_arrays_get_the_answers_of_files_and_are_listed_in_a_folder(model, clips, manifest):
    loaded, arrays = jfer.load_model(model), {"frames": clips["frames"][:2]}
    of_files = loaded.predict([manifest.parent / name for name in clips["id"][:2]])
    np.testing.assert_array_equal(
        loaded.predict(arrays)["probability_<b>"], of_files["probability_<b>"]
    )
    Path("folder").mkdir()
    np.savez("folder/clips.npz", **arrays)
    listed = loaded.predict("folder")
    assert listed["problem"].tolist() == [""] and "named itself" in listed["note"][0]


@pytest.mark.parametrize("first", ["s01/negative2", "gone"])
def test_a_manifests_remarks_reach_their_rows(model, manifest, first):
    cells = [(first, "", ""), ("s01/negative1", "old", ""), ("s01/positive1", "", "")]
    cells.append(("s01/surprise1", "", "soon"))
    rows = [{"path": manifest.parent / path, "age": age, "onset": at} for path, age, at in cells]
    table = jfer.load_model(model).predict(write_rows("rows.csv", rows))
    said = {
        Path(path).name: (bool(predicted), problem + note)
        for path, predicted, problem, note in zip(
            *(table[key] for key in ("path", "predicted", "problem", "note")), strict=True
        )
    }
    assert said["positive1"] == (True, "")
    assert said["negative1"][0] and "row 3: age 'old'" in said["negative1"][1]
    assert not said["surprise1"][0] and "row 5: onset 'soon'" in said["surprise1"][1]


def test_scores_refuses_faces_from_zero_to_one(model, rng):
    with pytest.raises(jfer.JferError, match="Scale pixels to 0 to 255"):
        jfer.load_model(model).scores(rng.random((5, 32, 32)))


def test_labels_stay_text(model, manifest):
    files = sorted(manifest.parent.glob("s01/*1"))
    command("predict", model, *files, "--out", "out.csv", "--pictures", "shown")
    assert [row["predicted"] for row in read_rows("out.csv")] == ["'=1+1", "<b>", "[red]$x$"]
    assert all(name in command("predict", model, files[0]).output for name in NAMES.values())
    card = (model / "README.md").read_text()
    assert r"\<b\>" in card and "<b>" not in card


def test_nothing_of_the_users_is_overwritten(model, renamed, manifest):
    clip, mine = manifest.parent / "s01/negative1", ["mine.csv", "line.png", "1-negative1.png"]
    for name in mine:
        Path(name).write_text("path,predicted,my column\n")
    for options in (["--out=mine.csv"], ["--out=line.csv", "--timeline=1"], ["--pictures=."]):
        assert command("predict", model, clip, *options).exit_code == 2
    assert {Path(name).read_text() for name in mine} == {"path,predicted,my column\n"}

    train = ["train", "fisher-top", "--data", renamed, *FLAGS]
    assert "not a model's" in command(*train, "--out", ".").output
    assert "holds another model" in command(*train, "--out", model, "--set=seed=1").output
    assert command(*train, "--out", model).exit_code == 0


def test_calibration_recovers_a_known_temperature(rng):
    logits = rng.normal(size=(5000, 4)) * 2
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    for scores in (logits * 7, softmax(logits / 3, axis=1)):
        np.testing.assert_allclose(
            calibrate(scores, labels)(scores), softmax(logits, axis=1), atol=0.03
        )
    assert 0.85 < calibrate(np.eye(10), np.arange(10))(np.eye(10)).max() < 0.95


def test_calibration_scores_only_subjects_that_its_models_did_not_see(rng, monkeypatch):
    seen, fit = [], FisherTop.fit
    monkeypatch.setattr(
        FisherTop, "fit", lambda self, *given: seen.append(given) or fit(self, *given)
    )
    noise = {
        "features": rng.random((120, 200)),
        "label": rng.integers(3, size=120),
        "subject": np.arange(120) % 8,
    }
    model = jfer.train("fisher-top", noise, out="model", overrides={"select.keep": 20})
    ((samples, (*held_out, final), _),) = seen
    assert final.train.all() and len(held_out) == 5
    assert not any(
        {*samples.groups[fold.test]} & {*samples.groups[fold.learn]} for fold in held_out
    )
    assert model.predict({"features": noise["features"]})["probability_0"].max() < 0.5
    with pytest.raises(jfer.JferError, match="cannot start from pixels"):
        model.predict("clip.mp4")
    with pytest.raises(jfer.JferError, match=r"trained on \[200\]"):
        model.predict({"features": np.ones((1, 3))})


def test_a_damaged_or_newer_model_is_named(model, rng):
    for name in ("model.json", "arrays.safetensors"):
        content = bytearray((model / name).read_bytes())
        changed = content.replace(b'"<b>"', b'"<i>"')
        changed[-1] ^= name != "model.json"
        for damaged in (content[: len(content) // 2], changed, b"", b"[]"):
            (shutil.copytree(model, Path("copy"), dirs_exist_ok=True) / name).write_bytes(damaged)
            result = command("predict", "copy", "clip.mp4")
            assert result.exit_code == 2 and f"damaged: {name}" in result.output
    Path("copy/model.json").write_text(json.dumps({"format_version": 99}))
    assert "newer jfer" in command("predict", "copy", "clip.mp4").output
    assert "is not a model" in command("predict", "absent", "clip.mp4").output


_LEAVES = st.none() | st.builds(np.arange, st.integers(0, 3))


@given(
    st.recursive(
        _LEAVES,
        lambda part: (
            st.lists(part)
            | st.tuples(part, part)
            | st.dictionaries(st.integers() | st.text(), part)
        ),
        max_leaves=8,
    )
)
def test_any_tree_of_arrays_comes_back(tree):
    shape = json.loads(json.dumps(outlines.outline(tree, arrays := {})))
    assert repr(outlines.rebuild(shape, arrays, len)) == repr(tree)
