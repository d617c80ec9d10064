"""Convolutions that filter each channel on its own, as sums of shifted products.

Maps are (channels, *space, batch) and kernels (channels, *taps).
"""

import functools
import operator

import jax
import jax.numpy as jnp
from jaxtyping import Float

from jfer.cpu_forms import sliding
from jfer.cpu_forms.arranged import in_long_rows, in_memory
from jfer.cpu_forms.sliding import Window


def _taps(maps: Float[jax.Array, "C ..."], window: Window) -> list[jax.Array]:
    window = sliding.over_maps(window)
    return sliding.long_taps(in_long_rows(sliding.padded(in_long_rows(maps), window)), window)


def convolve(
    maps: Float[jax.Array, "C ..."], kernel: Float[jax.Array, "C ..."], window: Window
) -> Float[jax.Array, "C ..."]:
    """Filter each channel with its own kernel."""
    taps = _taps(maps, window)
    weights = kernel.reshape(len(kernel), -1, *[1] * (taps[0].ndim - 1))
    products = [tap * weights[:, number] for number, tap in enumerate(taps)]
    shape = sliding.result_shape(maps.shape, sliding.over_maps(window))
    return in_memory(functools.reduce(operator.add, products)).reshape(shape)


def kernel_gradient(
    maps: Float[jax.Array, "C ..."], gradient: Float[jax.Array, "C ..."], window: Window
) -> Float[jax.Array, "C ..."]:
    """The sums for all taps in one reduction, which reads the maps once."""
    taps = _taps(maps, window)
    gradient = in_long_rows(gradient).reshape(taps[0].shape)
    sums = jax.lax.reduce(
        [tap * gradient for tap in taps],
        [jnp.zeros((), maps.dtype)] * len(taps),
        lambda totals, terms: list(map(operator.add, totals, terms, strict=True)),
        tuple(range(1, gradient.ndim)),
    )
    return jnp.stack(sums, 1).reshape(len(maps), *[slide.size for slide in window])
