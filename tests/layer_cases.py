"""Random convolutions and poolings, and a comparison of their CPU forms with XLA's own."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jfer.cpu_forms import with_cpu_forms


def assert_same_with_forms(fn, *arrays, tolerance=1e-12):
    """The result of `fn` and its gradients are those of XLA's own primitives, in float64."""

    def result_and_gradients(*arrays):
        result, pull_back = jax.vjp(fn, *arrays)
        return result, pull_back(
            jnp.cos(jnp.arange(result.size, dtype=result.dtype)).reshape(result.shape)
        )

    with jax.enable_x64():
        wanted = jax.jit(result_and_gradients)(*arrays)
        lowered = jax.jit(with_cpu_forms(result_and_gradients)).lower(*arrays)
        found = lowered.compile()(*arrays)
    for one, other in zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True):
        assert one.dtype == other.dtype
        one, other = np.asarray(one, float), np.asarray(other, float)
        np.testing.assert_allclose(one, other, rtol=0, atol=tolerance * max(1, abs(other).max()))
    return lowered.as_text()


def draw_convolution(rng):
    """A convolution of any rank, layout, strides, dilations, padding and groups, and its arrays."""
    rank, groups = rng.integers(1, 4), rng.choice([1, 1, 2, 3])
    inputs, outputs = rng.integers(1, 4, 2)
    sizes, strides = rng.integers(1, 4, (2, rank))
    spread, dilation = rng.choice([1, 1, 2], (2, rank))
    lengths = (sizes - 1) * dilation + rng.integers(3, 8, rank)
    padding = rng.integers(-1, 4, (rank, 2))
    space = "DHW"[-rank:]
    layouts = ["".join(rng.permutation(list(axes + space))) for axes in ("NC", "IO", "NC")]
    if rng.random() < 0.5:
        layouts = [f"N{space}C", f"{space}IO", f"N{space}C"]
    of_maps = dict(zip(space, lengths), N=rng.integers(1, 4), C=groups * inputs)
    of_kernel = dict(zip(space, sizes), I=inputs, O=groups * outputs)
    # The lists follow the order of the kernel's spatial axes.
    order = [space.index(axis) for axis in layouts[1] if axis in space]

    def convolve(maps, kernel):
        lists = [one[order].tolist() for one in (strides, padding, spread, dilation)]
        return lax.conv_general_dilated(maps, kernel, *lists, tuple(layouts), int(groups))

    maps = rng.normal(size=[of_maps[axis] for axis in layouts[0]])
    return convolve, maps, rng.normal(size=[of_kernel[axis] for axis in layouts[1]])


def draw_pooling(rng):
    """A pooling after a convolution, a bias and ReLU, on whole numbers, which often tie."""
    sizes = rng.integers(1, 4, 2)
    strides = sizes if rng.random() < 0.5 else rng.integers(1, 4, 2)
    padding = rng.choice(["SAME", "VALID"]).item()
    start, combine = (-np.inf, lax.max) if rng.random() < 0.75 else (0.0, lax.add)
    channels = rng.choice([2, 9])  # a first layer, or a later one
    activation = [jax.nn.relu, jax.nn.leaky_relu][rng.integers(2)]

    def pool(maps, kernel, bias):
        maps = lax.conv_general_dilated(
            maps, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        windows = [(1, *one.tolist(), 1) for one in (sizes, strides)]
        return lax.reduce_window(activation(maps + bias), start, combine, *windows, padding)

    shapes = (2, *rng.integers(3, 9, 2), channels), (2, 1, channels, 3), (3,)
    return pool, *[rng.integers(-2, 3, shape).astype(float) for shape in shapes]
