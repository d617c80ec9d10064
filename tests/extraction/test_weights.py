"""Pretrained weights are read, converted and hashed once, and again when their file changes."""

import collections
import hashlib
import json
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors
from helpers import QUICK_LSTM
from safetensors.numpy import load_file, save_file

import jfer
from jfer.config import FaceSettings
from jfer.extraction.pipeline import Pipeline
from jfer.faces import detectors
from jfer.store import weight_files


@pytest.fixture
def reads(monkeypatch):
    """How often each array has been read from any safetensors file."""
    counts, safe_open = collections.Counter(), safetensors.safe_open

    class Counting:
        def __init__(self, *arguments):
            self.file = safe_open(*arguments)
            self.keys, self.get_slice = self.file.keys, self.file.get_slice

        def __enter__(self):
            return self

        def __exit__(self, *error):
            return self.file.__exit__(*error)

        def get_tensor(self, name):
            counts[name] += 1
            return self.file.get_tensor(name)

    monkeypatch.setattr(safetensors, "safe_open", Counting)
    return counts


def counted_hashes(monkeypatch, module):
    hashed, content_digest = [], module.content_digest
    monkeypatch.setattr(module, "content_digest", lambda x: hashed.append(x) or content_digest(x))
    return hashed


def test_cells_of_a_sweep_share_one_reading_and_one_hash(vgg_file, clips, reads, monkeypatch):
    arrays = load_file(vgg_file)
    save_file(arrays | {"fc6.weight": np.ones((4, 4), np.float32)}, "vgg.safetensors")
    hashed, dataset = counted_hashes(monkeypatch, weight_files), jfer.load_dataset(clips)
    digests = set()
    for stride in (1, 2, 1):  # which makes other extractors of the same weights
        keys = QUICK_LSTM | {"cnn.weights": "vgg.safetensors", "cnn.frame_stride": stride}
        pipeline = Pipeline.of(jfer.load_config("cnn-lstm-small", keys), dataset)
        digests.add(pipeline.weights_digest)
    assert len(digests) == 1
    assert len(hashed) == 8  # a kernel and a bias for each of four layers
    assert reads == dict.fromkeys(arrays, 1)  # and the dense layer is not read at all

    for _ in range(2):
        assert "fc6.weight" in weight_files.load_weights("vgg.safetensors")
    assert set(reads.values()) == {1}


def doubled(arrays, *, name):
    return {"layer": {"kernel": 2 * arrays[name]}}


def test_a_file_that_changes_is_read_again_and_callers_cannot_spoil_what_they_share():
    save_file({"a": np.ones(3)}, "weights.safetensors")
    first = weight_files.pretrained("weights.safetensors", doubled, name="a")
    with pytest.raises(ValueError, match="read-only"):
        first["layer"]["kernel"][0] = 0
    del first["layer"]["kernel"]
    again = weight_files.pretrained("weights.safetensors", doubled, name="a")
    assert again["layer"]["kernel"].tolist() == [2, 2, 2]

    save_file({"a": np.full(3, 5.0)}, "weights.safetensors")
    changed = weight_files.pretrained("weights.safetensors", doubled, name="a")
    assert changed["layer"]["kernel"].tolist() == [10, 10, 10]
    assert weight_files.weights_digest(changed) != weight_files.weights_digest(again)


def test_the_digest_is_the_one_that_stored_runs_hold():
    tree = {"b": np.arange(6, dtype=np.float32).reshape(2, 3).T, "a": np.ones(2, np.float32)}
    each = [
        hashlib.sha256(f"<f4{leaf.shape}".encode() + leaf.tobytes()).hexdigest()
        for leaf in (tree["a"], tree["b"])
    ]
    expected = hashlib.sha256(json.dumps(each).encode()).hexdigest()
    for form in (tree, weight_files.read_only(tree), jax.device_put(tree)):
        assert weight_files.weights_digest(form) == weight_files.weights_digest(form) == expected
    assert weight_files.weights_digest(()) == ""


def test_arrays_that_can_change_are_hashed_each_time():
    array = np.zeros(3)
    view = array[:]
    view.flags.writeable = False
    before = weight_files.weights_digest(array), weight_files.weights_digest(view)
    array[0] = 1
    assert weight_files.weights_digest(array) == weight_files.weights_digest(view) not in before


def test_the_face_model_is_hashed_once_until_it_changes(monkeypatch):
    hashed, face = counted_hashes(monkeypatch, detectors), FaceSettings(yunet_file="model.onnx")
    Path("model.onnx").write_bytes(b"first")
    first = detectors.identity(face)
    assert detectors.identity(face) == first and len(hashed) == 1
    Path("model.onnx").write_bytes(b"second")
    assert detectors.identity(face) != first
