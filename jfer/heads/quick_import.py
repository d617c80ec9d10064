"""Importing scikit-learn without the parts of SciPy that it names, which take about a second."""

import functools
import importlib
import sys
import threading
from types import ModuleType

_lock = threading.Lock()  # folds are fitted in threads, and the mode of imports is the process's


def _can_wait(importer: str | None, name: str, _: tuple[str, ...] | None) -> bool:
    if importer == "sklearn.svm":  # its estimators, which bring in most of the library
        return True
    return (importer or "").startswith("sklearn.") and name.startswith(("scipy", "narwhals"))


@functools.cache
def import_from_sklearn(module: str) -> ModuleType:
    """One of scikit-learn's modules. What it needs of SciPy is imported when it is first used.

    >>> import_from_sklearn("svm").__name__
    'sklearn.svm'
    """
    with _lock:
        mode, chooser = sys.get_lazy_imports(), sys.get_lazy_imports_filter()
        sys.set_lazy_imports_filter(_can_wait)
        sys.set_lazy_imports("all")
        try:
            return importlib.import_module(f"sklearn.{module}")
        finally:
            sys.set_lazy_imports(mode)
            sys.set_lazy_imports_filter(chooser)
