from pathlib import Path

import pytest

from jfer.errors import JferError
from jfer.store import outputs

PICTURES = outputs.Contents("set of pictures", is_exclusive=False)


def test_a_held_folders_list_is_read_once_and_still_protects_edits(tmp_path, monkeypatch):
    outputs.write_files(tmp_path, PICTURES, {"0.png": b"old"})
    reads, read_text = [], Path.read_text
    monkeypatch.setattr(Path, "read_text", lambda *a, **k: reads.append(a) or read_text(*a, **k))
    with outputs.hold_folder(tmp_path, PICTURES):
        for number in (0, 1, 2, 2):
            outputs.write_files(tmp_path, PICTURES, {f"{number}.png": b"new"})
        (tmp_path / "1.png").write_bytes(b"edited")
        with pytest.raises(JferError, match="was changed"):
            outputs.write_files(tmp_path, PICTURES, {"1.png": b"newer"})
    assert len(reads) == 1
    outputs.write_files(tmp_path, PICTURES, {"2.png": b"newer"})
    assert (tmp_path / "2.png").read_bytes() == b"newer"
