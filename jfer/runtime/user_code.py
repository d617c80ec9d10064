"""Running a user's file, and noticing when its code has changed."""

import functools
import hashlib
import re
import sys
import types
import uuid
from pathlib import Path

from jfer.runtime.neighbours import Importer, Sources, find_neighbours
from jfer.storage import digest

_PROCESS = uuid.uuid4().hex
_INSTALL_FOLDERS = frozenset({"site-packages", "dist-packages"})

LOADED_NAME = re.compile(r"_method_[0-9a-f]{16}(?:_[0-9a-f]{8})?")
"""The private name of a loaded file's module. With `_folder` added, it holds the neighbours."""

_loaded_versions: dict[str, str] = {}  # by the top-level module name that `run_file` gave


def _hash(source: bytes, neighbours: Sources) -> str:
    """Without neighbours it is the file's own hash. Stored runs and models hold these."""
    own = hashlib.sha256(source).hexdigest()
    others = {path: hashlib.sha256(content).hexdigest() for path, content in neighbours.items()}
    return digest([own, others]) if others else own


@functools.cache
def _module(file: Path, source: bytes, neighbours: Sources) -> types.ModuleType:
    """Run these very bytes, where an import could take stale bytecode."""
    version = _hash(source, neighbours)
    name = f"_method_{version[:16]}"  # a saved estimator names the modules of its types
    if neighbours and getattr(sys.modules.get(name), "__file__", str(file)) != str(file):
        name += f"_{digest(str(file))[:8]}"  # a copy, whose folder may hold other data files
    importer = Importer(f"{name}_folder", file.parent, neighbours)
    module = types.ModuleType(name)
    module.__file__, sys.modules[name] = str(file), module
    if neighbours:
        sys.meta_path.insert(0, importer)
        module.__package__ = importer.package  # for `from . import helpers`
    _loaded_versions[name] = _loaded_versions[importer.package] = version
    importer.run(module, source)
    return module


def run_file(file: Path) -> types.ModuleType:
    """Run a user's file, and the neighbours that it imports, unless these very bytes have run."""
    path, source = file.absolute(), file.read_bytes()
    return _module(path, source, find_neighbours(path, source, path.parent))


@functools.cache
def _version(owner: type) -> str:
    """A hash of a class's file and of the neighbours that it imports.

    For a class typed into a notebook, it lasts as long as the process.
    """
    if loaded := _loaded_versions.get(owner.__module__.partition(".")[0]):
        return loaded
    file = Path(getattr(sys.modules.get(owner.__module__), "__file__", None) or "")
    if not file.is_file():
        return f"{_PROCESS}{id(owner)}"
    source, neighbours = file.read_bytes(), frozendict[str, bytes]()
    if _INSTALL_FOLDERS.isdisjoint(file.parts):  # where every library would be a neighbour
        # A module of a package can also import from the top of that package.
        depth = owner.__module__.count(".") + (file.stem == "__init__")
        for folder in file.absolute().parents[: depth + 1]:
            neighbours |= find_neighbours(file, source, folder)
    return _hash(source, neighbours)


def code_digest(value: object) -> str:
    """A hash of the user's code that `value` inherits from; empty if all of it is jfer's."""
    known = {"jfer", "pydantic", *sys.stdlib_module_names}
    owners = [one for one in type(value).__mro__ if one.__module__.partition(".")[0] not in known]
    return digest([_version(one) for one in owners]) if owners else ""
