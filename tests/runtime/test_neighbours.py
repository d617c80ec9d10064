"""A user's method that imports the files beside it."""

import hashlib
import importlib
import json
import sys
from pathlib import Path

import numpy as np
import pytest

import jfer
from jfer.methods.own import load_method
from jfer.runtime.user_code import code_digest

METHOD = """
import jfer
{top}

class Corner(jfer.Extractor):
    def pick(self, span):
        return [span.apex]

    def __call__(self, faces):
        return faces[0, 0, :2] * 1.0 * factor()

def factor():
    {body}

class Mine(jfer.ScikitMethod):
    def extractor(self):
        return Corner()

    def estimator(self, seed):
        return factor()
"""
FILES = {
    "helpers.py": "from numbers_ import VALUE",  # the tests have a `helpers` of their own
    "numbers_.py": "VALUE = {}",
    "kit/__init__.py": "from .inner import VALUE",
    "kit/inner.py": "from numbers_ import VALUE",
    "kit/broken.py": "def (",
    "bare/deep/inner.py": "import kit.inner as one\nVALUE = one.VALUE",
    "numpy/notes.py": "",  # a plain folder hides no library
}


def write(folder, value, top="", body="import helpers; return helpers.VALUE"):
    files = {name: text.format(value) for name, text in FILES.items()}
    for name, text in (files | {"mine.py": METHOD.format(top=top, body=body)}).items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)
    return Path(folder, "mine.py")


def loaded(file):
    return load_method(file)(method="mine")


@pytest.mark.parametrize(
    ("top", "body"),
    [
        ("import helpers", "return helpers.VALUE"),
        ("", "from helpers import VALUE; return VALUE"),
        ("lazy import helpers", "return helpers.VALUE"),
        ("lazy from kit import VALUE", "return VALUE"),
        ("from helpers import *", "return VALUE"),
        ("from . import helpers", "return helpers.VALUE"),
        ("", "import kit.inner; return kit.inner.VALUE"),
        ("import numpy", "from bare.deep import inner; return numpy.abs(inner.VALUE)"),
    ],
)
def test_each_folder_and_each_edit_gets_its_own_neighbours(top, body):
    first, other = (loaded(write(name, value, top, body)) for name, value in (("a", 1), ("b", 2)))
    edited = loaded(write("a", 3, top, body))
    methods = [first, other, edited]
    assert [method.estimator(0) for method in methods] == [1, 2, 3]
    assert len({code_digest(method) for method in methods}) == 3
    assert len({code_digest(method.extractor()) for method in methods}) == 3


def test_a_copy_has_the_same_digest_and_its_own_files():
    body = "import helpers; return helpers.__file__"
    first, copy = (loaded(write(name, 1, body=body)) for name in "ab")
    assert [Path(one.estimator(0)).parent.name for one in (first, copy)] == ["a", "b"]
    assert code_digest(first) == code_digest(copy)


def test_an_edited_neighbour_renews_the_cached_features(clips):
    before, after = (
        jfer.extract(write("a", value), clips, overrides={"face.size": 16})["features"]
        for value in (1, 2)
    )
    assert before.any()
    np.testing.assert_array_equal(after, 2 * before)


def test_files_that_are_not_imported_leave_the_stored_digest():
    file = write("a", 1, "import numpy", "return 1")
    hashes = [hashlib.sha256(file.read_bytes()).hexdigest()]
    assert code_digest(loaded(file)) == hashlib.sha256(json.dumps(hashes).encode()).hexdigest()


@pytest.mark.parametrize("top", ["from .numbers_ import VALUE", "from {}.numbers_ import VALUE"])
def test_neighbours_count_where_the_user_imports_the_class(top, monkeypatch):
    digests, package = set(), "project_of_a_user"
    for value in (1, 2):
        write(f"{value}/{package}", value, top.format(package), "return VALUE")
        monkeypatch.syspath_prepend(Path(str(value)).absolute())
        method = importlib.import_module(f"{package}.mine").Mine(method="mine")
        assert method.estimator(0) == value
        digests.add(code_digest(method))
        for name in [name for name in sys.modules if name.startswith(package)]:
            del sys.modules[name]
    assert len(digests) == 2


def test_a_saved_estimator_of_the_users_own_types_opens_after_an_edit(clips):
    top = "from sklearn.pipeline import make_pipeline\nimport helpers\nfrom sklearn import dummy\n"
    top += "class Last(dummy.DummyClassifier): pass"
    file = write("a", 1, top, "return 1")
    source = file.read_text().replace(
        "return factor()", "return make_pipeline(helpers.S(), Last())"
    )
    file.write_text(source)
    Path("a/helpers.py").write_text(
        "from sklearn.preprocessing import StandardScaler\nclass S(StandardScaler): pass"
    )
    with pytest.raises(jfer.JferError, match=r"trusted = \('Last', 'helpers.S'\)"):
        jfer.evaluate(file, clips, overrides={"face.size": 16})
    file.write_text(f"{source}\n    trusted = ('Last', 'helpers.S')")
    jfer.train(file, clips, out="model", overrides={"face.size": 16}, calibrate=False)
    file.write_text(f"{file.read_text()}\n# edited")
    found = jfer.load_model("model", method=file).predict(clips)
    np.testing.assert_allclose(found["probability_positive"], 1 / 3, rtol=1e-5)
