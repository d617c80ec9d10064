"""Any convolution or gradient of one, brought to a layout and a kind that has a fast form.

After that, maps are (channels, *space, batch) and kernels (outputs, inputs per group, *taps).
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jfer.cpu_forms import dense, depthwise, first_layer, sliding, winograd
from jfer.cpu_forms.arranged import Arranged, in_memory
from jfer.cpu_forms.sliding import Slide, Window


def _by_groups(form: Callable[..., jax.Array], groups: int, *arrays: jax.Array) -> jax.Array:
    """A dense form on each group of the arrays' first axes."""
    if groups == 1:
        return form(*arrays)
    parts = [array.reshape(groups, -1, *array.shape[1:]) for array in arrays]
    return jax.lax.collapse(jax.lax.map(lambda group: form(*group), parts), 0, 2)


def _by_phases(
    maps: jax.Array, kernel: jax.Array, window: Window, groups: int, axis: int
) -> jax.Array:
    """A convolution whose input is dilated along one axis, with no products of the zeros between.

    With a dilation of d, every d-th output meets real entries with the same taps. So each of these
    d *phases* is an ordinary convolution with some of the taps.
    """
    slide, length = window[axis], maps.shape[axis + 1]
    period, places = slide.input_dilation, slide.places(slide.padded_length(length))
    phases = {}
    for first_tap in range(min(period, slide.size)):
        before, phase = divmod(slide.before - first_tap, period)
        some = jax.lax.slice_in_dim(kernel, first_tap, None, period, axis + 2)
        size = some.shape[axis + 2]
        plain = Slide(size, 1, before, math.ceil(places / period) + size - 1 - length - before)
        phases[phase] = _convolve(maps, some, [*window[:axis], plain, *window[axis + 1 :]], groups)
    blank = jnp.zeros_like(phases[phase])
    woven = jnp.stack([phases.get(phase, blank) for phase in range(period)], axis + 2)
    return jax.lax.slice_in_dim(jax.lax.collapse(woven, axis + 1, axis + 3), 0, places, 1, axis + 1)


def _convolve(maps: jax.Array, kernel: jax.Array, window: Window, groups: int) -> jax.Array:
    for axis, slide in enumerate(window):
        if slide.input_dilation > 1 and slide.stride == slide.dilation == 1:
            return in_memory(_by_phases(maps, kernel, window, groups, axis))
    if groups > 1 and groups == len(maps):
        return depthwise.convolve(jnp.repeat(maps, len(kernel) // groups, 0), kernel, window)

    def convolve(maps: jax.Array, kernel: jax.Array) -> jax.Array:
        form = winograd if winograd.suits(maps, len(kernel), window) else dense
        return form.convolve(maps, kernel, window)

    return _by_groups(convolve, groups, maps, kernel)


def _kernel_gradient(
    maps: jax.Array, gradient: jax.Array, window: Window, groups: int
) -> jax.Array:
    if groups > 1 and groups == len(maps):
        maps = jnp.repeat(maps, len(gradient) // groups, 0)
        return depthwise.kernel_gradient(maps, gradient, window)[:, None]

    def kernel_gradient(maps: jax.Array, gradient: jax.Array) -> jax.Array:
        form = winograd if winograd.suits(maps, len(gradient), window) else dense
        return form.kernel_gradient(maps, gradient, window)

    return _by_groups(kernel_gradient, groups, maps, gradient)


def _is_first_layer(maps: jax.Array, groups: int) -> bool:
    return groups == 1 and len(maps) <= first_layer.MOST_CHANNELS


def _window_of_layer(slide: Slide, length: int) -> Slide:
    """The layer's own window, from the one with which JAX writes the gradient of its kernel.

    There the outputs' gradient slides over the maps, and each of its places is a tap of the layer.
    """
    taps = slide.places(slide.padded_length(length))
    own = slide._replace(size=taps, stride=slide.dilation, dilation=slide.stride)
    return own.covering(length, slide.size)


def convolution(
    lhs: Arranged,
    rhs: Arranged,
    *,
    window_strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    lhs_dilation: Sequence[int],
    rhs_dilation: Sequence[int],
    dimension_numbers: jax.lax.ConvDimensionNumbers,
    feature_group_count: int,
    batch_group_count: int,
    preferred_element_type: Any,
    **_: Any,
) -> Arranged | None:
    """The form of `conv_general_dilated`."""
    (batch, feature, *space), (outputs, inputs, *taps), result_axes = dimension_numbers
    result_batch, result_feature, *result_space = result_axes
    lengths, sizes = [lhs.shape[axis] for axis in space], [rhs.shape[axis] for axis in taps]
    window = sliding.window_of(sizes, window_strides, padding, lhs_dilation, rhs_dilation)
    is_empty = min(*lhs.shape, *rhs.shape, *sliding.result_shape(lengths, window)) < 1
    if is_empty or not window or not jnp.issubdtype(lhs.array.dtype, jnp.floating):
        return None

    # For a kernel's gradient, JAX swaps the roles of the batch and the features.
    is_kernel_gradient = batch_group_count > 1 or (batch > feature and feature_group_count == 1)
    if is_kernel_gradient:
        window = list(map(_window_of_layer, window, lengths, strict=True))
    if sliding.tap_count(window) > sliding.MOST_TAPS:
        return None
    dtype = preferred_element_type or lhs.array.dtype
    exact, groups = jnp.promote_types(dtype, jnp.float32), batch_group_count * feature_group_count

    if is_kernel_gradient:
        maps, order = lhs.to(batch, *space, feature).astype(exact), (outputs, *taps, inputs)
        is_pooled = rhs.sparse and rhs.order == order and first_layer.suits(rhs.sparse.window)
        if is_pooled and _is_first_layer(maps, groups):
            result = first_layer.kernel_gradient(maps, rhs.sparse, window)
        else:
            result = _kernel_gradient(maps, rhs.to(*order).astype(exact), window, groups)
        return Arranged.of(result.astype(dtype), (result_feature, result_batch, *result_space))

    maps = lhs.to(feature, *space, batch).astype(exact)
    kernel = rhs.to(outputs, inputs, *taps).astype(exact)
    result = _convolve(maps, kernel, window, groups).astype(dtype)
    value = Arranged.of(result, (result_feature, *result_space, result_batch))
    if not _is_first_layer(maps, groups):
        return value
    layer = first_layer.FirstLayer(maps, kernel, window)
    return value._replace(derived=first_layer.Derived(layer, lambda exact: exact.astype(dtype)))
