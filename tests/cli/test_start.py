import subprocess
import sys

import numpy as np

SOLVE = """
import numpy as np
from jfer.heads.svm import fit_svm
fit_svm(np.eye(4), np.array([0, 0, 1, 1]), 2, 1.0)
"""


def modules_after(program, *arguments):
    line = [sys.executable, "-c", f"{program}\nimport sys; print(*sys.modules)", *arguments]
    return set(subprocess.run(line, capture_output=True, text=True, check=True).stdout.split())


def test_an_svm_needs_none_of_scipys_statistics_and_leaves_imports_as_they_were():
    modules = modules_after(SOLVE + "import colorsys")
    assert {"sklearn.svm._libsvm", "colorsys"} <= modules and "scipy.stats" not in modules


def test_check_starts_without_jax_scipy_or_matplotlib(tmp_path, rng):
    images = rng.integers(256, size=(2, 16, 16), dtype=np.uint8)
    np.savez(tmp_path / "a.npz", image=images, label=["x", "y"], subject=["a", "b"])
    program = "from jfer.cli import main; main(standalone_mode=False)"
    modules = modules_after(program, "check", str(tmp_path / "a.npz"))
    assert "cv2" in modules and not modules & {"jax", "scipy", "matplotlib"}
