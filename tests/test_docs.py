import re
import shutil

import numpy as np
import pytest
from helpers import ROOT

import jfer
from jfer.config import flatten
from jfer.methods.presets import presets, split_sweep

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def text(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in text(page)], ids=lambda page: page.name
)
def test_python_blocks_run(page, manifest, flows):
    np.savez("megc2019_flow.npz", **flows)
    shutil.copytree(manifest.parent, ".", dirs_exist_ok=True)
    for block in re.findall(r"```python\n(.*?)```", text(page), re.DOTALL):
        exec(block, {})


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", text(page)):
            assert (page.parent / target).exists(), (page.name, target)


def test_every_config_key_and_public_name_is_documented():
    manual = "".join(map(text, PAGES))
    keys = {
        key
        for name in presets()
        for key in flatten(jfer.load_config(split_sweep(name)[0]).model_dump())
    }
    assert [name for name in [*keys - {"method"}, *jfer.__all__] if f"`{name}" not in manual] == []
