"""From `train` to `predict`, for each method."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import (
    CODED,
    QUICK_CLASSIFIER,
    QUICK_METHODS,
    ROOT,
    coded_rows,
    one_training_program,
    read_rows,
    write_rows,
)

import jfer
from jfer.config import FaceSettings
from jfer.faces.reading import read_faces
from jfer.media.annotations import KeyFrames
from jfer.store.traces import keeping_traces

pytestmark = pytest.mark.usefixtures("one_program", "as_the_command_line")

METHODS = QUICK_METHODS | {
    str(ROOT / "examples" / "flow_network.py"): QUICK_CLASSIFIER,
    str(ROOT / "examples" / "hog_pipeline.py"): {"face.size": 32},
}
each_method = pytest.mark.parametrize("name", METHODS, ids=lambda name: Path(name).stem)


def own(name):
    return name if name.endswith(".py") else None


def scores_in(columns):
    return np.array([np.array(columns[f"score_{name}"], float) for name, _ in CODED.values()]).T


@pytest.fixture(scope="module")
def as_the_command_line():
    """Keep traces, so that this process and the new one trace and compile each function once."""
    with keeping_traces():
        yield


@pytest.fixture(scope="module")
def folder(manifest, tmp_path_factory):
    """Manifests of all clips, of the training part in another order, and of the test part."""
    folder = tmp_path_factory.mktemp("models")
    rows = coded_rows(manifest)
    write_rows(folder / "all.csv", rows)
    write_rows(folder / "train.csv", rows[:5:-1])
    write_rows(
        folder / "test.csv", [{key: row[key] for key in ("path", "gender")} for row in rows[:6]]
    )
    return folder


@pytest.fixture(scope="module")
def configs(vgg_file):
    weights = {"cnn-lstm-small": {"cnn.weights": str(vgg_file)}}
    return {
        name: jfer.load_config(name, keys | weights.get(name, {})) for name, keys in METHODS.items()
    }


@pytest.fixture(scope="module")
def models(folder, configs, as_the_command_line):
    """Each trained, and then moved."""
    for name, config in configs.items():
        with one_training_program():
            jfer.train(config, folder / "train.csv", out=folder / "new", calibrate=False)
        (folder / "new").rename(folder / Path(name).stem)
    return {name: folder / Path(name).stem for name in METHODS}


@pytest.fixture(scope="module")
def in_a_new_process(folder, models):
    calls = [
        ["predict", model, folder / "test.csv", "--scores", "--out", f"{model}.csv"]
        + ["--method", name] * bool(own(name))
        for name, model in models.items()
    ]
    script = (
        "import json, sys, jfer.cli\n"
        "for call in json.loads(sys.argv[1]): jfer.cli.main(call, standalone_mode=False)"
    )
    subprocess.run([sys.executable, "-c", script, json.dumps(calls, default=str)], check=True)
    return {name: read_rows(f"{model}.csv") for name, model in models.items()}


@each_method
def test_a_model_of_a_folds_training_rows_gives_that_folds_scores(
    name, folder, configs, in_a_new_process
):
    run, rows = jfer.evaluate(configs[name], folder / "all.csv").predictions, in_a_new_process[name]
    predicted = {key: [row[key] for row in rows] for key in rows[0]}
    assert predicted["path"] == list(run["id"]) and predicted["predicted"] == list(run["predicted"])
    np.testing.assert_allclose(scores_in(predicted), scores_in(run), atol=1e-4)
    assert np.ptp(scores_in(run)) > 1e-3


@each_method
def test_a_prediction_ignores_the_other_files(name, models, manifest, monkeypatch, tmp_path):
    model, files = (
        jfer.load_model(models[name], method=own(name)),
        sorted(manifest.parent.glob("s01/*")),
    )

    def scores(some):
        monkeypatch.setenv("JFER_CACHE_DIR", str(tmp_path / str(len(some))))  # no cached features
        return scores_in(model.predict(some, scores=True))

    # A frame's place in its group changes VGG's rounding, which half precision can magnify.
    together, rounding = scores(files), 2e-5 if "lstm" in name else 1e-6
    np.testing.assert_allclose(scores(files[:0:-1]), together[:0:-1], atol=rounding)
    np.testing.assert_allclose(scores(files[3:4]), together[3:4], atol=rounding)


@each_method
def test_from_faces_to_scores_is_pure_and_the_evidence_is_drawn(name, models, manifest):
    model, files = (
        jfer.load_model(models[name], method=own(name)),
        sorted(manifest.parent.glob("s01/*1")),
    )
    face, colour = (
        FaceSettings(size=model.saved.method.face.size),
        model.saved.pipeline.extractor.colour,
    )
    faces = [
        read_faces(file, KeyFrames(), lambda _: range(5), face, colour=colour).pixels
        for file in files
    ]
    mapped = jax.jit(jax.vmap(model.scores))(np.stack(faces))
    gaps = np.abs(mapped - scores_in(model.predict(files, scores=True))).max(1)
    # TV-L1 magnifies rounding in some clips.
    assert (np.median(gaps) if "flow" in Path(name).stem else gaps.max()) < 0.005
    np.testing.assert_allclose(jax.jit(model.probabilities)(mapped).sum(1), 1, rtol=1e-5)

    model.predict(files[0], pictures="pictures")
    assert [file.name for file in Path("pictures").glob("[!.]*")] == ["1-negative1.png"]


def test_no_model_holds_a_path_or_a_pickle(models, tmp_path_factory):
    for model in models.values():
        assert {file.name for file in model.iterdir()} == {
            "README.md",
            "model.json",
            "arrays.safetensors",
        }
        for file in model.iterdir():
            assert str(tmp_path_factory.getbasetemp()).encode() not in file.read_bytes()
            assert str(ROOT).encode() not in file.read_bytes()


@pytest.mark.parametrize("name", ["flow-autoencoder", "cnn-lstm-small", [*METHODS][-2]])
def test_fine_tuning_starts_from_the_saved_weights_and_refuses_seen_subjects(
    name, folder, models, configs
):
    still = jfer.load_config(
        configs[name], {"train.init_from": str(models[name]), "train.learning_rate": 1e-12}
    )
    two_classes = [row for row in read_rows(folder / "all.csv") if row["label"] != "anger"]
    tuned = jfer.train(still, write_rows("two.csv", two_classes), out="tuned", calibrate=False)

    def first_kernel(model):
        return next(
            leaf for leaf in jax.tree.leaves(model.saved.state) if leaf.ndim > 1 and leaf.size > 100
        )

    before = jfer.load_model(models[name], method=own(name))
    np.testing.assert_allclose(first_kernel(tuned), first_kernel(before), atol=1e-6)
    assert set(tuned.saved.seen) > set(before.saved.seen)
    with pytest.raises(jfer.JferError, match="was trained on 's02', which is tested here"):
        jfer.evaluate(still, folder / "all.csv", overrides={"protocol.kind": "loso"})


def test_a_model_never_runs_a_file_that_it_was_not_given(models):
    name = [*METHODS][-1]
    shutil.copy(name, ".")
    with pytest.raises(jfer.JferError, match="own method, hog_pipeline.py. If you trust that file"):
        jfer.load_model(models[name])
    assert "changed" not in str(jfer.load_model(models[name], method="hog_pipeline.py").cautions)
    Path("hog_pipeline.py").write_text(Path(name).read_text().replace("(6, 6, 2)", "(6, 2, 6)"))
    assert "changed" in str(jfer.load_model(models[name], method="hog_pipeline.py").cautions)
