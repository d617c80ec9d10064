"""`jfer spot` from an empty cache, beside one Farneback flow of a 256² face per frame.

The command's time has all of it: starting, compiling, decoding and following the face. The peer
gets its faces ready-made, and a thread for each core. Other uses:

    python -m benchmarks.spotting events EVENTS.csv   # speed and F1 on your labelled recordings
    python -m benchmarks.spotting memory 1 10         # peak memory for so many minutes of 1080p
    python -m benchmarks.spotting scores FILE.npz     # F1 from SET/VIDEO/score and SET/VIDEO/truth
"""

import csv
import itertools
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import cv2
import numpy as np

import jfer
from benchmarks.timing import CORES, Timing, row, timed
from jfer.datasets import synthetic
from jfer.media.opening import open_clip

CASES = [(12, 45, 30), (1, 180, 25)]  # recordings, seconds, frames a second
PEER_FRAMES = 120


def write_recording(file, seconds, fps, seed, size=(400, 400), codec="mpeg4"):
    """A drawn face with an expression every five seconds. Returns their times."""
    generator = np.random.default_rng(seed)
    starts = np.arange(2, seconds - 4, 5) + generator.uniform(0, 1)
    events = [
        (start, start + generator.choice([0.3, 0.4, 1, 2.5]), generator.choice(synthetic.CLASSES))
        for start in starts
    ]
    person = synthetic.draw_person(generator, min(*size, 720))
    frames = synthetic.draw_recording(person, events, np.arange(seconds * fps) / fps, generator)
    with av.open(file, "w") as container:
        options = {"preset": "superfast"} if codec == "libx264" else {"b": "1500k"}
        stream = container.add_stream(codec, fps, options, width=size[0], height=size[1])
        for frame in frames:
            rows, columns = (size[1] - len(frame)) // 2, (size[0] - len(frame)) // 2
            scene = cv2.copyMakeBorder(frame, rows, rows, columns, columns, cv2.BORDER_REPLICATE)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(scene, "gray")))
        container.mux(stream.encode(None))
    return events


def spot(files):
    """The whole command as a new process. Its result is the rows of its table."""
    with tempfile.TemporaryDirectory() as name:
        out = Path(name, "events.csv")
        line = [sys.executable, "-c", "from jfer.cli import main; main()", "spot", *files]
        started = time.perf_counter()
        environment = os.environ | {"JFER_CACHE_DIR": name}
        with subprocess.Popen([*line, "--out", out], env=environment, stdout=sys.stderr) as process:
            _, _, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        rows = list(csv.DictReader(out.read_text().splitlines()))
    return Timing(seconds, seconds, 1024 * usage.ru_maxrss, rows)


def peer_seconds_per_frame(file):
    with open_clip(file) as clip:
        faces = [cv2.resize(clip.frame(at), (256, 256)) for at in range(PEER_FRAMES + 1)]

    def flow(pair):
        return cv2.calcOpticalFlowFarneback(*pair, None, 0.5, 3, 15, 5, 7, 1.5, 0)

    cv2.setNumThreads(1)
    with ThreadPoolExecutor(CORES) as pool:
        return timed(lambda: list(pool.map(flow, itertools.pairwise(faces)))).seconds / PEER_FRAMES


def intervals(rows, file):
    own = (one for one in rows if Path(one["path"]).name == file.name and one["onset"])
    return [(int(one["onset"]), int(one["offset"])) for one in own]


def compare(title, files, true):
    ours, frames = spot(files), 0
    for file in files:
        with open_clip(file) as clip:
            frames += len(clip)
    each = [jfer.match_intervals(true[file], intervals(ours.result, file)) for file in files]
    hits, false_alarms, misses = np.sum(each, axis=0)
    score = f"F1 {2 * hits / (2 * hits + false_alarms + misses):.3f}"
    counts = f"{score}: {hits} hits, {false_alarms} false alarms, {misses} misses"
    return row(
        f"{title}, per frame", ours, peer_seconds_per_frame(files[0]) * frames, frames, counts
    )


def measure(case):
    count, seconds, fps = case
    with tempfile.TemporaryDirectory() as name:
        files = [Path(name, f"{seed}.mp4") for seed in range(count)]
        times = [write_recording(file, seconds, fps, seed) for seed, file in enumerate(files)]
        true = [np.rint([np.multiply(event[:2], fps) for event in one]) for one in times]
        title = f"Spotting in {count} × {seconds} s of drawn faces"
        return compare(title, files, dict(zip(files, true, strict=True)))


def on_events(table):
    rows = list(csv.DictReader(Path(table).read_text().splitlines()))
    files = list(dict.fromkeys(Path(table).parent / one["path"] for one in rows))
    print(compare("Your recordings", files, {file: intervals(rows, file) for file in files}))


def repeat(piece, file, times):
    """Copy a video's packets so many times over."""
    with av.open(file, "w") as target:
        stream = None
        for turn in range(times):
            with av.open(piece) as source:
                video = source.streams.video[0]
                stream = stream or target.add_stream_from_template(video)
                for packet in (one for one in source.demux(video) if one.size):
                    packet.pts += turn * video.duration
                    packet.dts += turn * video.duration
                    packet.stream = stream
                    target.mux(packet)


def on_memory(*minutes):
    with tempfile.TemporaryDirectory() as name:
        piece, file = Path(name, "piece.mp4"), Path(name, "long.mp4")
        write_recording(piece, 12, 30, 0, (1920, 1080), "libx264")
        for length in map(int, minutes):
            repeat(piece, file, 5 * length)
            found = spot([file])
            print(f"{length} min of 1080p: {found.peak_bytes / 1e9:.2f} GB, {found.seconds:.0f} s")


class GivenScores(jfer.Spotter):
    def frame_scores(self, frames, scorer):
        return frames.features[:, 0]


def on_scores(file):
    """A set's name ends with its kind, and a video's starts with its subject."""
    stored = np.load(file)
    for group in sorted({key.partition("/")[0] for key in stored}):
        kind, fps = group.rpartition("_")[2], 200 if group.startswith("samm") else 30
        with tempfile.TemporaryDirectory() as name:
            lines = ["path,subject,onset,offset,kind,fps"]
            for video in {key.split("/")[1] for key in stored if key.startswith(f"{group}/")}:
                np.save(Path(name, video), stored[f"{group}/{video}/score"])
                for onset, offset in stored[f"{group}/{video}/truth"].clip(min=0):
                    lines.append(
                        f"{video}.npy,{video.partition('_')[0]},{onset},{offset},{kind},{fps}"
                    )
            Path(name, "events.csv").write_text("\n".join(lines))
            method = GivenScores(method="given scores")
            found = jfer.evaluate(method, Path(name, "events.csv"), out=Path(name, "run")).metrics
            low, high = found["intervals"]["f1"]
            print(
                f"{group}: F1 {found['f1']:.3f} ({low:.3f} to {high:.3f})", found["per_kind"][kind]
            )


if __name__ == "__main__":
    {"events": on_events, "memory": on_memory, "scores": on_scores}[sys.argv[1]](*sys.argv[2:])
