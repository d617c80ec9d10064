import os
import shutil

import pytest

import jfer
from jfer.datasets import digests
from jfer.extraction import digest_cache


@pytest.fixture
def folder(manifest, tmp_path, monkeypatch):
    monkeypatch.setenv("JFER_CACHE_DIR", str(tmp_path / "cache"))
    return shutil.copytree(manifest.parent, tmp_path / "copy")


def reads(folder, monkeypatch):
    """How many sources are read for digests, which must be the right ones."""
    dataset, read, content_digest = jfer.load_dataset(folder), [], digests.content_digest
    with monkeypatch.context() as patch:
        patch.setattr(digests, "content_digest", lambda *a: read.append(a) or content_digest(*a))
        found = digest_cache.remembered_digests(dataset)
    assert found == digests.sample_digests(dataset)
    return len(read)


def test_files_are_read_again_only_if_one_has_changed(folder, monkeypatch):
    monkeypatch.setattr(digest_cache, "_SETTLED_SECONDS", 0)
    assert (reads(folder, monkeypatch), reads(folder, monkeypatch)) == (24, 0)

    frame = next(folder.rglob("*.png"))
    before = frame.stat()
    frame.write_bytes(frame.read_bytes()[:-1] + b"?")
    os.utime(frame, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (reads(folder, monkeypatch), reads(folder, monkeypatch)) == (24, 0)
    frame.unlink()
    assert reads(folder, monkeypatch) == 24


def test_files_that_were_just_written_are_always_read(folder, monkeypatch):
    monkeypatch.setattr(digest_cache, "_SETTLED_SECONDS", 3600)
    assert (reads(folder, monkeypatch), reads(folder, monkeypatch)) == (24, 24)
