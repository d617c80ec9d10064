"""Every command and array function on an input and on ten times as much, in time and memory.

`python -m benchmarks.growth [WORD ...]` prints the rows whose names hold one of the words. Commands
get synthetic clips of ten subjects, one fold and one epoch. Weights are random.
"""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
lazy import jax
lazy from safetensors.numpy import save_file

from benchmarks.timing import duration, in_new_process, timed
lazy import jfer
lazy from benchmarks.vgg import peer_weights
lazy from jfer.datasets import synthetic

CLIPS, SUBJECTS, TESTED = 240, 10, ("s01", "s02")
CODED = {"negative": "anger,4 17", "positive": "happiness,6 12", "surprise": "surprise,1 2 26"}
ONE_EPOCH = "--set=train.epochs=1"
METHODS = {
    "fisher-top": [],
    "flow-autoencoder": [ONE_EPOCH],
    "flow-ensemble": [ONE_EPOCH],
    "au-bayes": [],
    "attribute-forest-small": [ONE_EPOCH, "--set=backbone.weights=random"],
    "cnn-lstm-small": [
        ONE_EPOCH,
        "--set=cnn.weights=../vgg.safetensors",
        "--set=cnn.preprocessing=imagenet",
    ],
}


def write_clips(folder, count):
    clips = synthetic.draw_dataset(subjects=SUBJECTS, repeats=count // SUBJECTS // 3, frames=4)
    synthetic.write_dataset(folder, clips)
    rows = [
        f"{name},{CODED[label]},{subject},{'test' if subject in TESTED else 'train'}"
        for name, label, subject in zip(clips["id"], clips["label"], clips["subject"], strict=True)
    ]
    (folder / "manifest.csv").write_text("\n".join(["path,label,aus,subject,split", *rows]))


def write_vgg(file):
    save_file({name: np.ascontiguousarray(one) for name, one in peer_weights().items()}, file)


def commands():
    """Each row's name, its arguments, and the folder or file that it writes."""
    data = "--data=manifest.csv"
    yield "check", ["check", "manifest.csv", "--all"], "sheets"
    for name, keys in METHODS.items():
        yield f"run {name}", ["run", name, data, *keys], f"run-{name}"
        yield f"train {name}", ["train", name, data, *keys, "--no-calibrate"], f"model-{name}"
        yield f"predict {name}", ["predict", f"model-{name}", "manifest.csv"], "predicted.csv"
    yield "extract fisher-top", ["extract", "fisher-top", data], "features.npz"
    grid = '--grid=descriptor.kind=["hog", "higo"]'
    yield "sweep fisher-top", ["sweep", "fisher-top", data, grid], "sweep"
    yield (
        "robustness au-bayes",
        ["robustness", "au-bayes", data, "--levels=gaussian=[0.1]"],
        "noisy",
    )
    yield "compare fisher-top au-bayes", ["compare", "run-fisher-top", "run-au-bayes"], "compared"


def run_command(arguments, out, folder, cache):
    """Its seconds and peak bytes, with no features cached and nothing to resume."""
    for stale in (cache / "features", folder / out):
        stale.unlink() if stale.is_file() else shutil.rmtree(stale, ignore_errors=True)
    line = [sys.executable, "-c", "from jfer.cli import main; main()", *arguments, f"--out={out}"]
    started, environment = time.perf_counter(), os.environ | {"JFER_CACHE_DIR": str(cache)}
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(line, cwd=folder, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            raise RuntimeError(log.read())
    return time.perf_counter() - started, usage.ru_maxrss * 1024


def measure_commands(wanted):
    print(f"| Command | {CLIPS} clips, cold | Compiled | {10 * CLIPS:,} clips | Growth | Memory |")
    print("|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as name:
        small, large = Path(name, "small"), Path(name, "large")
        in_new_process(write_clips, small, CLIPS)
        in_new_process(write_clips, large, 10 * CLIPS)
        in_new_process(write_vgg, Path(name, "vgg.safetensors"))
        for title, *command in (one for one in commands() if wanted(one[0])):
            cache = Path(name, title)
            cold, warm, grown = (run_command(*command, one, cache) for one in (small, small, large))
            times = " | ".join(duration(seconds) for seconds, _ in (cold, warm, grown))
            memory = f"{warm[1] / 1e9:.1f} to {grown[1] / 1e9:.1f} GB"
            print(f"| `{title}` | {times} | {grown[0] / warm[0]:.1f}× | {memory} |", flush=True)


def functions(times):
    """Each array function's arguments, with so many `times` the pixels or the features."""
    generator, side = np.random.default_rng(0), round(150 * times**0.5)
    clip = synthetic.draw_clip(synthetic.draw_person(generator, side), "positive", generator, 13)
    flow, features = generator.normal(size=(side, side, 2)), generator.random((300, 3000 * times))
    flow, features, blocks = flow.astype("f"), features.astype("f"), (5, 7, 2)
    return {
        "tvl1_flow": (clip[0], clip[6]),
        **dict.fromkeys(("lbp_top", "hog_top", "higo_top"), (clip, blocks)),
        **dict.fromkeys(("interpolate_time", "magnify_motion"), (clip,)),
        "gabor_magnitudes": (clip[0],),
        **dict.fromkeys(("normalize_flow", "optical_strain", "mirror_flow"), (flow,)),
        "fisher_score": (features, np.arange(300) % 5),
        **dict.fromkeys(("chi_square_kernel", "intersection_kernel"), (features, features)),
    }


def measure_functions(wanted):
    def call(function, arguments):
        return function(*arguments).block_until_ready()

    jax.numpy.zeros(1).block_until_ready()  # starting JAX is no function's cost
    print(
        "| Function | First call | Later calls | Ten times the input | Growth |\n"
        + "|---" * 5
        + "|"
    )
    sizes = functions(1), functions(10)
    for name in filter(wanted, sizes[0]):
        function = getattr(jfer, name)
        small, large = (timed(functools.partial(call, function, one[name]), 7) for one in sizes)
        times = " | ".join(map(duration, (small.first_seconds, small.seconds, large.seconds)))
        print(f"| `{name}` | {times} | {large.seconds / small.seconds:.1f}× |", flush=True)


def is_named(words, name):
    return not words or any(word in name for word in words)


if __name__ == "__main__":
    from benchmarks import growth  # whose functions a new process can find

    wanted = functools.partial(growth.is_named, sys.argv[1:])
    in_new_process(growth.measure_functions, wanted)
    print()
    if any(wanted(title) for title, *_ in commands()):
        growth.measure_commands(wanted)
