"""Arrays that lie in memory with their axes in another order, and the work that keeps it so.

XLA's CPU code is fast only where its innermost loop is long and contiguous. So feature maps lie as
(channels, *space, batch) from the first convolution on, and are put back only where needed.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np


class Arranged(NamedTuple):
    """A value of the traced function, as it lies in memory.

    Attributes:
        array: the value's entries. Along an axis of length one they may stand for many equal ones.
        order: for each axis of `array`, the axis of the value that it is.
        shape: the shape of the value.
        is_zero: whether it is known to be a constant zero.
        sparse: for the gradient of max pooling, the same value as a `SparseGradient`.
        derived: for a first layer's outputs, and what follows from them, its `Derived`.
    """

    array: Any
    order: tuple[int, ...]
    shape: tuple[int, ...]
    is_zero: bool = False
    sparse: Any = None
    derived: Any = None

    @classmethod
    def of(cls, array: Any, order: Sequence[int] | None = None) -> Self:
        """The value whose axes lie in that order in `array`; by default, the array itself."""
        lengths = getattr(array, "shape", ())
        order = tuple(range(len(lengths)) if order is None else order)
        return cls(array, order, tuple(lengths[axis] for axis in np.argsort(order)))

    @property
    def is_permuted(self) -> bool:
        return self.order != tuple(sorted(self.order))

    def compact(self, order: Sequence[int]) -> Any:
        """`array`, with its axes in another order."""
        if tuple(order) == self.order:
            return self.array
        return jnp.transpose(self.array, [self.order.index(axis) for axis in order])

    def to(self, *order: int) -> Any:
        """The whole value with its axes in that order; by default, in their own."""
        order = order or tuple(range(len(self.shape)))
        array, shape = self.compact(order), tuple(self.shape[axis] for axis in order)
        return array if getattr(array, "shape", ()) == shape else jnp.broadcast_to(array, shape)


def in_memory(array: jax.Array) -> jax.Array:
    """The array, computed once. XLA would else repeat its work in each of its readers."""
    return jax.lax.optimization_barrier(array)


def long_rows(array: jax.Array) -> jax.Array:
    """The array with its last two axes as one, which makes the innermost loop long."""
    return jax.lax.collapse(array, -2)


def in_long_rows(array: jax.Array) -> jax.Array:
    """The array, computed once by a loop over its `long_rows`."""
    return in_memory(long_rows(array)).reshape(array.shape)


def broadcast(
    value: Arranged, *, shape: tuple[int, ...], broadcast_dimensions: Sequence[int], **_: Any
) -> Arranged:
    """`broadcast_in_dim`, put off until the order of the axes is known."""
    array, lengths = value.compact(sorted(value.order)), [1] * len(shape)
    for axis, length in zip(broadcast_dimensions, jnp.shape(array), strict=True):
        lengths[axis] = length
    compact = jax.lax.broadcast_in_dim(array, lengths, broadcast_dimensions)
    return Arranged(compact, tuple(range(len(shape))), shape, value.is_zero)


def transpose(value: Arranged, *, permutation: Sequence[int]) -> Arranged:
    """`transpose`, which only renames the axes."""
    order = tuple(permutation.index(axis) for axis in value.order)
    return Arranged(value.array, order, tuple(value.shape[axis] for axis in permutation))


def elementwise(operation: Callable[..., jax.Array], *values: Arranged) -> Arranged:
    """An elementwise operation, in the order of its first permuted operand."""
    order = next(value.order for value in values if value.is_permuted)
    lengths = jnp.broadcast_shapes(*[value.shape for value in values])
    shape = [lengths[axis] for axis in order]

    def rows_of(value: Arranged) -> Any:
        if not value.shape:
            return value.array
        array = value.compact(order)
        rows = long_rows(jnp.broadcast_to(array, (*array.shape[:-2], *shape[-2:])))
        if array.shape[-2:] not in ((1, 1), tuple(shape[-2:])):
            rows = in_memory(rows)  # or each entry's place would need a division
        return jnp.broadcast_to(rows, (*shape[:-2], rows.shape[-1]))

    return Arranged.of(operation(*map(rows_of, values)).reshape(shape), order)


def reduction(
    operation: Callable[..., jax.Array], value: Arranged, axes: Sequence[int]
) -> Arranged:
    """A sum or an extremum over some axes, in the order in which they lie."""
    kept = [axis for axis in value.order if axis not in axes]
    lying = tuple(at for at, axis in enumerate(value.order) if axis in axes)
    result = operation(value.to(*value.order), axes=lying)
    return Arranged.of(jnp.transpose(result, np.argsort(kept).tolist()))
