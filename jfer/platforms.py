"""The choice between a computation's form for a CPU and its form for an accelerator.

A CPU is fastest on small pieces that stay in its cache, one after another. On a GPU or a TPU each
piece costs a kernel launch, so one wide operation is fastest.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax

_forced = jax.make_user_context(default_value=False)  # a part of the key of every `jit` cache


def on_cpu() -> bool:
    """Tell the host which forms to choose, such as how many folds to put in one `vmap`.

    Returns:
        True if JAX computes on a CPU, except under `accelerator_forms`.

    Examples:
        >>> with accelerator_forms():
        ...     on_cpu()
        False
    """
    return jax.default_backend() == "cpu" and not _forced.value


def by_platform[Result](
    *arguments: Any, cpu: Callable[..., Result], accelerator: Callable[..., Result]
) -> Result:
    """Call the form that suits the platform for which the code is compiled.

    Under `jit` both forms are traced and one is compiled, so the choice also holds for code that
    is compiled for another device than the default one.

    Args:
        *arguments: trees of arrays.
        cpu: the form for a CPU.
        accelerator: the form for every other platform, with results of the same shapes and types.

    Returns:
        What the chosen form returns for the arguments.

    Examples:
        >>> with accelerator_forms():
        ...     by_platform(3, cpu=lambda x: x + x + x, accelerator=lambda x: 3 * x)
        9
    """
    if _forced.value:
        return accelerator(*arguments)
    return jax.lax.platform_dependent(*arguments, cpu=cpu, default=accelerator)


@contextlib.contextmanager
def accelerator_forms() -> Iterator[None]:
    """Choose the accelerator's forms on any machine, so that a CPU can test them.

    It applies to all threads. `jit` keeps the code that it traces inside apart from other code;
    any other cache of compiled code needs `on_cpu()` in its key.

    Examples:
        >>> with accelerator_forms():
        ...     by_platform(cpu=lambda: "tiles", accelerator=lambda: "whole")
        'whole'
    """
    before = _forced.get_global()
    _forced.set_global(True)
    try:
        yield
    finally:
        _forced.set_global(before)
