"""Pooling and its gradients, as elementwise work on slices."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import primitives

from jfer.cpu_forms import first_layer, sliding
from jfer.cpu_forms.arranged import Arranged, in_memory
from jfer.cpu_forms.sliding import Window
from jfer.cpu_forms.winners import SparseGradient, at_winners, find_winners


def _window(
    value: Arranged,
    window_dimensions: Sequence[int],
    window_strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    **dilations: Sequence[int],
) -> Window | None:
    """The window over the axes as they lie, or None if the forms here do not suit it."""
    spreads = [dilations[name] for name in ("base_dilation", "window_dilation") if dilations]
    window = sliding.window_of(window_dimensions, window_strides, padding, *spreads)
    is_empty = min((*value.shape, *sliding.result_shape(value.shape, window)), default=0) < 1
    is_float = jnp.issubdtype(value.array.dtype, jnp.floating)
    if is_empty or not is_float or sliding.tap_count(window) > sliding.MOST_TAPS:
        return None
    return [window[axis] for axis in value.order]


def _pool(combine: Any, neutral: float, value: Arranged, window: Window) -> Arranged:
    taps = sliding.taps(sliding.padded(value.to(*value.order), window, neutral), window)
    return Arranged.of(in_memory(functools.reduce(combine, taps)), value.order)


def window_sums(value: Arranged, **parameters: Any) -> Arranged | None:
    """The form of `reduce_window_sum`, which is both average pooling and its gradient."""
    window = _window(value, **parameters)
    return _pool(operator.add, 0, value, window) if window else None


def window_maxima(value: Arranged, **parameters: Any) -> Arranged | None:
    """The form of `reduce_window_max`, which is max pooling."""
    window = _window(value, **parameters)
    if window is None:
        return None
    if not (value.derived and first_layer.suits(window)):
        return _pool(jnp.maximum, -np.inf, value, window)
    layer, elementwise = value.derived
    return Arranged.of(elementwise(layer.pool(elementwise, window)[1]), value.order)


def gradient_of_maxima(
    of_result: Arranged, pooled: Arranged, *, select_prim: Any, **parameters: Any
) -> Arranged | None:
    """The form of `select_and_scatter_add`, which is the gradient of max pooling."""
    window, order = _window(pooled, **parameters), pooled.order
    if window is None or select_prim is not primitives.ge_p:
        return None
    if pooled.derived and first_layer.suits(window):
        layer, elementwise = pooled.derived
        winners, outputs = layer.pool(elementwise, window)
    else:
        layer, winners = None, find_winners(pooled.to(*order), window)

    def pick(value: Arranged) -> jax.Array:
        if value.derived and value.derived.layer is layer:
            return value.derived.elementwise(outputs)
        return at_winners(value.to(*order), winners, window)

    return SparseGradient(pooled, window, winners, of_result.to(*order), pick).whole()
