"""`task=spotting` on ready-made scores, and `compare` on tables of intervals."""

from pathlib import Path

import numpy as np
import pytest
from helpers import command, write_rows
from sklearn.metrics import precision_score, recall_score

import jfer
from jfer.datasets.recordings import parse_events

EVENTS = ((50, 61, "micro"), (150, 209, "macro"), (300, 311, "micro"))


class GivenScores(jfer.Spotter):
    def frame_scores(self, frames, scorer):
        return frames.features


class Learned(jfer.Spotter):
    """It scales the scores by what it saw within the training events."""

    def fit_scorer(self, recordings, events, seed):
        inside = [
            frames.features[event.onset : event.offset]
            for frames, own in zip(recordings, events)
            for event in own
        ]
        return np.concatenate(inside).mean(0)

    def frame_scores(self, frames, scorer):
        return frames.features / scorer


@pytest.fixture
def rows(rng):
    """Four subjects, with a column of scores for each kind. Nothing happens in the last video."""
    rows = []
    for name in "abcd":
        scores = rng.random((400, 2)) / 10
        for onset, offset, kind in EVENTS if name != "d" else ():
            scores[onset : offset + 1, int(kind == "macro")] += 1
            rows.append({"path": f"{name}.npy", "subject": name, "onset": onset, "offset": offset})
        np.save(name, scores)
    rows.append({"path": "d.npy", "subject": "d", "onset": "", "offset": ""})
    return [row | {"fps": 30} for row in rows]


def run(method, rows, out="run"):
    return jfer.evaluate(method(method="scores"), write_rows(f"{out}.csv", rows), out=out)


def test_scores_per_frame_become_events_and_are_compared_with_another_tool(rows):
    result = run(GivenScores, rows)
    assert [result.metrics[key] for key in ("f1", "f1_micro", "f1_macro")] == [1, 1, 1]
    assert result.metrics["per_kind"]["micro"]["hits"] == 6 and result.metrics["samples"] == 4
    assert "False alarms" in Path("run/report.html").read_text()

    Path("tool.csv").write_text("path,onset,offset\nvideos/a.mp4,51,62\nb,150,160\nd.avi,0,99\n")
    ours, theirs = jfer.compare("run", "tool.csv").rows
    assert ours["f1"] == 1 and theirs["f1"] == pytest.approx(2 / (2 + 2 + 8))
    assert theirs["f1_micro"] == pytest.approx(2 / (2 + 1 + 5)) and theirs["f1_macro"] == 0
    Path("tool.csv").write_text("path,onset,offset\nz.mp4,51,62\n")
    with pytest.raises(jfer.JferError, match="'z.mp4' of tool.* is not among"):
        jfer.compare("run", "tool.csv")


@pytest.mark.parametrize("method", [GivenScores, Learned])
def test_a_test_subject_reaches_no_choice_of_its_fold(rows, method):
    def first_fold(rows, out):
        result = run(method, rows, out)
        return str(result.predictions["predicted"][0]), list(result.metrics["per_fold"].values())

    def thresholds(fold):
        return fold["micro_threshold"], fold["macro_threshold"]

    predicted, folds = first_fold(rows, "before")
    assert len(parse_events(predicted)) == 3
    moved = [rows[0] | {"onset": 0, "offset": 25}, *rows[3:]]
    assert first_fold(moved, "labels")[0] == predicted

    np.save("a", np.load("a.npy")[::-1] / 3)
    _, changed = first_fold(rows, "scores")
    assert thresholds(changed[0]) == thresholds(folds[0])
    assert list(map(thresholds, changed)) != list(map(thresholds, folds))


def test_strs_is_the_f1_times_that_of_the_hits_classes():
    true, given = list("aaabbcc"), list("aabbcca")
    lines = ["path,source,onset,offset,label", "v,true,900,909,a", "v,predicted,950,959,b"]
    for index, labels in enumerate(zip(true, given)):
        for source, label in zip(("true", "predicted"), labels):
            lines.append(f"v,{source},{20 * index},{20 * index + 9},{label}")
    Path("both.csv").write_text("\n".join(lines))
    (row,) = jfer.compare("both.csv").rows
    precision, recall = (
        score(true, given, average="macro") for score in (precision_score, recall_score)
    )
    assert row["f1"] == pytest.approx(7 / 8)
    assert row["strs"] == pytest.approx(7 / 8 * 2 * precision * recall / (precision + recall))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"offset": ""}, "both an onset and an offset"),
        ({"subject": "z"}, "elsewhere in the same video"),
        ({"kind": "blink"}, "Write micro or macro"),
        ({}, "starts from pixels"),
    ],
)
def test_mistakes_are_named(rows, change, message):
    write_rows("events.csv", [rows[0] | change, *rows[1:]])
    result = command("run", "flow-spotter", "--data", "events.csv")
    assert result.exit_code == 2 and message in result.output
