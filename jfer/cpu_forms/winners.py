"""The *winner* of each window of max pooling, and the gradient, which goes to the winners alone."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jfer.cpu_forms import sliding
from jfer.cpu_forms.arranged import Arranged, in_memory
from jfer.cpu_forms.sliding import Slide, Window


def find_winners(array: jax.Array, window: Window) -> jax.Array:
    """The number of each window's first tap that holds its maximum."""
    best, *others = sliding.taps(sliding.padded(array, window, -np.inf), window)
    winners = jnp.zeros(best.shape, jnp.int32)
    for number, tap in enumerate(others, 1):
        is_better = (tap > best) | jnp.isnan(tap)  # so that a NaN shows in the result
        best, winners = jnp.where(is_better, tap, best), jnp.where(is_better, number, winners)
    return in_memory(winners)


def at_winners(array: jax.Array, winners: jax.Array, window: Window) -> jax.Array:
    """An array's entry at each window's winner."""
    chosen, *others = sliding.taps(sliding.padded(array, window), window)
    for number, tap in enumerate(others, 1):
        chosen = jnp.where(winners == number, tap, chosen)
    return chosen


def to_adjacent_windows(gradient: jax.Array, winners: jax.Array, window: Window) -> jax.Array:
    """Send each gradient to its winner, for windows that lie side by side."""
    sizes = [slide.size for slide in window]
    by_window = [part for length in gradient.shape for part in (length, 1)]
    by_tap = [part for size in sizes for part in (1, size)]
    numbers = np.arange(np.prod(sizes), dtype=np.int32).reshape(by_tap)
    spread = jnp.where(winners.reshape(by_window) == numbers, gradient.reshape(by_window), 0)
    return in_memory(spread.reshape(np.multiply(gradient.shape, sizes).tolist()))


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
    return in_memory(functools.reduce(operator.add, parts))


class SparseGradient(NamedTuple):
    """The gradient of max pooling's input, as its entries at the winners. The others are zero.

    What usually follows, ReLU's mask and the sum for a bias, needs no more than those.

    Attributes:
        pooled: the pooling's input.
        window: its window, over the axes as they lie.
        winners: the number of the winning tap in each window.
        entries: the gradient at each winner.
        pick: gives the entries at the winners of any value like `pooled`.
    """

    pooled: Arranged
    window: Window
    winners: jax.Array
    entries: jax.Array
    pick: Callable[[Arranged], jax.Array]

    def whole(self) -> Arranged:
        """The gradient with all its zeros. XLA computes that only if something needs it."""
        window, order = self.window, self.pooled.order
        shape, entries = [self.pooled.shape[axis] for axis in order], in_memory(self.entries)
        if all(slide.size == slide.stride for slide in window):
            spread = to_adjacent_windows(entries, self.winners, window)
        else:
            padded_shape = list(map(Slide.padded_length, window, shape, strict=True))
            spread = _to_any_windows(entries, self.winners, window, padded_shape)
        to_input = [
            Slide(before=-slide.before, after=slide.before + length - covered)
            for slide, length, covered in zip(window, shape, spread.shape, strict=True)
        ]
        return Arranged.of(sliding.padded(spread, to_input), order)._replace(sparse=self)

    def masked(self, passes: Arranged) -> Arranged:
        """The gradient with zeros where `passes` is false."""
        return self._replace(entries=jnp.where(self.pick(passes), self.entries, 0)).whole()

    def for_sum_over(self, axes: Sequence[int]) -> Arranged:
        """The smallest value at hand that has the same sum over those axes."""
        slides = dict(zip(self.pooled.order, self.window, strict=True))
        keeps_windows = any(slides[axis] != Slide() for axis in slides if axis not in axes)
        if keeps_windows or any(slide.before or slide.after for slide in self.window):
            return self.whole()
        return Arranged.of(self.entries, self.pooled.order)
