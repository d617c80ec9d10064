"""Methods that users write: loading one's file, and noticing when its code has changed."""

import functools
import hashlib
import inspect
import sys
import types
import uuid
from pathlib import Path

from jfer.errors import JferError
from jfer.methods.contract import Method
from jfer.storage import digest

_PROCESS = uuid.uuid4().hex


@functools.cache
def _module(file: Path, source: bytes) -> types.ModuleType:
    module = types.ModuleType(f"_method_{hashlib.sha256(source).hexdigest()[:16]}")
    module.__file__, sys.modules[module.__name__] = str(file), module
    exec(compile(source, file, "exec"), vars(module))  # an import could take stale bytecode
    return module


def load_method(file: Path) -> type[Method]:
    """The one method that a Python file defines. This runs the file."""
    if not file.is_file():
        raise JferError(f"The method's file {file} does not exist.")
    module = _module(file.absolute(), file.read_bytes())
    classes = [
        one
        for one in vars(module).values()
        if inspect.isclass(one) and issubclass(one, Method) and one.__module__ == module.__name__
    ]
    if len(leaves := [one for one in classes if not one.__subclasses__()]) != 1:
        names = " and ".join(one.__name__ for one in leaves) or "none"
        raise JferError(f"{file} must define one subclass of jfer.Method, and it has {names}.")
    (method,) = leaves
    if missing := sorted(method.__abstractmethods__):
        raise JferError(f"{method.__name__} in {file} must define {' and '.join(missing)}.")
    fields = method.model_fields
    if bare := [name for name in fields.keys() - {"method"} if fields[name].is_required()]:
        raise JferError(f"{method.__name__}.{bare[0]} in {file} needs a default value.")
    return method


@functools.cache
def _version(owner: type) -> str:
    """A hash of a class's file. For one typed into a notebook, it lasts as long as the process."""
    file = Path(getattr(sys.modules.get(owner.__module__), "__file__", None) or "")
    return (
        hashlib.sha256(file.read_bytes()).hexdigest()
        if file.is_file()
        else f"{_PROCESS}{id(owner)}"
    )


def code_digest(value: object) -> str:
    """A hash of the user's code that `value` inherits from; empty if all of it is jfer's."""
    known = {"jfer", "pydantic", *sys.stdlib_module_names}
    owners = [one for one in type(value).__mro__ if one.__module__.partition(".")[0] not in known]
    return digest([_version(one) for one in owners]) if owners else ""
