"""Models and checkpoints that a release wrote, on pictures made by a formula, must still open.

`PYTHONPATH=tests python tests/store/test_stored.py` adds those of a new format version.
Never replace an earlier one.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from helpers import CODED, QUICK_METHODS, ROOT, STORED_DATA, read_rows, write_vgg

import jfer
from jfer.store import model_folder
from jfer.training import checkpoints
from jfer.training.batches import Job

STORED = ROOT / "tests" / "stored"
SMALLER = {
    "flow-autoencoder": {"flow.size": 8},
    "cnn-lstm-small": {"face.size": 16, "cnn.blocks": 1, "cnn.dense": 2, "lstm.widths": [4, 4]},
    "au-bayes": {"gabor.cell": 16},
    "attribute-forest": {"forest.trees": 3},
    "flow-ensemble": {"networks.count": 1},
}


def data():
    clip, time, y, x = np.ogrid[:12, :5, :32, :32]
    moved = 0.4 * (clip % 3 - 1) * (2 - abs(time - 2)) * np.sin(y / 5 + clip % 3)
    frames = 128 + 50 * np.sin((x + moved) / 2 + clip // 3) + 50 * np.cos((y + moved * x / 32) / 3)
    label, aus = np.transpose([*CODED.values()] * 4)
    columns = {
        "label": label,
        "aus": aus,
        "subject": np.arange(12) // 3,
        "gender": [*"ffffffmmmmmm"],
    }
    return {"frames": frames.astype(np.uint8), **columns}


def scores_of(model):
    """From fixed features, since TV-L1 and LBP magnify the rounding of another machine."""
    features = np.load(model / "features.npy")
    loaded = jfer.load_model(model)
    return loaded.saved.method.score(
        loaded.saved.state, loaded.saved.pipeline.stack(list(features)), {}
    )


@pytest.mark.parametrize(
    "model", sorted(STORED.glob("model-*/*")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_a_stored_model_gives_the_scores_that_it_gave(model):
    np.testing.assert_allclose(
        scores_of(model), json.loads((model / "scores.json").read_text()), atol=1e-4
    )


def test_records_with_renamed_or_added_fields_open_as_todays_classes():
    selection = jfer.load_model(STORED / "model-1" / "fisher-top").saved.state
    assert type(selection).__name__ == "SelectionSvm" and selection.inner_plain_score.ndim == 1
    bayes = jfer.load_model(STORED / "model-1" / "au-bayes").saved.state
    assert type(bayes.templates[0]).__name__ == "Templates" and bayes.inner_score is None


def test_an_earlier_cnn_lstm_keeps_its_stride_in_short_clips():
    model = jfer.load_model(STORED / "model-1" / "cnn-lstm-small")
    assert model.saved.pipeline.extractor.fewest_frames == 1


def test_each_method_has_a_stored_model_of_this_format():
    assert {path.name for path in STORED.glob(f"model-{model_folder.FORMAT_VERSION}/*")} == {
        *QUICK_METHODS
    }


@pytest.mark.parametrize("version", [2, checkpoints.FORMAT_VERSION])
def test_a_stored_checkpoint_is_resumed_without_training(version, monkeypatch):
    before = read_rows(
        shutil.copytree(STORED / f"checkpoint-{version}", Path("run")) / "predictions.csv"
    )
    monkeypatch.setattr(Job, "batches", None)
    result = jfer.evaluate("run/config.toml", STORED_DATA, out="run")
    margins = result.predictions["score_1"]
    as_votes = (margins > 0) + margins / (3 * (abs(margins) + 1))  # which those runs wrote
    np.testing.assert_allclose(as_votes, [float(row["score_1"]) for row in before], atol=1e-3)


def store():
    for name, keys in QUICK_METHODS.items():
        if (folder := STORED / f"model-{model_folder.FORMAT_VERSION}" / name).exists():
            continue
        weights = {"cnn.weights": str(write_vgg(Path(tempfile.mkdtemp())))} if "cnn" in name else {}
        config = jfer.load_config(jfer.load_config(name, keys | weights), SMALLER.get(name))
        model = jfer.train(config, data(), out=folder, calibrate=name == "fisher-top")
        found = model.saved.pipeline.each(jfer.load_dataset(data()))
        np.save(folder / "features.npy", [one.features for one in found][:2])
        (folder / "scores.json").write_text(json.dumps(scores_of(folder).tolist()))
    if not (folder := STORED / f"checkpoint-{checkpoints.FORMAT_VERSION}").exists():
        jfer.evaluate(STORED / "run-1" / "config.toml", STORED_DATA, out=folder)
        shutil.rmtree(folder / "folds")
        next(folder.rglob("commit_success.txt")).write_text("")  # Orbax puts the path there
        for name in ("report.html", "metrics.json", ".jfer-written"):
            (folder / name).unlink(missing_ok=True)


if __name__ == "__main__":
    store()
