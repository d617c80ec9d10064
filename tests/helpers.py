import contextlib
import csv
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
from click.testing import CliRunner
from safetensors.numpy import save_file

from jfer.cli import main
lazy from jfer.training import feeding, loop

ROOT = Path(__file__).parents[1]
PROGRAM = [sys.executable, str(ROOT / "run.py")]

# Small faces and few epochs. Tests that use the same values share compiled code. TV-L1 is compiled
# for each level of its pyramid, and 16 pixels make one level.
QUICK = {
    **{"face.size": 16, "autoencoder.filters": [4, 4], "train.epochs": 3, "train.batch_size": 8},
    **{"svm.c": [1, 4], "svm.gamma": [0.5, 1]},
}
QUICK_FISHER = {"face.size": 32, "descriptor.blocks": [4, 4, 2], "select.keep": [20, 200]}
QUICK_LSTM = {
    "face.size": 16,
    **{"cnn.blocks": 2, "cnn.frame_stride": 1, "cnn.dense": 16, "cnn.preprocessing": "imagenet"},
    **{"windows.length": 4, "windows.stride": 2, "lstm.widths": [16, 16]},
    **{"train.epochs": 2, "train.batch_size": 16},
}
QUICK_BAYES = {"face.size": 64, "gabor.scales": 2, "gabor.directions": 4}
QUICK_FOREST = {
    "face.size": 32,
    "backbone": {"variant": "b0", "weights": "random", "size": 8, "last": 2, "grid": 2},
    **{"backbone.frozen": 1, "backbone.shared": True, "backbone.colour": False},
    "fusion": {"width": 8, "size": 8},
    "train": {"epochs": 2, "batch_size": 8, "validation": 0},
    "forest": {"trees": 30, "min_group": 4},
    "augment.views": 2,
}
QUICK_CLASSIFIER = {"face.size": 16, "train.epochs": 2, "train.batch_size": 6}
QUICK_ENSEMBLE = QUICK_CLASSIFIER | {"networks.widths": [4, 4, 8], "networks.count": 2}
QUICK_METHODS = {
    "flow-autoencoder": QUICK,
    "fisher-top": QUICK_FISHER,
    "cnn-lstm-small": QUICK_LSTM,
    "au-bayes": QUICK_BAYES,
    "attribute-forest": QUICK_FOREST,
    "flow-ensemble": QUICK_ENSEMBLE,
}
CODED = {
    "negative": ("anger", "4 17"),
    "positive": ("happiness", "6 12"),
    "surprise": ("surprise", "1 2 26"),
}
QUICK_FLAGS = [f"--set={key}={value}" for key, value in QUICK.items()]


def command(*arguments):
    """Run the command line in this process."""
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def program(*arguments, **options):
    """Run the command line in a new process."""
    line = [*PROGRAM, *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, check=False, **options)


def python(code, **variables):
    """The words that code prints in a new process, on the CPU and with JAX's default settings."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("JAX_")}
    environment = inherited | {"JAX_PLATFORMS": "cpu"} | variables
    line = [sys.executable, "-W", "error", "-c", code]
    return subprocess.check_output(line, env=environment, text=True).split()


@contextlib.contextmanager
def one_training_program():
    """Train as when memory is short: a model at a time, on batches that the host sends.

    A network is then compiled once, not for each number of folds and of samples. The tests of
    training show that neither changes a result.
    """
    with (
        mock.patch.object(loop, "models_at_once", return_value=1),
        mock.patch.object(feeding, "fits_on_devices", return_value=False),
        mock.patch.object(feeding, "_MOST_SLOTS", 16),
    ):
        yield


def read_rows(file):
    with Path(file).open(encoding="utf-8", newline="") as text:
        return list(csv.DictReader(text))


def write_rows(file, rows):
    with Path(file).open("w", encoding="utf-8", newline="") as text:
        writer = csv.DictWriter(text, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return file


def write_video(path, frames, codec="FFV1"):
    height, width = frames[0].shape[:2]
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*codec), 25, (width, height))
    for frame in frames:
        writer.write(frame if frame.ndim == 3 else np.dstack([frame] * 3))
    writer.release()
    return path


def write_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix, pixels)[1].tobytes())
    return path


def write_vgg(folder):
    """Random convolutions, named as in VGG-Face."""
    rng, weights, inputs = np.random.default_rng(0), {}, 3
    for block, (depth, width) in enumerate([(2, 64), (2, 128), (3, 256), (3, 512), (3, 512)], 1):
        for name in (f"conv{block}_{layer + 1}" for layer in range(depth)):
            kernel = rng.standard_normal((width, inputs, 3, 3), np.float32) * (4.5 * inputs) ** -0.5
            weights |= {f"{name}.weight": kernel, f"{name}.bias": kernel[:, 0, 0, 0].copy()}
            inputs = width
    save_file(weights, folder / "face.safetensors")
    return folder / "face.safetensors"


def coded_rows(manifest):
    """The synthetic manifest's rows, with all that any method needs. The split tests s01."""
    return [
        row
        | dict(zip(("label", "aus"), CODED[row["label"]]))
        | {"path": manifest.parent / row["path"]}
        | {"split": "test" if row["subject"] == "s01" else "train"}
        | {"gender": "female" if row["subject"] in ("s01", "s03") else "male"}
        for row in read_rows(manifest)
    ]


# The synthetic input of the run in tests/stored.
STORED_DATA = {
    "flow": (np.arange(12 * 8 * 8 * 2) ** 2 % 251).astype(np.uint8).reshape(12, 8, 8, 2),
    "label": np.arange(12) % 2,
    "subject": np.arange(12) // 4,
}
