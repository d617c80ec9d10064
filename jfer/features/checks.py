"""The check that public array functions make of their arguments."""

import jax.numpy as jnp

from jfer.types import Array


def check_array(name: str, array: Array, *axes: str | int) -> None:
    """Refuse anything but an array of real numbers with these axes.

    It reads only the shape and the dtype, so it costs nothing in compiled code.

    Args:
        name: the argument's name, for the message.
        array: the argument.
        axes: for each axis, its length, or a name if any length will do.

    Raises:
        TypeError: if it is no array, or holds text, objects or complex numbers.
        ValueError: if it has another shape.

    Examples:
        >>> check_array("flow", jnp.zeros((5, 8, 8, 2)), "H", "W", 2)
        Traceback (most recent call last):
        ValueError: flow must have shape (H, W, 2), not (5, 8, 8, 2).
    """
    if not hasattr(array, "dtype"):
        raise TypeError(f"{name} must be a NumPy or JAX array, not {type(array).__name__}.")
    if not jnp.issubdtype(array.dtype, jnp.floating) and array.dtype.kind not in "biu":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}.")
    if not _fits(array.shape, axes):
        wanted, found = (", ".join(map(str, shape)) for shape in (axes, array.shape))
        raise ValueError(f"{name} must have shape ({wanted}), not ({found}).")


def _fits(shape: tuple[int, ...], axes: tuple[str | int, ...]) -> bool:
    return len(shape) == len(axes) and all(
        isinstance(axis, str) or axis == length for axis, length in zip(axes, shape, strict=True)
    )
