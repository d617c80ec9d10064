"""3×3 convolutions next to 2× pooling or upsampling, as matrix products.

A map's four *phases* are its pixels at even or odd rows and even or odd columns. With the phases
stacked as channels, both layers become a 2×2 convolution at the lower resolution, whose kernel is
a fixed linear function of the 3×3 one. That avoids `lax.conv` and `reduce_window`, whose gradients
are slow on CPU and which turn into grouped convolutions under `vmap`.

Maps are (H, channels, W, batch). With the batch last, every shifted slice is made of long
contiguous runs, and with the rows first, each row's product stays in a CPU's cache. Kernels are
Flax's (3, 3, in, out).
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Shaped

from jfer.types import Array

_CORNERS = ((0, 0), (0, 1), (1, 0), (1, 1))
_BORDER = ((1, 1), (0, 0), (1, 1), (0, 0))

# Along one axis of a map padded by one: output phase p reads tap t from pixel p + t, which is
# phase s of cell c before pooling, and lies in cell c when the map has been upsampled.
_cell, _in_phase, _out_phase, _tap = np.indices((2, 2, 2, 3))
_BEFORE_POOLING = (2 * _cell + _in_phase == _out_phase + _tap).astype(np.float32)
_AFTER_UPSAMPLING = _BEFORE_POOLING.sum(axis=1)


def pad(maps: Float[jax.Array, "H C W B"]) -> Float[jax.Array, "H+2 C W+2 B"]:
    """Surround each map with one pixel of zeros."""
    return jnp.pad(maps, _BORDER)


def split_phases(maps: Shaped[Array, "H C W B"]) -> Shaped[Array, "H//2 4*C W//2 B"]:
    """Halve the resolution, with the four phases stacked as channels."""
    height, channels, width, batch = maps.shape
    cells = maps.reshape(height // 2, 2, channels, width // 2, 2, batch)
    return cells.transpose(0, 1, 4, 2, 3, 5).reshape(height // 2, 4 * channels, width // 2, batch)


def merge_phases(phases: Float[jax.Array, "H C W B"]) -> Float[jax.Array, "2*H C//4 2*W B"]:
    """Undo `split_phases`."""
    height, channels, width, batch = phases.shape
    cells = phases.reshape(height, 2, 2, channels // 4, width, batch)
    return cells.transpose(0, 1, 3, 4, 2, 5).reshape(2 * height, channels // 4, 2 * width, batch)


def _phase_kernel(kernel: Float[jax.Array, "3 3 I O"]) -> Float[jax.Array, "4 4*I 4*O"]:
    """The 2×2 kernel that does to a map's phases what `kernel` does to the map."""
    taps = _BEFORE_POOLING
    spread = jnp.einsum("aspt,bruv,tvio->absripuo", taps, taps, kernel, precision="highest")
    return spread.reshape(4, 4 * kernel.shape[2], 4 * kernel.shape[3])


def _corner(maps: Float[Array, "H C W B"], y: int, x: int) -> Float[Array, "H-1 C W-1 B"]:
    return maps[y : y + len(maps) - 1, :, x : x + maps.shape[2] - 1]


@jax.custom_vjp
def _mix_channels(
    matrix: Float[jax.Array, "O I"], maps: Float[jax.Array, "H I W B"]
) -> Float[jax.Array, "H O W B"]:
    products = jnp.broadcast_to(matrix, (len(maps), *matrix.shape)) @ jax.lax.collapse(maps, 2)
    return products.reshape(len(maps), -1, *maps.shape[2:])


def _mix_channels_backward(
    saved: tuple[jax.Array, jax.Array], cotangent: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """A CPU copies a product's second factor, so that is the one with fewer channels."""
    matrix, maps = saved
    inputs, outputs = jax.lax.collapse(maps, 2), jax.lax.collapse(cotangent, 2)
    if outputs.size >= inputs.size:
        gradient = (outputs @ inputs.mT).sum(0)
    else:  # the barrier keeps XLA from swapping them back
        gradient = jax.lax.optimization_barrier((inputs @ outputs.mT).sum(0)).T
    return gradient.astype(matrix.dtype), _mix_channels(matrix.T, cotangent).astype(maps.dtype)


_mix_channels.defvjp(lambda *inputs: (_mix_channels(*inputs), inputs), _mix_channels_backward)


def _conv_2x2(
    maps: Float[Array, "H I W B"], kernel: Float[jax.Array, "4 I O"]
) -> Float[jax.Array, "H-1 O W-1 B"]:
    patches = jnp.concatenate([_corner(maps, y, x) for y, x in _CORNERS], axis=1)
    return _mix_channels(kernel.reshape(-1, kernel.shape[2]).T, patches)


def _largest(phases: Float[jax.Array, "H 4 C W B"]) -> Float[jax.Array, "H C W B"]:
    first, second, third, fourth = (phases[:, phase] for phase in range(4))
    return jnp.maximum(jnp.maximum(first, second), jnp.maximum(third, fourth))


@jax.custom_vjp
def _pool_relu(
    phases: Float[jax.Array, "H 4 C W B"], bias: Float[jax.Array, " C"]
) -> Float[jax.Array, "H C W B"]:
    return jax.nn.relu(_largest(phases) + bias[None, :, None, None])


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
    first, second, third = (phases[:, phase] == top for phase in range(3))
    winner = jnp.where(first, 0, jnp.where(second, 1, jnp.where(third, 2, 3)))
    routed = jnp.stack([jnp.where(winner == phase, passed, 0) for phase in range(4)], axis=1)
    return routed, passed.sum(axis=(0, 2, 3))


_pool_relu.defvjp(_pool_relu_forward, _pool_relu_backward)


def conv_relu_pool(
    maps: Float[jax.Array, "H I W B"],
    kernel: Float[jax.Array, "3 3 I O"],
    bias: Float[jax.Array, " O"],
) -> Float[jax.Array, "H//2 O W//2 B"]:
    """Convolve with zero padding, apply ReLU and max-pool by two."""
    phases = _conv_2x2(split_phases(pad(maps)), _phase_kernel(kernel))
    return _pool_relu(phases.reshape(len(phases), 4, -1, *phases.shape[2:]), bias)


def upsample_conv_relu(
    padded: Float[jax.Array, "H I W B"],
    kernel: Float[jax.Array, "3 3 I O"],
    bias: Float[jax.Array, " O"],
) -> Float[jax.Array, "H-1 4*O W-1 B"]:
    """Repeat pixels by two, convolve and apply ReLU. Takes a padded map; returns the phases of one.

    Each 2×2 window of the input determines the 2×2 output pixels at its centre. Those of the
    outermost windows reach one pixel past the image, and become the next layer's padding.
    """
    taps = _AFTER_UPSAMPLING
    spread = jnp.einsum("apt,buv,tvio->abipuo", taps, taps, kernel, precision="highest")
    phases = _conv_2x2(padded, spread.reshape(4, kernel.shape[2], -1))
    phases = jax.nn.relu(phases + jnp.tile(bias, 4)[None, :, None, None])

    height, _, width, _ = phases.shape
    inside = np.pad(np.ones((2 * height - 2, len(bias), 2 * width - 2, 1), bool), _BORDER)
    return jnp.where(split_phases(inside), phases, 0)


def conv_of_phases(
    padded_phases: Float[jax.Array, "H phases W B"],
    kernel: Float[jax.Array, "3 3 I O"],
    bias: Float[jax.Array, " O"],
) -> Float[jax.Array, "H-1 4*O W-1 B"]:
    """Convolve a padded map given as phases. Multiplying before shifting suits few outputs."""
    matrix = _phase_kernel(kernel).transpose(0, 2, 1).reshape(-1, padded_phases.shape[1])
    products = jnp.split(_mix_channels(matrix, padded_phases), 4, axis=1)
    shifted = [_corner(product, y, x) for product, (y, x) in zip(products, _CORNERS, strict=True)]
    return jnp.tile(bias, 4)[None, :, None, None] + sum(shifted)
