"""A window that slides over an array, and the slices that each of its taps sees."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from jfer.cpu_forms.arranged import long_rows

MOST_TAPS = 128
"""A form with a slice for each tap takes too long to compile for a larger window."""


class Slide(NamedTuple):
    """How a window moves along one axis, in the terms of `lax.conv_general_dilated`.

    Attributes:
        size: the window's number of taps.
        stride: its step.
        before: the padding at the start of the axis. A negative one crops.
        after: the padding at its end.
        input_dilation: the distance to which the input's entries are spread, before padding.
        dilation: the distance between the taps.
    """

    size: int = 1
    stride: int = 1
    before: int = 0
    after: int = 0
    input_dilation: int = 1
    dilation: int = 1

    def padded_length(self, length: int) -> int:
        return self.before + (length - 1) * self.input_dilation + 1 + self.after

    def reach(self, places: int) -> int:
        """The length that so many windows cover."""
        return (places - 1) * self.stride + (self.size - 1) * self.dilation + 1

    def places(self, padded_length: int) -> int:
        """How many windows fit."""
        return (padded_length - self.reach(1)) // self.stride + 1

    def covering(self, length: int, places: int) -> Self:
        """The same window, with the padding at the end that gives room for just so many."""
        return self._replace(after=self.after + self.reach(places) - self.padded_length(length))

    def bounds(self, tap: int, padded_length: int) -> tuple[int, int, int]:
        """The start, end and step of the entries that a tap sees."""
        start = tap * self.dilation
        return start, start + (self.places(padded_length) - 1) * self.stride + 1, self.stride


type Window = Sequence[Slide]
"""A `Slide` for each axis of an array, or for each spatial axis of maps."""


def window_of(
    sizes: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    *dilations: Sequence[int],
) -> Window:
    """The window that a primitive's parameters describe."""
    before, after = [pair[0] for pair in padding], [pair[1] for pair in padding]
    return [Slide(*one) for one in zip(sizes, strides, before, after, *dilations, strict=True)]


def over_maps(window: Window) -> Window:
    """A spatial window, for maps with the channels before and the batch after."""
    return [Slide(), *window, Slide()]


def tap_count(window: Window) -> int:
    return math.prod(slide.size for slide in window)


def result_shape(shape: Sequence[int], window: Window) -> list[int]:
    pairs = zip(window, shape, strict=True)
    return [slide.places(slide.padded_length(length)) for slide, length in pairs]


def padded(array: jax.Array, window: Window, fill: float = 0) -> jax.Array:
    gaps = [(slide.before, slide.after, slide.input_dilation - 1) for slide in window]
    if not any(map(any, gaps)):
        return array
    value = jnp.asarray(fill, array.dtype)
    if len(gaps) < 2 or any(gaps[-1]) or gaps[-2][2]:
        return jax.lax.pad(array, value, gaps)
    length, (before, after, _) = array.shape[-1], gaps[-2]
    rows = jax.lax.pad(long_rows(array), value, [*gaps[:-2], (before * length, after * length, 0)])
    return rows.reshape(*rows.shape[:-1], -1, length)


def tap_bounds(padded_shape: Sequence[int], window: Window) -> list[tuple[tuple[int, ...], ...]]:
    """For each tap in row order, the starts, ends and steps of `lax.slice` for what it sees."""
    by_axis = [
        [slide.bounds(tap, length) for tap in range(slide.size)]
        for slide, length in zip(window, padded_shape, strict=True)
    ]
    return [tuple(zip(*bounds, strict=True)) for bounds in itertools.product(*by_axis)]


def taps(padded_array: jax.Array, window: Window) -> list[jax.Array]:
    """What each tap sees of a padded array, in row order."""
    return [jax.lax.slice(padded_array, *one) for one in tap_bounds(padded_array.shape, window)]


def long_taps(padded_array: jax.Array, window: Window) -> list[jax.Array]:
    """`taps` of maps, with their last two axes as one if the window moves by single steps there."""
    *leading, last, _ = window
    if last.stride > 1:
        return taps(padded_array, window)
    along_rows = Slide(last.size, dilation=last.dilation * padded_array.shape[-1])
    return taps(long_rows(padded_array), [*leading, along_rows])
