"""The one rule for `--out`, in every command."""

from pathlib import Path
from typing import ClassVar

import filelock
import numpy as np
import probes
import pytest
from helpers import command
from probes import Nearest, Pixels, noise

import jfer
from jfer.store import outputs

METHOD = [probes.__file__, "--data", "d.npz"]
COMMANDS = {
    "run": (["run", *METHOD], "run.json", "predictions.csv"),
    "sweep": (["sweep", *METHOD, "--grid", "seed=[0]"], "sweep.json", "table.tex"),
    "compare": (["compare", "theirs.csv"], "comparison.json", "table.tex"),
    "robustness": (
        ["robustness", *METHOD, "--levels", "gaussian=0.1"],
        "run.json",
        "robustness/table.md",
    ),
    "train": (["train", *METHOD], "model.json", None),
    "check": (["check", "d.npz"], "faces-1.png", None),
}


@pytest.fixture(autouse=True)
def data(rng):
    data = {"frames": noise(rng), "label": [*"ab"] * 3, "subject": [*"xxyyzz"]}
    np.savez("d.npz", **data)
    Path("theirs.csv").write_text("id,label,predicted\n1,a,a\n2,b,a\n")
    return data


def snapshot(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_folder_is_not_taken_over_for_a_namesake_of_its_record(name):
    arguments, record, _ = COMMANDS[name]
    Path("out").mkdir()
    for file in (record, "table.csv", "README.md"):
        Path("out", file).write_text('{"format_version": 1}')
    before = snapshot("out")
    assert command(*arguments, "--out", "out").exit_code == 2
    assert snapshot("out") == before


@pytest.mark.parametrize("name", COMMANDS)
def test_a_folder_in_use_is_refused(name):
    Path("out").mkdir()
    with filelock.FileLock("out/.lock"):
        result = command(*COMMANDS[name][0], "--out", "out")
    assert result.exit_code == 2 and "Another command is using out" in result.stderr
    assert not list(Path("out").glob("[!.]*"))


@pytest.mark.parametrize("name", [name for name in COMMANDS if COMMANDS[name][2]])
def test_a_result_is_replaced_until_the_user_edits_it(name):
    arguments, _, result = COMMANDS[name]
    assert [command(*arguments, "--out", "out").exit_code for _ in range(2)] == [0, 0]
    Path("out", result).write_text("mine")
    before, again = snapshot("out"), command(*arguments, "--out", "out")
    assert again.exit_code == 2 and f"{result} was changed after jfer wrote it" in again.stderr
    assert snapshot("out") == before


def test_predict_replaces_only_its_own_unedited_table():
    command("run", *METHOD, "--out", "run")
    command("train", *METHOD, "--out", "model")
    predict = ["predict", "model", "d.npz", "--method", probes.__file__, "--out"]
    assert [command(*predict, "p.csv").exit_code for _ in range(2)] == [0, 0]
    Path("p.csv").write_text(Path("p.csv").read_text() + "a remark of mine")
    before = snapshot(".")
    assert [command(*predict, name).exit_code for name in ("p.csv", "run/predictions.csv")] == [
        2,
        2,
    ]
    assert snapshot(".") == before


def test_of_two_trainings_in_one_folder_the_second_is_refused(data):
    second = []

    def meanwhile(stage, done, total):
        second.append(second or command("train", *METHOD, "--set", "seed=1", "--out", "model"))

    jfer.train(Nearest(), data, out="model", progress=meanwhile)
    assert second[0].exit_code == 2 and "Another command" in second[0].stderr
    assert jfer.load_model("model", method=Nearest).saved.method.seed == 0


def test_a_failure_leaves_what_was_there():
    def files():
        yield "a", "new"
        raise OSError("The disk is full")

    contents, folder = outputs.Contents("test"), Path("out")
    outputs.write_files(folder, contents, {"a": "old", "b": "old"})
    before = snapshot(folder)
    with pytest.raises(OSError, match="full"):
        outputs.write_files(folder, contents, files())
    assert snapshot(folder) == before
    with pytest.raises(KeyError), outputs.hold_folder(Path("new"), contents):
        raise KeyError
    assert not Path("new").exists()


def test_files_that_no_checksum_vouches_for_are_kept():
    command(*COMMANDS["compare"][0], "--out", "out")
    Path("out/.jfer-written").unlink()  # as in a folder of release 0.2.1
    Path("out/table.tex").write_text("mine")
    assert command(*COMMANDS["compare"][0], "--out", "out").exit_code == 0
    assert Path("out/earlier/1/table.tex").read_text() == "mine"
    assert "tabular" in Path("out/table.tex").read_text()


@pytest.fixture
def fitted(monkeypatch):
    """The folds that are fitted, apart from the audit's."""
    names, fit = [], Nearest.fit
    monkeypatch.setattr("jfer.evaluation.leak_check.audit_fit", lambda *_: "")
    monkeypatch.setattr(Nearest, "fit", lambda *a: names.extend(f.name for f in a[2]) or fit(*a))
    return names


@pytest.mark.parametrize(("gain", "refitted"), [(1 + 1e-6, 1), (1.1, 3)])
def test_a_resumed_run_never_mixes_two_sets_of_features(gain, refitted, data, fitted, monkeypatch):
    jfer.evaluate(Nearest(), data, out="run")
    monkeypatch.setattr(Nearest, "extractor", lambda self: Pixels(gain=gain))  # as a release may
    monkeypatch.setattr("jfer.store.run_folder.versions", lambda: {"jfer": "that release"})
    notes = jfer.evaluate(Nearest(), data, out="run").metrics["notes"]
    assert len(fitted) == 3 and any("fitted earlier" in note for note in notes) == (refitted > 1)

    next(Path("run/folds").iterdir()).unlink()
    jfer.evaluate(Nearest(), data, out="run")
    assert len(fitted) == 3 + refitted
    assert len(list(Path("run").glob("earlier/1/folds/*"))) == (2 if refitted > 1 else 0)
    Path("run/report.html").unlink()  # so that the features are compared once more
    assert not jfer.evaluate(Nearest(), data, out="run").metrics["notes"]


@pytest.mark.parametrize(("revision", "refitted"), [(2, 1), (1, 3)])
def test_a_killed_run_of_release_0_2_1_goes_on_if_its_cache_shows_the_same_features(
    revision, refitted, data, fitted, monkeypatch, tmp_path
):
    monkeypatch.setenv("JFER_CACHE_DIR", str(tmp_path / "cache"))
    with monkeypatch.context() as then:
        then.setattr("jfer.extraction.cache._REVISION", revision)
        jfer.evaluate(Nearest(), data, out="run")
    for file in (next(Path("run/folds").iterdir()), Path("run/feature-sketch.npz")):
        file.unlink()
    jfer.evaluate(Nearest(), data, out="run")
    assert len(fitted) == 3 + refitted


def test_a_run_is_known_though_its_random_weights_round_otherwise(data, fitted, monkeypatch):
    class Drawn(Pixels):
        draws_weights: ClassVar[bool] = True

        def constants(self):
            return (np.float32(drawn),)

        def __call__(self, faces, weight):
            return super().__call__(faces) * weight

    monkeypatch.setattr(Nearest, "extractor", lambda self: Drawn())
    drawn = 1
    folder = jfer.evaluate(Nearest(), data).folder
    next((folder / "folds").iterdir()).unlink()
    jfer.train(Nearest(), data, out="model", calibrate=False)
    drawn = 1 + 1e-6
    jfer.train(Nearest(), data, out="model", calibrate=False)
    assert (jfer.evaluate(Nearest(), data).folder, len(fitted)) == (folder, 5)
    monkeypatch.setattr(Drawn, "draws_weights", False)
    with pytest.raises(jfer.JferError, match="the pretrained network differs"):
        jfer.evaluate(Nearest(), data, out=folder)


def test_a_long_write_removes_a_killed_ones_draft_and_admits_no_second_writer():
    file, contents = Path("a[1].mp4"), outputs.Contents("test")
    left, others = Path(f".a[1].mp4.{'0' * 32}.tmp"), Path(".a[1].mp4.mine.tmp")
    left.touch()
    others.touch()
    with outputs.writing(file, contents) as draft:
        with pytest.raises(jfer.JferError, match="Another"), outputs.writing(file, contents):
            pass
        draft.write_text("whole")
    assert file.read_text() == "whole"
    assert {one.name for one in Path().glob(".*")} == {others.name, ".jfer-written"}
