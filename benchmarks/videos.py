"""From raw videos to a LOSO report with fisher-top, cold, beside a plain script.

Both start as new processes with no cache. The script takes one Haar box per video and ten evenly
spaced frames, where jfer aligns the eyes, follows the head and interpolates over all frames. It
has the same features and nested grid, a process per core, and prints its scores and draws nothing.
"""

import csv
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import joblib
import numpy as np
lazy from sklearn.metrics import classification_report
lazy from sklearn.metrics.pairwise import additive_chi2_kernel

from benchmarks.timing import CORES, Timing, row
lazy from benchmarks.descriptors import peer_lbp
lazy from benchmarks.selection import peer_fold
lazy from jfer.datasets import synthetic

CASES = [(180, 10, 90), (246, 26, 25)]  # videos, subjects, frames at 30 a second


def write_videos(folder, count, subjects, frames):
    def write(number):
        label, subject = synthetic.CLASSES[number // subjects % 3], number % subjects
        person = synthetic.draw_person(np.random.default_rng(subject), 240)
        clip = synthetic.draw_clip(person, label, np.random.default_rng([1, number]), 9)
        codec = cv2.VideoWriter_fourcc(*"mp4v")
        writer = cv2.VideoWriter(str(folder / f"{number}.mp4"), codec, 30, (360, 270))
        for frame in np.pad(clip, [(0, 0), (15, 15), (60, 60)], "edge")[
            np.arange(frames) * 9 // frames
        ]:
            writer.write(cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR))
        writer.release()
        return f"{number}.mp4,{label},{subject}"

    lines = joblib.Parallel(CORES, "threading")(map(joblib.delayed(write), range(count)))
    (folder / "manifest.csv").write_text("\n".join(["path,label,subject", *lines]))


def peer_features(files):
    cv2.setNumThreads(1)
    cascade = cv2.CascadeClassifier(f"{cv2.data.haarcascades}haarcascade_frontalface_alt2.xml")
    features = []
    for file in files:
        video, frames = cv2.VideoCapture(str(file), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1]), []
        wanted = np.linspace(0, video.get(cv2.CAP_PROP_FRAME_COUNT) - 1, 10).round()
        for position in range(int(wanted[-1]) + 1):
            if video.grab() and position in wanted:
                frames.append(cv2.cvtColor(video.retrieve()[1], cv2.COLOR_BGR2GRAY))
        boxes = cascade.detectMultiScale(frames[0], minSize=(60, 60))
        x, y, width, height = max(boxes, key=lambda box: box[2], default=(0, 0, 360, 270))
        faces = [cv2.resize(frame[y : y + height, x : x + width], (128, 128)) for frame in frames]
        features.append(peer_lbp(np.stack(faces), (6, 6, 3)))
    return features


def peer(manifest):
    with manifest.open() as text:
        paths, names, subjects = np.array([*csv.reader(text)][1:]).T
    labels, groups = (np.unique(column, return_inverse=True)[1] for column in (names, subjects))
    with joblib.Parallel(CORES) as parallel:
        shares = np.array_split([manifest.parent / path for path in paths], CORES)
        features = np.concatenate(parallel(map(joblib.delayed(peer_features), shares)), dtype="f")
        whole, tests = (
            additive_chi2_kernel(features) / 2,
            [np.flatnonzero(groups == s) for s in {*groups}],
        )
        predicted = parallel(
            joblib.delayed(peer_fold)(
                features,
                labels,
                rows,
                np.unique(groups[rows], return_inverse=True)[1] % 5,
                test,
                whole,
            )
            for test in tests
            for rows in [np.setdiff1d(np.arange(len(labels)), test)]
        )
    print(classification_report(labels[np.concatenate(tests)], np.concatenate(predicted)))


def seconds_of(*arguments):
    started = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - started


def cold_run(folder, follow):
    os.environ["JFER_CACHE_DIR"] = str(folder / f"cache-{follow}")
    command = ["-c", "from jfer.cli import main; main()", "run", "fisher-top", "--data", folder]
    seconds = seconds_of(*command, "--out", folder / follow, f"--set=face.follow={follow}")
    return Timing(
        seconds, seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024, None
    )


def measure(case):
    with tempfile.TemporaryDirectory() as name:
        write_videos(folder := Path(name), *case)
        title = "{} videos of {} subjects and {} frames to a report, cold".format(*case)
        runs = {title: cold_run(folder, "auto")}
        if case[2] > 30:  # shorter clips are never followed
            runs["The same, without following the head"] = cold_run(folder, "never")
        theirs = seconds_of("-m", "benchmarks.videos", folder / "manifest.csv")
    return "\n".join(row(title, ours, theirs) for title, ours in runs.items())


if __name__ == "__main__":
    from benchmarks import videos  # whose functions the workers can find

    videos.peer(Path(sys.argv[1]))
