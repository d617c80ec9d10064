"""3×3 convolutions next to 2× pooling or upsampling, each as one matrix product.

A map's four *phases* are its pixels at even or odd rows and even or odd columns. With the phases
stacked as channels, both layers become a 2×2 convolution at the lower resolution, whose kernel is
a fixed linear function of the 3×3 one. That avoids `lax.conv` and `reduce_window`, whose gradients
are slow on CPU and which turn into grouped convolutions under `vmap`.

Maps are (channels, H, W, batch): with the batch last, every shifted slice is made of long
contiguous runs. Kernels are Flax's (3, 3, in, out).
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Shaped

from jfer.types import Array

_CORNERS = ((0, 0), (0, 1), (1, 0), (1, 1))
_BORDER = ((0, 0), (1, 1), (1, 1), (0, 0))

# Along one axis of a map padded by one: output phase p reads tap t from pixel p + t, which is
# phase s of cell c before pooling, and lies in cell c when the map has been upsampled.
_cell, _in_phase, _out_phase, _tap = np.indices((2, 2, 2, 3))
_BEFORE_POOLING = (2 * _cell + _in_phase == _out_phase + _tap).astype(np.float32)
_AFTER_UPSAMPLING = _BEFORE_POOLING.sum(axis=1)


def pad(maps: Float[jax.Array, "C H W B"]) -> Float[jax.Array, "C H+2 W+2 B"]:
    """Surround each map with one pixel of zeros."""
    return jnp.pad(maps, _BORDER)


def split_phases(maps: Shaped[Array, "C H W B"]) -> Shaped[Array, "4*C H//2 W//2 B"]:
    """Halve the resolution, with the four phases stacked as channels."""
    channels, height, width, batch = maps.shape
    cells = maps.reshape(channels, height // 2, 2, width // 2, 2, batch)
    return cells.transpose(2, 4, 0, 1, 3, 5).reshape(4 * channels, height // 2, width // 2, batch)


def merge_phases(phases: Float[jax.Array, "C H W B"]) -> Float[jax.Array, "C//4 2*H 2*W B"]:
    """Undo `split_phases`."""
    channels, height, width, batch = phases.shape
    cells = phases.reshape(2, 2, channels // 4, height, width, batch)
    return cells.transpose(2, 3, 0, 4, 1, 5).reshape(channels // 4, 2 * height, 2 * width, batch)


def _phase_kernel(kernel: Float[jax.Array, "3 3 I O"]) -> Float[jax.Array, "4 4*I 4*O"]:
    """The 2×2 kernel that does to a map's phases what `kernel` does to the map."""
    taps = _BEFORE_POOLING
    spread = jnp.einsum("aspt,bruv,tvio->absripuo", taps, taps, kernel, precision="highest")
    return spread.reshape(4, 4 * kernel.shape[2], 4 * kernel.shape[3])


def _corner(maps: Float[Array, "C H W B"], y: int, x: int) -> Float[Array, "C H-1 W-1 B"]:
    return maps[:, y : y + maps.shape[1] - 1, x : x + maps.shape[2] - 1]


def _conv_2x2(
    maps: Float[Array, "I H W B"], kernel: Float[jax.Array, "4 I O"]
) -> Float[jax.Array, "O H-1 W-1 B"]:
    patches = jnp.concatenate([_corner(maps, y, x) for y, x in _CORNERS])
    product = kernel.reshape(len(patches), -1).T @ patches.reshape(len(patches), -1)
    return product.reshape(-1, *patches.shape[1:])


def _largest(phases: Float[jax.Array, "4 C H W B"]) -> Float[jax.Array, "C H W B"]:
    return jnp.maximum(jnp.maximum(phases[0], phases[1]), jnp.maximum(phases[2], phases[3]))


@jax.custom_vjp
def _pool_relu(
    phases: Float[jax.Array, "4 C H W B"], bias: Float[jax.Array, " C"]
) -> Float[jax.Array, "C H W B"]:
    return jax.nn.relu(_largest(phases) + bias[:, None, None, None])


def _pool_relu_forward(
    phases: jax.Array, bias: jax.Array
) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    pooled = _pool_relu(phases, bias)
    return pooled, (phases, pooled)


def _pool_relu_backward(
    saved: tuple[jax.Array, jax.Array], cotangent: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Send the gradient to the first largest phase, as max-pooling does, in one fused pass."""
    phases, pooled = saved
    passed = jnp.where(pooled > 0, cotangent, 0)
    top = _largest(phases)
    winner = jnp.where(
        phases[0] == top, 0, jnp.where(phases[1] == top, 1, jnp.where(phases[2] == top, 2, 3))
    )
    routed = jnp.stack([jnp.where(winner == phase, passed, 0) for phase in range(4)])
    return routed, passed.sum(axis=(1, 2, 3))


_pool_relu.defvjp(_pool_relu_forward, _pool_relu_backward)


def conv_relu_pool(
    maps: Float[jax.Array, "I H W B"],
    kernel: Float[jax.Array, "3 3 I O"],
    bias: Float[jax.Array, " O"],
) -> Float[jax.Array, "O H//2 W//2 B"]:
    """Convolve with zero padding, apply ReLU and max-pool by two."""
    phases = _conv_2x2(split_phases(pad(maps)), _phase_kernel(kernel))
    return _pool_relu(phases.reshape(4, -1, *phases.shape[1:]), bias)


def upsample_conv_relu(
    padded: Float[jax.Array, "I H W B"],
    kernel: Float[jax.Array, "3 3 I O"],
    bias: Float[jax.Array, " O"],
) -> Float[jax.Array, "4*O H-1 W-1 B"]:
    """Repeat pixels by two, convolve and apply ReLU. Takes a padded map; returns the phases of one.

    Each 2×2 window of the input determines the 2×2 output pixels at its centre. Those of the
    outermost windows reach one pixel past the image, and become the next layer's padding.
    """
    taps = _AFTER_UPSAMPLING
    spread = jnp.einsum("apt,buv,tvio->abipuo", taps, taps, kernel, precision="highest")
    phases = _conv_2x2(padded, spread.reshape(4, kernel.shape[2], -1))
    phases = jax.nn.relu(phases + jnp.tile(bias, 4)[:, None, None, None])

    _, height, width, _ = phases.shape
    inside = np.pad(np.ones((len(bias), 2 * height - 2, 2 * width - 2, 1), bool), _BORDER)
    return jnp.where(split_phases(inside), phases, 0)


def conv_of_phases(
    padded_phases: Float[jax.Array, "phases H W B"],
    kernel: Float[jax.Array, "3 3 I O"],
    bias: Float[jax.Array, " O"],
) -> Float[jax.Array, "4*O H-1 W-1 B"]:
    """Convolve a padded map given as phases. Multiplying before shifting suits few outputs."""
    channels, *rest = padded_phases.shape
    matrix = _phase_kernel(kernel).transpose(0, 2, 1).reshape(-1, channels)
    products = (matrix @ padded_phases.reshape(channels, -1)).reshape(4, -1, *rest)
    shifted = [_corner(product, y, x) for product, (y, x) in zip(products, _CORNERS, strict=True)]
    return jnp.tile(bias, 4)[:, None, None, None] + sum(shifted)
