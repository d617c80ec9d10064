import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK, QUICK_FLAGS, command, program, write_video

import jfer


def test_the_demo_learns_its_synthetic_clips(optimised):
    result = command("demo", "--out", "demo")
    metrics = json.loads(Path("demo/metrics.json").read_text())
    assert metrics["uf1"] >= 0.8
    assert (metrics["subjects"], len(metrics["classes"]), metrics["excluded"]) == (8, 3, [])
    assert "is synthetic" in result.stdout
    assert "is synthetic" in Path("demo/report.html").read_text()


def test_the_script_and_the_library_agree_and_list_bad_clips(manifest, tmp_path, rng):
    folder = shutil.copytree(manifest.parent, tmp_path / "data")
    (folder / "broken.mp4").write_bytes(rng.bytes(5000))
    write_video(folder / "wall.avi", rng.integers(90, 110, (3, 120, 160), np.uint8))
    with (folder / "manifest.csv").open("a") as file:
        file.write("broken.mp4,positive,s01\nwall.avi,positive,s02\n")

    script = program("run", "flow-autoencoder", "--data", folder / "manifest.csv", *QUICK_FLAGS)
    assert script.returncode == 0
    assert "Left out broken.mp4: the file cannot be read as a video" in script.stdout
    assert "Left out wall.avi: no face was found" in script.stdout
    devices, *stages = script.stderr.splitlines()
    assert devices.startswith("Using 3 × cpu")
    assert all(
        line.split(":")[0] in ("Extracting features", "Training", "Scoring folds")
        for line in stages
    )

    library = jfer.evaluate("flow-autoencoder", folder, out="library", overrides=QUICK)
    (by_script,) = Path("checkpoints").glob("flow-autoencoder-data-*/predictions.csv")
    assert by_script.read_text() == Path("library/predictions.csv").read_text()
    assert [entry["id"] for entry in library.metrics["excluded"]] == ["broken.mp4", "wall.avi"]


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({}, ["--data", "absent.csv"], "absent.csv does not exist"),
        ({}, ["--data", "broken.csv"], "a.mp4: the file cannot be read as a video"),
        ({"subject": ["ann"] * 45}, [], "a single subject, 'ann'"),
        ({"label": ["joy"] * 45}, [], "a single class, 'joy'"),
        ({"flow": np.full((45, 4, 4, 2), np.nan)}, [], "NaN"),
        ({}, ["--set", "train.epocs=5"], "Did you mean 'train.epochs'?"),
        ({}, ["--set", "train.epochs"], "KEY=VALUE"),
        ({}, ["--out", "flows.npz/run"], "flows.npz/run"),
    ],
)
def test_a_mistake_gives_one_line_and_status_2(flows, change, flags, message):
    np.savez("flows.npz", **flows | change)
    for name in "abcd":
        Path(f"{name}.mp4").write_text(name)
    Path("broken.csv").write_text("path,label,subject\na.mp4,x,1\nb.mp4,y,1\nc.mp4,x,2\nd.mp4,y,2")
    result = command("run", "flow-autoencoder", "--data", "flows.npz", *flags)
    assert result.exit_code == 2
    assert message in result.stderr.splitlines()[-1]
    assert not Path("checkpoints").exists()


def test_help_loads_no_heavy_library():
    code = "import sys, jfer.cli; print({'jax', 'numpy', 'cv2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
