"""Checking the hooks of a user's subclass, so that none of them is ignored in silence."""

import difflib
import inspect
import types
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from jfer.errors import JferError

_LEAST_LIKENESS = 0.8  # of a typing error to the hook's name


class Hook(NamedTuple):
    """A method that users may define.

    Attributes:
        parameters: its parameters after `self`.
        other_names: what people call it by mistake, apart from typing errors.
    """

    parameters: tuple[str, ...]
    other_names: tuple[str, ...] = ()


def _own_functions(method: object) -> dict[str, types.FunctionType]:
    """The functions of the object's classes that are not jfer's or pydantic's."""
    classes = [
        one
        for one in reversed(type(method).__mro__)
        if one.__module__.partition(".")[0] not in ("jfer", "pydantic")
    ]
    # A static method or a class method holds its function.
    members = {
        name: getattr(one, "__func__", one) for cls in classes for name, one in vars(cls).items()
    }
    return {name: one for name, one in members.items() if inspect.isfunction(one)}


def _names_used(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_used(constant)


def _definition(name: str, hook: Hook) -> str:
    return f"def {name}({', '.join(('self', *hook.parameters))})"


def _accepts(function: Any, parameters: tuple[str, ...]) -> bool:
    """Whether it takes that many arguments, and names none of them in another's place."""
    try:
        given = inspect.signature(function).bind(*parameters).arguments
    except TypeError:
        return False
    return all(name == passed or name not in parameters for name, passed in given.items())


def check_hooks(method: object, hooks: Mapping[str, Hook]) -> None:
    """Refuse a hook with the wrong signature, and a method that seems meant as a hook.

    A method is taken for a helper, whatever its name, if the class calls it or defines the hook.
    """
    owner, own = type(method).__name__, _own_functions(method)
    for name, hook in hooks.items():
        if not _accepts(getattr(method, name), hook.parameters):
            raise JferError(
                f"{owner}.{name} is a hook, so it must be `{_definition(name, hook)}`. If you mean "
                "something else, give it another name."
            )

    meant = {other: name for name, hook in hooks.items() for other in (name, *hook.other_names)}
    called = {name for function in own.values() for name in _names_used(function.__code__)}
    for name in own:
        if name.startswith("_") or name in hooks or name in called:
            continue
        for similar in difflib.get_close_matches(name.lower(), meant, 1, _LEAST_LIKENESS):
            hook_name = meant[similar]
            if hook_name not in own:
                raise JferError(
                    f"jfer never calls {owner}.{name}. The hook is "
                    f"`{_definition(hook_name, hooks[hook_name])}`. If this is a helper of yours, "
                    f"name it _{name}."
                )
