"""Pooling and its gradients, as elementwise work on slices."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import primitives

from jfer.cpu_forms import sliding
from jfer.cpu_forms.layouts import Arranged, in_memory
from jfer.cpu_forms.sliding import Slide, Window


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


def _pool(combine: Any, neutral: float, value: Arranged, **parameters: Any) -> Arranged | None:
    window = _window(value, **parameters)
    if window is None:
        return None
    taps = sliding.taps(sliding.padded(value.to(*value.order), window, neutral), window)
    return Arranged.of(in_memory(functools.reduce(combine, taps)), value.order)


window_maxima = functools.partial(_pool, jnp.maximum, -np.inf)
"""The form of `reduce_window_max`, which is max pooling."""

window_sums = functools.partial(_pool, operator.add, 0)
"""The form of `reduce_window_sum`, which is both average pooling and its gradient."""


def _to_tiles(gradient: jax.Array, winners: jax.Array, window: Window) -> jax.Array:
    """Send each gradient to its winner, for windows that lie side by side."""
    sizes = [slide.size for slide in window]
    by_window = [part for length in gradient.shape for part in (length, 1)]
    by_tap = [part for size in sizes for part in (1, size)]
    numbers = np.arange(np.prod(sizes), dtype=np.int32).reshape(by_tap)
    tiles = jnp.where(winners.reshape(by_window) == numbers, gradient.reshape(by_window), 0)
    return tiles.reshape(np.multiply(gradient.shape, sizes).tolist())


def _to_any_windows(
    gradient: jax.Array, winners: jax.Array, window: Window, shape: Sequence[int]
) -> jax.Array:
    """Send each gradient to its winner, in an array of the padded `shape`."""
    zero, parts = jnp.zeros((), gradient.dtype), []
    for number, bounds in enumerate(sliding.tap_bounds(shape, window)):
        gaps = [
            (start, length - end, step - 1)
            for start, end, step, length in zip(*bounds, shape, strict=True)
        ]
        parts.append(jax.lax.pad(jnp.where(winners == number, gradient, 0), zero, gaps))
    return functools.reduce(operator.add, parts)


class SparseGradient(NamedTuple):
    """The gradient of max pooling: each window's goes to its winner, and the rest is zero.

    What usually follows, ReLU's mask and the sum for a bias, needs only the winners. That spares
    three passes over a network's largest arrays.

    Attributes:
        pooled: the input of the pooling.
        window: the window over its axes as they lie.
        gradient: that of the pooling's result, with its axes in the same order.
        is_maximum: False for min pooling.
        passes: where the gradient is not masked, or None for everywhere.
    """

    pooled: Arranged
    window: Window
    gradient: jax.Array
    is_maximum: bool
    passes: jax.Array | None = None

    def _winners(self) -> jax.Array:
        """The number of each window's first tap that holds its extremum, or -1 if it is masked."""
        neutral = -np.inf if self.is_maximum else np.inf
        array = sliding.padded(self.pooled.to(*self.pooled.order), self.window, neutral)
        taps = sliding.taps(array, self.window)
        numbers: list[Any] = list(np.arange(len(taps), dtype=np.int32))
        if self.passes is not None:
            masks = sliding.taps(sliding.padded(self.passes, self.window), self.window)
            numbers = [jnp.where(mask, numbers[at], -1) for at, mask in enumerate(masks)]
        best, winners = taps[0], jnp.broadcast_to(numbers[0], taps[0].shape)
        for number, tap in zip(numbers[1:], taps[1:], strict=True):
            is_better = tap > best if self.is_maximum else tap < best
            best, winners = jnp.where(is_better, tap, best), jnp.where(is_better, number, winners)
        return in_memory(winners)

    def whole(self) -> Arranged:
        """The gradient of the pooling's input."""
        window, order = self.window, self.pooled.order
        shape = [self.pooled.shape[axis] for axis in order]
        if all(slide.size == slide.stride for slide in window):
            spread = _to_tiles(self.gradient, self._winners(), window)
        else:
            padded_shape = list(map(Slide.padded_length, window, shape, strict=True))
            spread = _to_any_windows(self.gradient, self._winners(), window, padded_shape)
        to_input = [
            Slide(before=-slide.before, after=slide.before + length - covered)
            for slide, length, covered in zip(window, shape, spread.shape, strict=True)
        ]
        return Arranged.of(sliding.padded(in_memory(spread), to_input), order)._replace(sparse=self)

    def masked(self, passes: Arranged) -> Arranged:
        """The gradient with zeros where `passes` is false."""
        mask = passes.to(*self.pooled.order)
        return self._replace(passes=mask if self.passes is None else mask & self.passes).whole()

    def for_sum_over(self, axes: Sequence[int]) -> Arranged:
        """A smaller value with the same sum over those axes, if there is one."""
        order = self.pooled.order
        kept = [slide for axis, slide in zip(order, self.window, strict=True) if axis not in axes]
        if self.passes is None or any(slide != Slide() for slide in kept):
            return self.whole()
        return Arranged.of(jnp.where(self._winners() >= 0, self.gradient, 0), order)


def gradient_of_extrema(
    of_result: Arranged, pooled: Arranged, *, select_prim: Any, **parameters: Any
) -> Arranged | None:
    """The form of `select_and_scatter_add`, which is the gradient of max or min pooling."""
    window = _window(pooled, **parameters)
    if window is None:
        return None
    gradient = in_memory(of_result.to(*pooled.order))
    return SparseGradient(pooled, window, gradient, select_prim is primitives.ge_p).whole()
