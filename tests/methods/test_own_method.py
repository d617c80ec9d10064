"""A user's method in a file outside the package."""

from pathlib import Path

import numpy as np
import pytest
from helpers import command

import jfer

SOURCE = """
import jfer
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

class Corner(jfer.Extractor):
    def pick(self, span):
        return [span.apex]

    def __call__(self, faces):
        return faces[0, 0, :2] * 1.0

class Mine(jfer.ScikitMethod):
    def extractor(self):
        return Corner()

    def estimator(self, seed):
        return NearestCentroid()
"""


@pytest.fixture
def config():
    Path("project").mkdir()
    Path("project/mine.py").write_text(SOURCE)
    Path("project/mine.toml").write_text('method = "mine.py"\n[face]\nsize = 16')
    return "project/mine.toml"


def test_edited_code_gets_neither_cached_features_nor_a_finished_run(config, clips):
    before, run = jfer.extract(config, clips)["features"], jfer.evaluate(config, clips)
    Path("project/mine.py").write_text(SOURCE.replace("* 1.0", "* 2.0"))
    np.testing.assert_array_equal(jfer.extract(config, clips)["features"], 2 * before)
    with pytest.raises(jfer.JferError, match="the method's code differs"):
        jfer.evaluate(config, clips, out=run.folder)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("def estimator", "def classifier", "Mine in project/mine.py must define estimator"),
        ("estimator(self, seed)", "estimator(self)", "must be `def estimator(self, seed)`"),
        ("(jfer.ScikitMethod)", "", "must define one subclass of jfer.Method, and it has none"),
        (
            "ScikitMethod):",
            "ScikitMethod):\n    k: int",
            "Mine.k in project/mine.py needs a default",
        ),
        (
            "NearestCentroid()",
            "make_pipeline(FunctionTransformer(abs), NearestCentroid())",
            "trusted = ('builtins.abs',)",
        ),
    ],
)
def test_mistakes_in_the_file_are_named(old, new, message, config, manifest):
    Path("project/mine.py").write_text(SOURCE.replace(old, new))
    result = command("run", config, "--data", manifest)
    assert result.exit_code == 2 and message in result.output
