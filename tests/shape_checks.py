"""In the tests, jfer's own functions fail on a wrong array shape and on a silent broadcast.

This import hook does the job of jaxtyping's own, which in 0.3.11 fails on Python 3.15. It reads
annotations at a function's first call, so a class may name itself and lazy imports stay lazy. Only
shapes and dtypes that an annotation spells out are checked; other types are left to mypy.
Tests' own code and subprocesses are never checked.
"""

import annotationlib
import ast
import contextlib
import functools
import importlib.machinery
import re
import sys
import types
from typing import Any

import beartype
import jax
import jaxtyping

RUN_USERS_CODE = (
    "jfer.cpu_forms.rewriting",
    "jfer.deployment.model",
    "jfer.methods.classifier",
    "jfer.parallel.programs",
    "jfer.training.",
)
"""These call a user's network or loss, which may broadcast, so only their shapes are checked."""

_DTYPES = ("Bool", "Complex", "Float", "Int", "Real", "Shaped", "UInt8", "UInt32", "UInt64")
_HAS_SHAPE = re.compile(rf"\b({'|'.join(_DTYPES)})\[")
# Of a list, beartype checks one item. By default it draws that at random.
_TYPECHECKER = beartype.beartype(conf=beartype.BeartypeConf(is_random=False))


class _OfAnyArray:
    """Reads `Float[jax.Array, "H W"]` as `Float[Any, "H W"]`, so that NumPy's arrays pass too."""

    def __init__(self, dtype):
        self.dtype = getattr(jaxtyping, dtype)

    def __getitem__(self, array_and_shape):
        return self.dtype[Any, array_and_shape[1]]


def _with_shape_checks(fn):
    written = annotationlib.get_annotations(fn, format=annotationlib.Format.STRING)
    names = {name: _OfAnyArray(name) for name in _DTYPES}
    names |= {parameter.__name__: Any for parameter in fn.__type_params__}
    shapes = {
        name: eval(text, fn.__globals__, names)
        for name, text in written.items()
        if _HAS_SHAPE.search(text)
    }
    if not shapes:
        return fn
    twin = types.FunctionType(
        fn.__code__, fn.__globals__, None, fn.__defaults__, fn.__closure__, fn.__kwdefaults__
    )
    twin.__annotations__ = shapes
    return jaxtyping.jaxtyped(twin, typechecker=_TYPECHECKER)


def checked(fn):
    """Check the shapes in `fn`'s annotations, and refuse JAX's rank promotion while it runs."""
    # An inner function is defined anew by each call, and preparing its checks would be slow.
    has_shapes = "<locals>" not in fn.__qualname__ and not fn.__globals__.keys().isdisjoint(_DTYPES)
    uses_jax = "jnp" in fn.__globals__ and not fn.__module__.startswith(RUN_USERS_CODE)
    if not has_shapes and not uses_jax:
        return fn
    prepared = functools.cache(lambda: _with_shape_checks(fn) if has_shapes else fn)

    @functools.wraps(fn)
    def call(*arguments, **keywords):
        with jax.numpy_rank_promotion("raise") if uses_jax else contextlib.nullcontext():
            return prepared()(*arguments, **keywords)

    return call


class _Loader(importlib.machinery.SourceFileLoader):
    """Puts `checked` directly on every function of a module, below its other decorators."""

    def get_code(self, name):
        tree = ast.parse(self.get_data(self.path), self.path)
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef):
                decorator = ast.Name("__checked__")
                node.decorator_list.append(ast.copy_location(decorator, node))
        return compile(tree, self.path, "exec", dont_inherit=True)

    def exec_module(self, module):
        module.__checked__ = checked
        super().exec_module(module)


class _Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if not name.startswith("jfer."):
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec


def install():
    """Call this before jfer is imported."""
    sys.meta_path.insert(0, _Finder)
