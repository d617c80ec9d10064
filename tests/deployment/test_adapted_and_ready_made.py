"""`predict` with a model that adapts to each person, and with one that was trained elsewhere."""

from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK_FISHER, command, read_rows, write_image, write_video
from tiny_transformers import LABELS, WIDTH, write_transformer

import jfer

ADAPTED = {"protocol.adapt": "person", "select.keep": "all", "svm.c": 1, "svm.inner_folds": 2}


def test_an_adapted_model_gives_the_scores_of_an_adapted_run(rng):
    subject, label = np.repeat(list("abcde"), 6), np.arange(30) % 2
    features = rng.random((5, 8)).repeat(6, axis=0) + 0.1 * rng.random((30, 8)) + 1
    features[:, 0] += 0.2 * label
    data = {"features": features, "label": label, "subject": subject, "id": np.arange(30)}
    run = jfer.evaluate("fisher-top", data, overrides=ADAPTED).predictions
    others = {key: column[6:] for key, column in data.items()}
    model = jfer.train("fisher-top", others, out="model", overrides=ADAPTED)

    unnamed = model.predict({"features": features[:6]}, scores=True, decline=False)
    np.testing.assert_allclose(unnamed["score_1"], run["score_1"][:6], atol=1e-4)
    assert set(unnamed["note"]) == {"adapted to 6 samples, taken as one person's"}
    named = model.predict({"features": features[:13], "subject": subject[:13]}, scores=True)
    np.testing.assert_allclose(named["score_1"][:6], unnamed["score_1"], atol=1e-6)
    assert "needs several samples" in named["problem"][12] and set(named["adapted"]) == {"true"}
    assert "adapted" in str(model.cautions) and "adapted" in Path("model/README.md").read_text()


def test_a_track_is_adapted_as_its_clips_are_and_noise_has_no_part_in_the_mean(clips, rng):
    keys = QUICK_FISHER | {"protocol.adapt": "person", "face.detector": "none"}
    model, own = jfer.train("fisher-top", clips, out="model", overrides=keys), clips["frames"][:6]
    noise = rng.integers(256, size=own[:1].shape, dtype=np.uint8)
    track = model.timeline(write_video("a.avi", np.vstack([*own, *noise])), 0.2, step=0.2)
    alone = model.predict({"frames": own})
    np.testing.assert_allclose(
        track["probability_positive"][:6], alone["probability_positive"], atol=1e-5
    )
    assert track["predicted"].tolist() == [*clips["label"][:6], ""]
    assert track["note"][6].startswith("declined") and not track["problem"][6]
    with pytest.raises(jfer.JferError, match="needs several samples"):
        model.scores(own[0, :, :32, :32])


def test_a_ready_classifier_answers_with_its_own_labels_and_probabilities(clips):
    folder = write_transformer(Path("ready"), "vit", LABELS)
    write_image(Path("face.png"), clips["frames"][0, 0])
    options = "--scores", "--out=a.csv", "--embeddings=a.npz"
    result = command("predict", folder, "face.png", *options)
    (row,) = read_rows("a.csv")
    assert result.exit_code == 0 and "no limit" in result.output and "cannot know" in result.output
    assert [row[f"probability_{one}"] for one in LABELS] == [row[f"score_{one}"] for one in LABELS]
    assert row["predicted"] == max(LABELS, key=lambda one: float(row[f"score_{one}"]))
    with np.load("a.npz") as saved:
        assert saved["embedding"].shape == (1, WIDTH)
    with pytest.raises(jfer.JferError, match="learns nothing"):
        jfer.train("hub-classifier", clips, out="model", overrides={"weights": "ready"})


def test_of_many_labels_the_screen_shows_the_likeliest(clips):
    folder = write_transformer(Path("ready"), "vit", [f"label{number}" for number in range(30)])
    write_image(Path("face.png"), clips["frames"][0, 0])
    header, row, *notes = command("predict", folder, "face.png").stdout.splitlines()
    assert header.count("label") == 5 and row.split()[1] in header.split()
    assert "25 more classes" in notes[-1]


def test_a_missing_folder_beside_others_is_not_looked_for_on_the_hub():
    Path("models").mkdir()
    with pytest.raises(jfer.JferError, match="is not a model"):
        jfer.load_model("models/mine")
