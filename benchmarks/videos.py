"""From raw videos to a LOSO report with fisher-top, beside a plain script.

Both start as new processes, first with no cache and then again with another C. The script takes one
Haar box per video and ten evenly spaced frames, where jfer aligns the eyes, follows the head and
interpolates over all frames. It selects no features, chooses C from one Gram matrix, has a process
per core, and draws nothing. `python -m benchmarks.videos MANIFEST` times both on your own videos.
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
lazy from sklearn.metrics import classification_report, f1_score
lazy from sklearn.metrics.pairwise import additive_chi2_kernel
lazy from sklearn.model_selection import GroupKFold, cross_val_predict
lazy from sklearn.svm import SVC

from benchmarks.timing import CORES, Timing, row
lazy from benchmarks.descriptors import peer_lbp
lazy from jfer.datasets import synthetic

CASES = [(180, 10, 90), (246, 26, 25)]  # videos, subjects, frames at 30 a second
COSTS, OTHER_COSTS = [0.25, 1, 4, 16], [0.5, 2, 8, 32]
COLUMNS = "path", "label", "subject"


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
        boxes = cascade.detectMultiScale(frames[5], minSize=(60, 60))
        x, y, width, height = max(boxes, key=lambda box: box[2], default=(0, 0, 360, 270))
        faces = [cv2.resize(frame[y : y + height, x : x + width], (128, 128)) for frame in frames]
        features.append(peer_lbp(np.stack(faces), (6, 6, 3)))
    return features


def peer_fold(gram, labels, groups, subject, costs):
    train, test = np.flatnonzero(groups != subject), np.flatnonzero(groups == subject)
    inner, known = gram[np.ix_(train, train)], labels[train]

    def inner_score(svm):
        predicted = cross_val_predict(svm, inner, known, groups=groups[train], cv=GroupKFold(5))
        return f1_score(known, predicted, average="macro")

    best = max((SVC(C=c, kernel="precomputed") for c in costs), key=inner_score)
    return labels[test], best.fit(inner, known).predict(gram[np.ix_(test, train)])


def peer(manifest, saved, costs):
    with manifest.open() as text:
        samples = list(csv.DictReader(text))
    paths, labels, groups = (np.array([one[key] for one in samples]) for key in COLUMNS)
    if not saved.exists():
        shares = np.array_split([manifest.parent / path for path in paths], CORES)
        features = joblib.Parallel(CORES)(map(joblib.delayed(peer_features), shares))
        np.save(saved, np.concatenate(features, dtype="f"))
    distances = -additive_chi2_kernel(np.load(saved))
    gram = np.exp(-distances / distances.mean())
    folds = [peer_fold(gram, labels, groups, subject, costs) for subject in np.unique(groups)]
    print(classification_report(*np.concatenate(folds, axis=1)))


def timing_of(*arguments):
    started = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    seconds = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    return Timing(seconds, seconds, peak, None)


def compare(title, manifest):
    script = """
import sys, pathlib, benchmarks.videos
benchmarks.videos.peer(*map(pathlib.Path, sys.argv[1:3]), [*map(float, sys.argv[3:])])
"""
    turns = {f"{title} to a report, cold": COSTS, "The same again, with other C": OTHER_COSTS}
    rows = []
    with tempfile.TemporaryDirectory() as name:
        os.environ["JFER_CACHE_DIR"] = str(Path(name, "cache"))
        for number, (work, costs) in enumerate(turns.items()):
            ours = timing_of(
                *["-c", "from jfer.cli import main; main()", "run", "fisher-top"],
                *["--data", manifest, "--out", Path(name, str(number)), f"--set=svm.c={costs}"],
            )
            theirs = timing_of("-c", script, manifest, Path(name, "features.npy"), *costs)
            rows.append(row(work, ours, theirs.seconds))
    return "\n".join(rows)


def measure(case):
    with tempfile.TemporaryDirectory() as name:
        write_videos(Path(name), *case)
        title = "{} videos of {} subjects and {} frames".format(*case)
        return compare(title, Path(name, "manifest.csv"))


if __name__ == "__main__":
    print(compare("Your videos", Path(sys.argv[1])))
