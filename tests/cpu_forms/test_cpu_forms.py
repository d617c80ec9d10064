import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax import lax
from layer_cases import assert_same_with_forms, draw_convolution, draw_pooling

from jfer.cpu_forms import tiles, with_cpu_forms
from jfer.platforms import accelerator_forms

SLOW_ON_CPU = ("stablehlo.convolution", "stablehlo.reduce_window", "stablehlo.select_and_scatter")


def convolve(maps, kernel, strides=None, padding="SAME", groups=1):
    space = "DHW"[2 - maps.ndim :]
    layouts = f"N{space}C", f"{space}IO", f"N{space}C"
    strides = strides or (1,) * len(space)
    return lax.conv_general_dilated(maps, kernel, strides, padding, None, None, layouts, groups)


def assert_replaced(fn, *arrays, **options):
    program = assert_same_with_forms(fn, *arrays, **options)
    assert not [name for name in SLOW_ON_CPU if name in program]


@pytest.mark.parametrize("seed", range(8))
def test_any_convolution_and_its_gradients(seed):
    assert_same_with_forms(*draw_convolution(np.random.default_rng(seed)))


@pytest.mark.parametrize("seed", range(8))
def test_any_pooling_sends_tied_gradients_where_xla_does(seed):
    assert_replaced(*draw_pooling(np.random.default_rng(seed)))


@pytest.mark.parametrize(
    ("maps", "kernel", "options"),
    [
        ((32, 7, 14, 16), (3, 3, 16, 17), {}),  # Winograd's, with the last tiles moved back
        ((16, 4, 5, 7, 16), (2, 3, 3, 16, 16), {"strides": (2, 1, 1), "padding": "VALID"}),
        ((64, 9, 16, 2), (3, 3, 2, 3), {"strides": (2, 2)}),
        ((3, 9, 8, 4), (3, 3, 1, 4), {"strides": (2, 2), "groups": 4}),
    ],
)
def test_usual_layers_in_several_tiles(maps, kernel, options, rng, monkeypatch):
    monkeypatch.setattr(tiles, "ENTRIES", 1)
    layer = functools.partial(convolve, **options)
    assert_replaced(layer, rng.normal(size=maps), rng.normal(size=kernel))


def test_a_first_layer_is_pooled_in_tiles_and_its_outputs_are_never_whole(rng, monkeypatch):
    def layer(maps, kernel, bias):
        return nnx.max_pool(nnx.relu(convolve(maps, kernel) + bias), (2, 3), (2, 3))

    monkeypatch.setattr(tiles, "ENTRIES", 1)
    arrays = [rng.normal(size=shape) for shape in [(16, 9, 19, 2), (3, 3, 2, 5), (5,)]]
    assert_replaced(layer, *arrays)
    gradient = with_cpu_forms(jax.grad(lambda *arrays: layer(*arrays).sum(), (1, 2)))
    program = jax.jit(gradient).lower(*arrays).compile().as_text()
    assert "[5,4,96]" in program and "[5,9," not in program


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 1e-2)])
def test_winograds_form_rounds_little(dtype, tolerance, rng):
    arrays = [rng.normal(size=shape).astype(dtype) for shape in [(32, 4, 4, 16), (3, 3, 16, 16)]]
    assert_replaced(convolve, *arrays, tolerance=tolerance)


def test_other_operations_see_maps_in_their_own_order(rng):
    def block(maps, kernel, gates):
        maps = convolve(maps, kernel)
        maps = (maps - maps.mean((0, 1, 2))) * jax.nn.sigmoid(
            gates[:, None, None] + maps.max(3, keepdims=True)
        )
        turned = jnp.tanh(maps.transpose(0, 2, 1, 3)) + jnp.arange(3.0)
        return jnp.concatenate([turned.sum(1), jnp.flip(maps, 2)[:, :, 1]], -1)

    arrays = [rng.normal(size=shape) for shape in [(2, 4, 5, 2), (1, 1, 2, 3), (2, 3)]]
    assert_replaced(block, *arrays)


def test_layers_are_found_in_loops_branches_and_custom_gradients(rng):
    @jax.custom_vjp
    def reversed_gradient(maps):
        return maps

    reversed_gradient.defvjp(lambda maps: (maps, None), lambda _, gradient: (-gradient,))

    def recur(maps, kernel):
        def step(state, _):
            layer = jax.checkpoint(lambda one: reversed_gradient(convolve(one, kernel)))
            return lax.cond(state.sum() > 0, layer, jnp.negative, state), None

        return lax.scan(step, maps, length=3)[0]

    assert_replaced(recur, rng.normal(size=(2, 4, 2)), rng.normal(size=(1, 2, 2)))


def test_a_window_too_large_for_a_slice_per_tap_is_left_to_xla(rng):
    def mean(maps):
        return lax.reduce_window(maps, 0.0, lax.add, (12, 12), (12, 12), "VALID")

    assert "stablehlo.reduce_window" in assert_same_with_forms(mean, rng.normal(size=(12, 12)))


def test_an_accelerator_keeps_its_own_convolutions():
    with accelerator_forms():
        lowered = jax.jit(with_cpu_forms(convolve)).lower(np.ones((1, 4, 2)), np.ones((3, 2, 2)))
    assert "stablehlo.convolution" in lowered.as_text()
