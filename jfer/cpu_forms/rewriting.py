"""Running a traced function with faster primitives, which reaches the layers of any library."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, JaxprEqn, Literal, jaxprs_in_params, primitives

from jfer.cpu_forms import arranged, convolutions, first_layer, pooling
from jfer.cpu_forms.arranged import Arranged
from jfer.platforms import on_cpu

# Each takes a primitive's operands and parameters, and gives None to leave a rare case to XLA.
_LAYERS: frozendict[Any, Callable[..., Arranged | None]] = frozendict(
    {
        primitives.conv_general_dilated_p: convolutions.convolution,
        primitives.reduce_window_max_p: pooling.window_maxima,
        primitives.reduce_window_sum_p: pooling.window_sums,
        primitives.select_and_scatter_add_p: pooling.gradient_of_maxima,
    }
)

# Once the gradient has been taken, these only call the function in their parameters.
_CALLS = (
    primitives.jit_p,
    primitives.closed_call_p,
    primitives.custom_jvp_call_p,
    primitives.custom_vjp_call_p,
)
_CONTROL_FLOW = (primitives.scan_p, primitives.while_p, primitives.cond_p, primitives.remat_p)
_REDUCTIONS = (primitives.reduce_sum_p, primitives.reduce_max_p, primitives.reduce_min_p)
_ELEMENTWISE = frozenset(
    {"abs", "add", "add_any", "and", "clamp", "convert_element_type", "cos", "div", "eq", "erf"}
    | {"erfc", "exp", "expm1", "ge", "gt", "integer_pow", "le", "log", "log1p", "logistic", "lt"}
    | {"max", "min", "mul", "ne", "neg", "not", "one_minus_square", "or", "pow", "rsqrt"}
    | {"select_n", "sign", "sin", "sqrt", "square", "stop_gradient", "sub", "tanh"}
)


def _has_layers(jaxpr: Jaxpr) -> bool:
    return any(
        equation.primitive in _LAYERS or any(map(_has_layers, jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )


def _rewritten(parameter: Any) -> Any:
    """A primitive's parameter, with fast forms in any function that it holds, as a loop's body."""
    if type(parameter) is tuple:
        return tuple(map(_rewritten, parameter))
    if not isinstance(parameter, Jaxpr) or not _has_layers(parameter):
        return parameter
    return jax.make_jaxpr(functools.partial(_call, parameter))(*parameter.in_avals)


def _fast_form(equation: JaxprEqn, operands: Sequence[Arranged]) -> Arranged | None:
    primitive, parameters = equation.primitive, equation.params
    if primitive in _LAYERS:
        return _LAYERS[primitive](*operands, **parameters)
    if primitive is primitives.broadcast_in_dim_p:
        return arranged.broadcast(*operands, **parameters)
    if not any(operand.is_permuted for operand in operands):
        return None
    if primitive is primitives.select_n_p and len(operands) == 3:
        passes, otherwise, gradient = operands
        if gradient.sparse and otherwise.is_zero and passes.shape:
            return gradient.sparse.masked(passes)
    if primitive is primitives.reduce_sum_p and operands[0].sparse:
        operands = [operands[0].sparse.for_sum_over(parameters["axes"])]
    operation = functools.partial(primitive.bind, **parameters)
    if primitive.name in _ELEMENTWISE:
        derived = first_layer.derive(operation, operands)
        return arranged.elementwise(operation, *operands)._replace(derived=derived)
    if primitive in _REDUCTIONS:
        return arranged.reduction(operation, operands[0], parameters["axes"])
    if primitive is primitives.transpose_p:
        return arranged.transpose(*operands, **parameters)
    return None


def _results(equation: JaxprEqn, operands: Sequence[Arranged]) -> Sequence[Arranged]:
    primitive = equation.primitive
    if primitive in _CALLS:
        (function,) = jaxprs_in_params(equation.params)
        if _has_layers(function) or any(operand.is_permuted for operand in operands):
            return _evaluate(function, operands)
    if result := _fast_form(equation, operands):
        return [result]
    parameters = equation.params
    if primitive in _CONTROL_FLOW:
        parameters = {name: _rewritten(value) for name, value in parameters.items()}
    arrays = [operand.to() for operand in operands]
    results = primitive.bind(*arrays, **primitive.get_bind_params(parameters))
    return [Arranged.of(one) for one in (results if primitive.multiple_results else [results])]


def _evaluate(jaxpr: Jaxpr, arguments: Sequence[Arranged]) -> list[Arranged]:
    values = dict(zip(jaxpr.constvars, map(Arranged.of, jaxpr.consts), strict=True))
    values |= zip(jaxpr.invars, arguments, strict=True)

    def read(atom: Any) -> Arranged:
        if not isinstance(atom, Literal):
            return values[atom]
        aval: Any = atom.aval
        is_number = not aval.shape and jnp.issubdtype(aval.dtype, jnp.floating)
        return Arranged.of(atom.val)._replace(is_zero=is_number and float(atom.val) == 0)

    for equation in jaxpr.eqns:
        with equation.ctx.manager:
            results = _results(equation, list(map(read, equation.invars)))
        values |= zip(equation.outvars, results, strict=True)
    return list(map(read, jaxpr.outvars))


def _call(jaxpr: Jaxpr, *arrays: Any) -> list[Any]:
    if not _has_layers(jaxpr):
        return jax.core.eval_jaxpr(jaxpr, jaxpr.consts, *arrays)
    return [result.to() for result in _evaluate(jaxpr, list(map(Arranged.of, arrays)))]


def with_cpu_forms[Result](fn: Callable[..., Result]) -> Callable[..., Result]:
    """Make a function's convolutions and pooling fast on a CPU. Elsewhere it stays as it is.

    The forms that take their place differ only in rounding. Wrap a function after differentiating
    it, since its own rules for gradients are not kept, and those of the forms are slow.

    Args:
        fn: a pure function.

    Returns:
        A function with the same results.

    Examples:
        >>> def pool(row):
        ...     return jax.lax.reduce_window(row, -jax.numpy.inf, jax.lax.max, (2,), (2,), "VALID")
        >>> gradient = with_cpu_forms(jax.grad(lambda row: pool(row).sum()))
        >>> jax.jit(gradient)(jax.numpy.array([1.0, 3.0, 2.0, 0.0])).tolist()
        [0.0, 1.0, 1.0, 0.0]
    """

    def call(*arguments: Any) -> Result:
        if not on_cpu():
            return fn(*arguments)
        jaxpr, shapes = jax.make_jaxpr(lambda: fn(*arguments), return_shape=True)()
        return jax.tree.unflatten(jax.tree.structure(shapes), _call(jaxpr))

    return call
