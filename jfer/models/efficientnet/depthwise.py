"""Depthwise convolution, in the form that suits each platform.

Maps are (batch, H, W, channels), kernels are (k, k, channels) with k odd, and the padding is k // 2
zeros on each side. On CPU, XLA's grouped convolution is 20 to 80 times slower than a sum of shifted
products, and the automatic gradient of that sum is slow again, so it is written out.
"""

import functools
import operator

import jax
import jax.numpy as jnp
from jaxtyping import Float

type Maps = Float[jax.Array, "B H W C"]
type Kernel = Float[jax.Array, "k k C"]


def _padded(maps: Maps, size: int) -> Maps:
    return jnp.pad(maps, ((0, 0), (size // 2,) * 2, (size // 2,) * 2, (0, 0)))


def _taps(padded: Maps, size: int, stride: int) -> list[Maps]:
    height, width = (side - size + 1 for side in padded.shape[1:3])
    return [
        jax.lax.slice(
            padded,
            (0, y, x, 0),
            (len(padded), y + height, x + width, padded.shape[3]),
            (1, stride, stride, 1),
        )
        for y in range(size)
        for x in range(size)
    ]


def windows(maps: Maps, size: int, stride: int) -> list[Maps]:
    """What each tap of a kernel sees, in row order."""
    return _taps(_padded(maps, size), size, stride)


def _weighted_sum(taps: list[Maps], kernel: Kernel) -> Maps:
    weights = kernel.reshape(len(taps), 1, 1, 1, -1)
    return functools.reduce(operator.add, (tap * weights[i] for i, tap in enumerate(taps)))


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def shifted_products(maps: Maps, kernel: Kernel, stride: int) -> Maps:
    """The form for CPUs."""
    return _weighted_sum(windows(maps, len(kernel), stride), kernel)


def _forward(maps: Maps, kernel: Kernel, stride: int) -> tuple[Maps, tuple[Maps, Kernel]]:
    padded = _padded(maps, len(kernel))
    return _weighted_sum(_taps(padded, len(kernel), stride), kernel), (padded, kernel)


def _kernel_gradient(padded: Maps, gradient: Maps, size: int, stride: int) -> Kernel:
    """Adds up whole windows, a row of them at a time, which needs no reduction."""
    batch, height, width, channels = gradient.shape

    def add_row(index: jax.Array, total: Kernel) -> Kernel:
        image, y = jax.lax.div(index, height), jax.lax.rem(index, height)
        band = jax.lax.dynamic_slice(
            padded, (image, y * stride, 0, 0), (1, size, padded.shape[2], channels)
        )[0].astype(total.dtype)
        row = gradient[image, y].astype(total.dtype)
        for x in range(width):
            total += band[:, x * stride : x * stride + size] * row[None, None, x]
        return total

    total = jax.lax.fori_loop(0, batch * height, add_row, jnp.zeros((size, size, channels)))
    return total.astype(gradient.dtype)


def _backward(stride: int, saved: tuple[Maps, Kernel], gradient: Maps) -> tuple[Maps, Kernel]:
    padded, kernel = saved
    size = len(kernel)
    gaps = [
        (size // 2, side - size // 2 - (count - 1) * stride - 1, stride - 1)
        for side, count in zip(padded.shape[1:3], gradient.shape[1:3], strict=True)
    ]
    spread = jax.lax.pad(gradient, jnp.zeros((), gradient.dtype), [(0, 0, 0), *gaps, (0, 0, 0)])
    return (
        _weighted_sum(_taps(spread, size, 1), kernel[::-1, ::-1]),
        _kernel_gradient(padded, gradient, size, stride),
    )


shifted_products.defvjp(_forward, _backward)


def grouped_convolution(maps: Maps, kernel: Kernel, stride: int) -> Maps:
    """The form for accelerators, whose libraries have kernels for it."""
    return jax.lax.conv_general_dilated(
        maps,
        kernel[:, :, None],
        (stride, stride),
        [(len(kernel) // 2,) * 2] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=maps.shape[-1],
    )


def depthwise(maps: Maps, kernel: Kernel, stride: int) -> Maps:
    """Filter each channel with its own kernel, in the form that suits the platform."""
    # Chosen while tracing: as branches, both forms would be traced and differentiated.
    form = shifted_products if jax.default_backend() == "cpu" else grouped_convolution
    return form(maps, kernel, stride)
