"""Kill runs at random moments, resume them, and compare them with unbroken ones.

The default tests do a few kills. For many: `python tests/faults.py 50`.
"""

import collections
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tomli_w
from helpers import PROGRAM, QUICK_METHODS, coded_rows, write_rows, write_vgg

import jfer
from jfer.datasets import synthetic

_ROUNDS = 3  # kills of one run


def _start(folder, out):
    line = [*PROGRAM, "run", folder / "config.toml", "--data", folder / "all.csv", "--out", out]
    return subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def _finish(process):
    errors = process.communicate(timeout=600)[1]
    assert process.returncode == 0, errors


def _is_writing(out):
    """Whether a checkpoint has been begun and has no index yet."""
    begun = [*out.glob("checkpoints/process*/"), *out.glob("checkpoints/[fw]*/process*/")]
    return any(not Path(f"{path}.npz").exists() for path in begun)


def _kill(process, out, delay, in_a_write):
    """Say at what moment the process was killed, if it had not ended."""
    process.stderr.readline()  # it names its devices once it has started up
    time.sleep(delay)
    while in_a_write and process.poll() is None and not _is_writing(out):
        time.sleep(0.001)
    process.kill()
    process.communicate()
    if process.returncode == -signal.SIGKILL:
        return "in a checkpoint write" if _is_writing(out) else "at another moment"
    assert process.returncode == 0
    return None


def kill_and_resume(config, rows, folder, kills, seed):
    """Count the kills by their moment. Each resumed run must equal the unbroken one to the byte."""
    folder.mkdir()
    config = jfer.load_config(config, {"compute.checkpoint_seconds": 0})
    (folder / "config.toml").write_text(tomli_w.dumps(config.model_dump(mode="json")))
    write_rows(folder / "all.csv", rows)
    jfer.evaluate(config, folder / "all.csv", out=folder / "warm")  # to extract and compile
    process = _start(folder, folder / "unbroken")
    process.stderr.readline()
    started = time.monotonic()
    _finish(process)
    seconds, generator = time.monotonic() - started, np.random.default_rng(seed)

    moments, has_checkpoints = collections.Counter(), (folder / "unbroken/checkpoints").exists()
    while moments.total() < kills:
        out = Path(tempfile.mkdtemp(dir=folder))
        for attempt in range(min(_ROUNDS, kills - moments.total())):
            in_a_write = has_checkpoints and attempt == 0
            delay = generator.uniform(0, seconds * (0.3 if in_a_write else 0.9))
            moments.update(filter(None, [_kill(_start(folder, out), out, delay, in_a_write)]))
        _finish(_start(folder, out))
        resumed, unbroken = (
            (one / "predictions.csv").read_bytes() for one in (out, folder / "unbroken")
        )
        assert resumed == unbroken, out
    return moments


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        scratch, each = Path(name), -(int(sys.argv[1]) // -len(QUICK_METHODS))
        clips = synthetic.draw_dataset(subjects=4, repeats=2, frames=5)
        rows = coded_rows(synthetic.write_dataset(scratch / "clips", clips))
        for number, (preset, keys) in enumerate(QUICK_METHODS.items()):
            weights = {"cnn.weights": str(write_vgg(scratch))} if "cnn" in preset else {}
            config = jfer.load_config(preset, keys | weights | {"protocol.kind": "loso"})
            moments = kill_and_resume(config, rows, scratch / preset, each, number)
            sys.stdout.write(f"{preset}: {dict(moments)}\n")
