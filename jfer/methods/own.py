"""Loading the method that a user's file defines."""

import inspect
from pathlib import Path

from jfer.errors import JferError
from jfer.methods.contract import Method
from jfer.runtime import fixed_jax_settings
from jfer.runtime.user_code import run_file


@fixed_jax_settings()
def load_method(file: Path) -> type[Method]:
    """The one method that a Python file defines. This runs it, and neighbours that it imports."""
    if not file.is_file():
        raise JferError(f"The method's file {file} does not exist.")
    module = run_file(file)
    classes = [
        one
        for one in vars(module).values()
        if inspect.isclass(one) and issubclass(one, Method) and one.__module__ == module.__name__
    ]
    leaves = [one for one in classes if not one.__subclasses__()]
    if len(leaves) != 1:
        names = " and ".join(one.__name__ for one in leaves) or "none"
        raise JferError(f"{file} must define one subclass of jfer.Method, and it has {names}.")
    (method,) = leaves
    missing = sorted(method.__abstractmethods__)
    if missing:
        raise JferError(f"{method.__name__} in {file} must define {' and '.join(missing)}.")
    for name, field in method.model_fields.items():
        if name != "method" and field.is_required():
            raise JferError(f"{method.__name__}.{name} in {file} needs a default value.")
    return method
