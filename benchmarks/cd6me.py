"""CD6ME's training, six folds of SSSNet on 2,031 synthetic flows, beside the same in PyTorch."""

import math
import tempfile

import numpy as np

from benchmarks.networks.turns import PeerTraining, in_turns
from benchmarks.timing import row
lazy import jfer

CASES = [64]  # the side of a flow
_CLIPS = {"casme": 189, "casme2": 256, "samm": 159, "4dme": 267, "mmew": 300, "casme3": 860}


def measure(side):
    rng, datasets = np.random.default_rng(0), np.repeat(list(_CLIPS), list(_CLIPS.values()))
    method = jfer.load_config("sssnet-cd6me")
    units, batch = method.data.units, method.train.batch_size
    arrays = {
        "flow": rng.standard_normal((len(datasets), side, side, 3), np.float32),
        "aus": rng.choice(units, len(datasets)).astype(str),
        "subject": [f"{name}/{clip % 20}" for clip, name in enumerate(datasets)],
        "dataset": datasets,
    }
    steps_per_epoch = sum(math.ceil((len(datasets) - own) / batch) for own in _CLIPS.values())

    def train(steps, progress):
        epochs = max(3, round(steps / steps_per_epoch))
        overrides = {"train.epochs": epochs, "flow.size": side, "data.class_set": "all"}
        with tempfile.TemporaryDirectory() as out:
            jfer.evaluate("sssnet-cd6me", arrays, out=out, overrides=overrides, progress=progress)

    peer = PeerTraining("sssnet", (side, side, 3), batch, len(units), method.train.weight_decay)
    return row(f"CD6ME with SSSNet, {side}×{side}, per step", *in_turns(train, peer))
