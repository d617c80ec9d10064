"""Arrays that outgrow memory lie on disk, and give what they would in memory."""

import mmap
from pathlib import Path

import numpy as np
import pytest

import jfer
from jfer.datasets import spilling


@pytest.fixture(autouse=True)
def _little_memory(monkeypatch):
    monkeypatch.setattr(spilling, "host_memory", lambda: 800)
    monkeypatch.setattr(spilling, "_BLOCK_BYTES", 200)


def is_on_disk(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", ["C", "F"])
def test_large_features_stay_on_disk_when_read_thinned_and_converted(rng, save, order):
    features, label = np.asarray(rng.random((30, 7)), order=order), np.arange(30) % 3
    save("a.npz", features=features, label=label)
    dataset = jfer.load_dataset("a.npz")
    thinned = dataset.without(dict.fromkeys(range(0, 30, 3), "unwanted"))
    converted = jfer.Descriptor().from_arrays("features", thinned.inputs)
    assert all(map(is_on_disk, (dataset.inputs, thinned.inputs, converted)))
    np.testing.assert_array_equal(converted, features[label > 0].astype(np.float32))


def test_a_large_file_is_still_checked(rng):
    np.savez("objects.npz", features=np.full((30, 7), None), label=np.arange(30) % 3)
    with pytest.raises(jfer.JferError, match="never unpickles"):
        jfer.load_dataset("objects.npz")
    np.savez("a.npz", features=rng.random((30, 7)), label=np.arange(30) % 3)
    content = bytearray(Path("a.npz").read_bytes())
    content[900] ^= 1
    Path("a.npz").write_bytes(content)
    with pytest.raises(jfer.JferError, match="not a readable"):
        jfer.load_dataset("a.npz")
