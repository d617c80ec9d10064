"""EfficientNet's convolutions: ordinary ones, but for inference on a CPU.

There, a few images at a time with their channels last stay in the cache, which `with_cpu_forms`
cannot arrange. Kernels have an odd side k, and the padding is k // 2 zeros on each side.
"""

import functools
import operator

import jax
import jax.numpy as jnp
from jaxtyping import Float

from jfer.cpu_forms import sliding, with_cpu_forms
from jfer.platforms import on_cpu

type Maps = Float[jax.Array, "B H W C"]
type Kernel = Float[jax.Array, "k k inputs_per_group outputs"]


def _ordinary(maps: Maps, kernel: Kernel, stride: int) -> Maps:
    return jax.lax.conv_general_dilated(
        maps,
        kernel,
        (stride, stride),
        [(len(kernel) // 2,) * 2] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=maps.shape[-1] // kernel.shape[2],
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _by_taps(maps: Maps, kernel: Kernel, stride: int) -> Maps:
    """A sum of shifted products if each channel is filtered alone, or else patches × matrix."""
    border, slide = (len(kernel) // 2,) * 2, sliding.Slide(len(kernel), stride)
    padded = jnp.pad(maps, ((0, 0), border, border, (0, 0)))
    taps = sliding.taps(padded, sliding.over_maps([slide, slide]))
    if kernel.shape[2] == 1:
        weights = kernel.reshape(len(taps), 1, 1, 1, -1)
        return functools.reduce(operator.add, [tap * weights[at] for at, tap in enumerate(taps)])
    patches, matrix = jnp.concatenate(taps, axis=-1), jax.lax.collapse(kernel, 0, 3)
    return (patches.reshape(-1, len(matrix)) @ matrix).reshape(*patches.shape[:3], -1)


def _forward(maps: Maps, kernel: Kernel, stride: int) -> tuple[Maps, tuple[Maps, Kernel]]:
    return _by_taps(maps, kernel, stride), (maps, kernel)


def _backward(stride: int, saved: tuple[Maps, Kernel], gradient: Maps) -> tuple[Maps, Kernel]:
    """That of the ordinary convolution, since the automatic gradient of the taps is slow."""
    _, pull_back = jax.vjp(functools.partial(_ordinary, stride=stride), *saved)
    return with_cpu_forms(pull_back)(gradient)


_by_taps.defvjp(_forward, _backward)


def convolve(maps: Maps, kernel: Kernel, stride: int, *, training: bool) -> Maps:
    """Convolve with a kernel that sees all channels, or that filters each on its own."""
    # Chosen while tracing: as branches, both forms would be traced and differentiated.
    form = _by_taps if on_cpu() and not training else _ordinary
    return form(maps, kernel, stride)
