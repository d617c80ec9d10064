"""An estimate of the memory that a function's intermediate values take, without compiling it.

It follows the traced operations as XLA runs them on an accelerator. Most are fused into whatever
reads their result, and take no memory. The others read and write buffers, each of which is held
from its making until its last use. `benchmarks.gpu.compile_check` compares it with the compiler.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal, jaxprs_in_params

_ON_BUFFERS = frozenset(
    {"conv_general_dilated", "dot_general", "select_and_scatter_add", "sort"}
    | {"cond", "scan", "while"}
)
_REDUCTIONS = ("reduce", "arg", "cum", "scatter")  # beginnings of names; they fuse only their input
_INDICES_PER_WINDOW = 6  # XLA finds and sorts the places of the maxima, for max pooling's gradient


@dataclasses.dataclass(eq=False)
class _Buffer:
    size: int
    first_step: int
    last_step: int


@dataclasses.dataclass
class _Value:
    """An array, and the buffer that stores it or else those from which it would be computed."""

    size: int
    buffers: frozenset[_Buffer] = frozenset()
    is_stored: bool = True


def _size(variable: Any) -> int:
    shape = variable.aval
    return shape.size * shape.dtype.itemsize if hasattr(shape, "dtype") else 0


class _Timeline:
    """The buffers made so far. Each operation that is not fused is one step."""

    def __init__(self) -> None:
        self.buffers: list[_Buffer] = []
        self.step = 0

    def write(self, size: int) -> _Value:
        self.buffers.append(_Buffer(size, self.step, self.step))
        return _Value(size, frozenset(self.buffers[-1:]))

    def read(self, values: Iterable[_Value]) -> None:
        self.step += 1
        for value in values:
            for buffer in value.buffers:
                buffer.last_step = self.step

    def store(self, values: Iterable[_Value]) -> None:
        for value in values:
            if not value.is_stored:
                self.read([value])
                value.buffers, value.is_stored = self.write(value.size).buffers, True

    def follow(self, jaxpr: Jaxpr, arguments: Sequence[_Value] = ()) -> list[_Value]:
        """The function's results. Arguments that are not given lie outside its memory."""
        values = dict(zip(jaxpr.invars, arguments, strict=False))

        def value_of(variable: Any) -> _Value:
            known = None if isinstance(variable, Literal) else values.get(variable)
            return known or _Value(_size(variable))

        for equation in jaxpr.eqns:
            results = self._run(equation, list(map(value_of, equation.invars)))
            values |= zip(equation.outvars, results, strict=False)
        return list(map(value_of, jaxpr.outvars))

    def _run(self, equation: JaxprEqn, operands: Sequence[_Value]) -> Sequence[_Value]:
        name, sizes = equation.primitive.name, list(map(_size, equation.outvars))
        functions = list(jaxprs_in_params(equation.params))
        if name in _ON_BUFFERS:
            self.store(operands)
            self.read(operands)
            self.write(max(map(scratch_bytes, functions), default=0))
            if name == "conv_general_dilated":  # its operands again, in cuDNN's layout
                self.write(sum(operand.size for operand in operands))
            if name == "select_and_scatter_add":
                self.write(_INDICES_PER_WINDOW * operands[0].size)
            return list(map(self.write, sizes))
        if name.startswith(_REDUCTIONS):
            self.read(operands)
            return list(map(self.write, sizes))
        if functions and len(functions[0].outvars) == len(sizes):  # a call, which XLA inlines
            return self.follow(functions[0], operands)
        if name in ("reshape", "squeeze", "transpose"):
            return operands[:1]
        buffers = frozenset[_Buffer]().union(*(operand.buffers for operand in operands))
        return [_Value(size, buffers, is_stored=False) for size in sizes]


def scratch_bytes(jaxpr: Jaxpr) -> int:
    """Estimate the most memory that a function holds at one time, besides its arguments.

    Args:
        jaxpr: the traced function. Its results count as far as they are stored on the way.

    Returns:
        The bytes.

    Examples:
        Only the product is stored, since the sum computes the sines as it reads them:

        >>> import jax
        >>> traced = jax.make_jaxpr(lambda x: jax.numpy.sin(x @ x.T).sum())(np.ones((100, 1), "f"))
        >>> round(scratch_bytes(traced), -3)
        40000
    """
    timeline = _Timeline()
    timeline.read(timeline.follow(jaxpr))
    changes = np.zeros(timeline.step + 2, np.int64)
    for buffer in timeline.buffers:
        changes[buffer.first_step] += buffer.size
        changes[buffer.last_step + 1] -= buffer.size
    return int(changes.cumsum().max())
