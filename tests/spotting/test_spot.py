"""`jfer spot` and `flow-spotter`, on videos of drawn faces."""

import shutil
from pathlib import Path
from unittest import mock

import av
import numpy as np
import pympi
import pytest
from drawn_recordings import EVENTS, SECONDS, drawn, write_timed
from helpers import command, read_rows, write_image, write_rows

import jfer
from jfer.config import DataSettings
from jfer.datasets.loading import load_recordings
from jfer.deployment.spotting import batch
from jfer.extraction.recordings import batches
from jfer.media.spans import Span

TIMES = [event[:2] for event in EVENTS]


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    for seed, name in zip((0, 1, 4), "abc"):
        write_timed(folder / f"{name}.mp4", drawn(seed))
    return folder


def assert_known_events(columns):
    np.testing.assert_allclose(np.stack([columns["start"], columns["end"]], 1), TIMES, atol=0.1)
    assert columns["kind"].tolist() == ["micro", "macro"]


def test_all_results_of_two_people_side_by_side():
    frames = np.concatenate([drawn(0), drawn(1, events=[(4.5, 5.3, "negative")])], axis=2)
    write_timed("<i>two.mp4", frames)
    folders = "--pages", "pages", "--video", "videos", "--elan", "elan"
    result = command("spot", "<i>two.mp4", "--out", "out/e.csv", "--traces", "t.csv", *folders)
    assert result.exit_code == 0 and "3 events (1 micro and 2 macro) of 2 faces" in result.output

    rows = read_rows("out/e.csv")
    assert [(row["path"], row["face"]) for row in rows] == [("../<i>two.mp4", one) for one in "001"]
    assert "brow" in rows[0]["regions"] and "mouth corner" in rows[1]["regions"]
    assert [int(row["box"].split()[0]) // 160 for row in rows] == [0, 0, 1]

    traces = read_rows("t.csv")
    assert len(traces) == 2 * len(frames)
    assert max(traces[:150], key=lambda row: float(row["left_brow"]))["event"] == rows[0]["id"]

    page = Path("pages/<i>two.html").read_text()
    assert "<i>" not in page and page.count("data:image/jpeg") == 2 + 3 * 3

    with av.open("videos/<i>two.mp4") as container:
        shown = list(container.decode(video=0))
        assert (container.streams[0].name, shown[0].format.name) == ("h264", "yuv420p")
    np.testing.assert_allclose([frame.time for frame in shown], SECONDS, atol=1e-3)
    colourful = [np.ptp(shown[at].to_ndarray(format="rgb24"), axis=2).max() > 99 for at in (9, 35)]
    assert colourful == [False, True]

    document = pympi.Eaf("elan/<i>two.eaf")
    marked = [one for face in "01" for one in document.get_annotation_data_for_tier(f"face {face}")]
    assert marked == [
        (round(1000 * float(row["start"])), round(1000 * float(row["end"])), row["kind"])
        for row in rows
    ]
    last = load_recordings("elan", DataSettings()).columns["events"][-1]
    assert last == f"{rows[2]['onset']}-{rows[2]['offset']} macro"


def test_an_event_within_another_is_whole_in_the_elan_file(videos):
    def nested(*arguments):
        spotted = usual(*arguments)
        micro, macro = spotted.events
        return spotted._replace(events=(macro._replace(span=Span(10, 50, 100)), micro))

    usual = batch.spot_events
    with mock.patch.object(batch, "spot_events", nested):
        found = jfer.spot(videos / "a.mp4", elan="elan").columns
    (events,) = load_recordings("elan", DataSettings()).columns["events"]
    assert events == f"10-100 macro; {found['onset'][1]}-{found['offset'][1]} micro"


@pytest.mark.parametrize(
    "seconds",
    [np.arange(1100) / 200, np.r_[np.arange(0, 2, 1 / 60), np.arange(2, 6, 1 / 16)]],
    ids=["200 a second", "variable"],
)
def test_times_hold_at_any_frame_rate(seconds):
    columns = jfer.spot(write_timed("a.mp4", drawn(0, seconds), seconds)).columns
    assert_known_events(columns)
    np.testing.assert_allclose(seconds[columns["onset"]], columns["start"], atol=2e-3)


def test_slow_motion_has_real_times_in_the_table_and_the_players_in_elan():
    write_timed("slow.mp4", drawn(0), 4 * SECONDS)
    columns = jfer.spot("slow.mp4", fps=25, elan="elan").columns
    assert_known_events(columns)
    (start, *_), _ = pympi.Eaf("elan/slow.eaf").get_annotation_data_for_tier("face 0")
    assert start == round(4000 * columns["start"][0])


def test_a_video_that_is_stored_on_its_side():
    write_timed("a.mp4", np.rot90(drawn(0), -1, (1, 2)), rotation=90)
    assert_known_events(jfer.spot("a.mp4").columns)


def test_a_folder_of_frames_needs_a_rate_and_keeps_its_numbers():
    for number, frame in enumerate(drawn(0), start=1000):
        write_image(Path(f"frames/img{number}.png"), frame)
    assert "--fps" in jfer.spot("frames").problems["frames"]
    columns = jfer.spot("frames", fps=25).columns
    assert_known_events(columns)
    np.testing.assert_allclose(columns["onset"], 1000 + 25 * columns["start"])


def test_bad_files_get_their_reasons_and_the_others_are_done(videos):
    Path("broken.mp4").write_bytes(b"no video" * 99)
    write_timed("nobody.mp4", np.full((30, 160, 160), 90, np.uint8))
    write_timed("short.mp4", drawn(0, SECONDS[:3]))
    files = "broken.mp4", "nobody.mp4", "short.mp4", videos / "a.mp4", "absent.mp4"
    result = command("spot", *files, "--pages", "pages", "--video", "videos", "--traces", "t.csv")
    assert result.exit_code == 1 and len(read_rows("events.csv")) == 2
    reasons = dict(
        line.split(" was not searched: ")
        for line in result.output.splitlines()
        if "not sea" in line
    )
    assert list(reasons) == ["broken.mp4", "nobody.mp4", "absent.mp4"]
    assert "no face" in reasons["nobody.mp4"]
    assert sorted(page.stem for page in Path("pages").glob("*.html")) == ["a", "short"]


def test_an_interrupted_batch_goes_on_with_what_is_left(videos):
    def interrupted(clip, *arguments):
        if len(clip) == 149:
            raise KeyboardInterrupt
        return measure(clip, *arguments)

    measure = batches.measure_recording
    line = "spot", videos / "a.mp4", write_timed("new.mp4", drawn(4)[1:]), "--pages", "pages"
    with mock.patch.object(batches, "measure_recording", interrupted):
        assert command(*line).exit_code != 0
    first_page = Path("pages/a.html").stat().st_mtime_ns
    with mock.patch.object(batches, "measure_recording", wraps=measure) as calls:
        assert command(*line).exit_code == 0
    assert [len(call.args[0]) for call in calls.mock_calls] == [149]
    assert len(read_rows("events.csv")) == 4
    assert Path("pages/a.html").stat().st_mtime_ns == first_page
    command(*line, "--threshold", "900")
    assert "0 events" in Path("pages/a.html").read_text()


def test_a_labelled_table_is_kept_and_scores_the_spotter(videos):
    shutil.copytree(videos, "videos")
    assert command("spot", "videos", "--threshold", "900").exit_code == 0
    assert read_rows("events.csv") == []
    command("spot", "videos")
    labels = {"micro": "surprise", "macro": "joy"}
    rows = [
        row | {"subject": row["path"], "label": labels[row["kind"]]}
        for row in read_rows("events.csv")
    ]
    write_rows("events.csv", rows)
    refused = command("spot", "videos")
    assert refused.exit_code == 2 and read_rows("events.csv") == rows and len(rows) == 6

    result = jfer.evaluate("flow-spotter", "events.csv", out="run")
    # With so few events, a threshold from the others may lie above a person's faintest.
    assert result.metrics["f1"] == result.metrics["strs"] > 0.9 and result.metrics["leak_free"]

    assert (
        "--traces"
        in command("extract", "flow-spotter", "--data", "events.csv", "--out=f.npz").output
    )

    wrong = {"label": "surprise", "onset": 5, "apex": 9, "offset": 20}
    write_rows("events.csv", [rows[0] | wrong, *rows[2:]])
    changed = jfer.evaluate("flow-spotter", "events.csv", out="changed")
    assert changed.predictions["predicted"][0] == result.predictions["predicted"][0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--threshold", "0"], "1.5 or more"),
        (["--fps", "0"], "frame rate"),
        (["--out", "events.txt"], "must end in .csv"),
        (["--traces", "events.csv"], "Give two files"),
        (["--set", "face.size=9"], "cannot be set here"),
        (["--no-decline"], "Add --model"),
    ],
)
def test_mistakes_are_named_before_any_work(options, message):
    result = command("spot", "absent.mp4", *options)
    assert result.exit_code == 2 and message in result.output
