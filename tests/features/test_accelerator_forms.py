"""Each form for an accelerator, forced on the CPU, equals the form for a CPU."""

import functools

import jax
import numpy as np
import pytest

import jfer
from jfer.features.kernels import growing_grams
from jfer.platforms import accelerator_forms


def assert_forms_agree(fn, *arguments, **tolerances):
    usual = jax.jit(fn).lower(*arguments)
    with accelerator_forms():
        wide = jax.jit(fn).lower(*arguments)
    assert "stablehlo.while" in usual.as_text()
    assert "stablehlo.while" not in wide.as_text()
    np.testing.assert_allclose(
        wide.compile()(*arguments), usual.compile()(*arguments), **tolerances
    )


@pytest.mark.parametrize(
    ("describe", "blocks", "options"),
    [
        (jfer.lbp_top, (3, 4, 2), {"radii": (2, 1.5, 1)}),
        (jfer.lbp_top, (1, 1, 1), {"points": 3}),
        (jfer.hog_top, (2, 5, 3), {"bins": 5}),
        (jfer.higo_top, (15, 2, 1), {"bins": 2}),
    ],
)
def test_descriptors_of_uneven_blocks(rng, describe, blocks, options):
    clips = rng.integers(0, 256, (2, 7, 17, 23), np.uint8)
    clips[1, :, :9] = 50  # so that some blocks have no gradient
    each = jax.vmap(functools.partial(describe, blocks=blocks, **options))
    assert_forms_agree(each, clips, atol=1e-6)


@pytest.mark.parametrize("kernel", [jfer.chi_square_kernel, jfer.intersection_kernel])
def test_kernels_and_their_gradients(rng, kernel):
    first, second = (rng.random((n, 4100), np.float32).round(1) for n in (3, 5))
    assert_forms_agree(kernel, first, second, rtol=1e-5)
    gradient = jax.grad(lambda first, second: (kernel(first, second) ** 2).sum())
    assert_forms_agree(gradient, first[:, :21], second[:, :21], rtol=1e-5)


def test_growing_grams(rng):
    grams = functools.partial(growing_grams, "chi-square", counts=(1, 9, 4096, 4200))
    assert_forms_agree(grams, rng.random((4300, 4), np.float32), rtol=1e-5)


def test_a_large_kernel_that_all_cores_share_equals_its_rows_and_has_a_gradient(rng):
    first, second = rng.random((140, 19), np.float32), rng.random((130, 19), np.float32)
    kernel, backward = jax.vjp(lambda first: jfer.intersection_kernel(first, second), first)
    np.testing.assert_array_equal(kernel[:2], jfer.intersection_kernel(first[:2], second))
    np.testing.assert_array_equal(
        backward(np.ones_like(kernel))[0], (first[:, None] < second).sum(1)
    )


def test_tvl1_stops_after_the_same_steps(clips):
    first, second = clips["frames"][0, [0, 2], 20:44, 20:44]
    flow = functools.partial(jfer.tvl1_flow, first, second, scales=1, warps=2)
    usual = flow()
    with accelerator_forms():
        np.testing.assert_allclose(flow(), usual, atol=1e-5)
    assert np.abs(usual).max() > 0.05
