"""The manual's code runs. `mkdocs build --strict` checks its links and anchors."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    QUICK_CLASSIFIER,
    QUICK_FISHER,
    ROOT,
    command,
    read_rows,
    write_rows,
    write_video,
)

import jfer
from jfer.datasets import synthetic
from jfer.evaluation import run, saved_run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
WRITTEN = [page for page in PAGES if page.parent.name != "reference"]
INSTALL = "python3 -m venv .venv && source .venv/bin/activate && pip install ."
# Small faces and few epochs, which are all that the tests change in the manual's commands.
QUICK = {
    "fisher-top": QUICK_FISHER,
    "mine.py": QUICK_CLASSIFIER,
    "sssnet": QUICK_CLASSIFIER | {"flow.size": 28},
}


def blocks(page, language):
    """The code blocks of a language, each with the name of the file to save it as, if any."""
    text = page.read_text(encoding="utf-8")
    return re.findall(rf'```{language}(?: title="(.+)")?\n((?s:.*?))```', text)


def run_line(line):
    match shlex.split(line, comments=True):
        case ["jfer", "run" | "train", config, *_] as words:
            result = command(*words[1:], *(f"--set={k}={v}" for k, v in QUICK[config].items()))
            assert result.exit_code == 0, result.output
        case ["jfer", *words]:
            result = command(*words)
            assert result.exit_code == 0, result.output
        case ["sbatch", "--wait", script]:
            (task,) = re.findall(r"^srun (.*)", Path(script).read_text(), re.MULTILINE)
            run_line(task)
        case _:
            assert line == INSTALL


def follow(guide, before=lambda line: None):
    page = ROOT / "docs" / "guides" / f"{guide}.md"
    for name, content in blocks(page, r"\w+"):
        if name:
            Path(name).write_text(content)
            continue
        for line in content.splitlines():
            before(line)
            run_line(line)


@pytest.fixture
def data(manifest, monkeypatch):
    shutil.copytree(manifest.parent, "data")
    monkeypatch.setattr(saved_run, "by_tsne", lambda panel: None)


def test_the_guide_to_reproducing_a_method(data):
    follow("reproduce")
    assert "HOG-TOP" in Path("comparison/table.tex").read_text()
    assert all(
        Path("paper", name).exists() for name in ("methods.tex", "figures/confusion-matrix.pdf")
    )


def test_the_guide_to_a_model_of_your_own(data, clips, one_program):
    write_video("new-clip.mp4", clips["frames"][0], "mp4v")
    follow("own-model")
    assert Path("runs/mine/report.html").exists()


def test_the_guide_to_a_cluster_in_one_process(data, one_program, monkeypatch):
    joined = []
    monkeypatch.setattr(jfer, "join_cluster", lambda: joined.append(True))  # see test_cluster.py
    follow("cluster")
    assert joined and Path("paper/table.tex").exists()


def write_recording(path, seed):
    """A smile at frames 20 to 30, and raised brows at 50 to 60."""
    generator = np.random.default_rng(seed)
    person = synthetic.draw_person(generator)
    smile, brows = (
        synthetic.draw_clip(person, label, np.random.default_rng(1), 11)  # with one head motion
        for label in ("positive", "surprise")
    )
    frames = np.concatenate(
        [smile[[0] * 20], smile, smile[[-1] * 19], brows[::-1], brows[[0] * 15]]
    )
    write_video(path, (frames + generator.normal(0, 2, frames.shape)).clip(0, 255).astype("u1"))


def test_the_guide_to_recordings():
    def add_labels(line):
        if line.startswith("jfer run"):
            rows = read_rows("events.csv")
            labels = ["smile" if int(row["apex"]) < 40 else "brows" for row in rows]
            added = [row | {"subject": row["path"], "label": one} for row, one in zip(rows, labels)]
            write_rows("events.csv", added)

    Path("recordings").mkdir()
    for seed in range(3):
        write_recording(f"recordings/{'abc'[seed]}.avi", seed)
    shutil.copy("recordings/a.avi", "new-recording.mp4")
    follow("recordings", add_labels)
    assert len(list(Path("pages").glob("*.html"))) == len(list(Path("elan").glob("*.eaf"))) == 3
    assert {row["predicted"] for row in read_rows("new-events.csv")} == {"smile", "brows"}


def has_python(page):
    return page.parent.name != "guides" and blocks(page, "python")


@pytest.mark.parametrize("page", list(filter(has_python, WRITTEN)), ids=lambda page: page.name)
def test_python_blocks_run(page, manifest, flows, monkeypatch):
    def load_config(config, overrides):
        return jfer.load_config(config, QUICK_FISHER if config == "fisher-top" else overrides)

    monkeypatch.setattr(run, "load_config", load_config)
    np.savez("megc2019_flow.npz", **flows)
    shutil.copytree(manifest.parent, ".", dirs_exist_ok=True)
    for _, block in blocks(page, "python"):
        exec(block, {})


def test_the_manual_stays_short():
    assert sum(len(page.read_text(encoding="utf-8").split()) for page in WRITTEN) < 20_000
    ((_, program),) = blocks(ROOT / "docs" / "core.md", "python")
    assert len(program.splitlines()) <= 40
