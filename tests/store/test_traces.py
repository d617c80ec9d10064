"""A trace that one process has stored serves the next, unless anything that decides it differs."""

from pathlib import Path

import numpy as np
import pytest

import jfer
from jfer.parallel.mapping import map_samples
from jfer.store import traces

FLOWS = np.random.default_rng(0).normal(size=(2, 8, 8, 2)).astype("f")


class Own(jfer.ApexFlow):
    pass


@pytest.fixture
def traced(monkeypatch):
    """Resize flows as a new process would, and tell whether that traced the function."""
    monkeypatch.setenv("JFER_CACHE_DIR", "cache")
    export, calls = traces.jax.export.export, []
    monkeypatch.setattr(traces.jax.export, "export", lambda fn: calls.append(fn) or export(fn))

    def resize(size=4, flows=FLOWS):
        traces._exported.cache_clear()
        calls.clear()
        function = jfer.ApexFlow(size=size)._resize
        with traces.keeping_traces():
            kept = traces.stored(function)
        found = map_samples(lambda flow: kept(flow), flows)
        np.testing.assert_array_equal(found, map_samples(function, flows))
        return bool(calls)

    return resize


def test_only_the_same_code_settings_and_shapes_share_a_trace(traced, monkeypatch):
    assert traced() and not traced()
    assert traced(size=2) and traced(flows=FLOWS[:, :6])
    monkeypatch.setattr(traces, "_code_version", lambda: "edited")
    assert traced()


def test_a_damaged_trace_is_made_again(traced):
    traced()
    (file,) = Path("cache/compiled").glob("*.npz")
    content = file.read_bytes()
    file.write_bytes(content[:500] + bytes([content[500] ^ 1]) + content[501:])
    assert traced() and not traced()


def test_nothing_is_kept_of_a_users_code_or_unasked():
    built_in, own = jfer.ApexFlow(size=4), Own(size=4)
    assert traces.stored(built_in) is built_in
    with traces.keeping_traces():
        assert traces.stored(own) is own
