"""The gradients of the public array functions: right, and finite at ordinary zeros."""

import functools

import jax
import numpy as np
import pytest

import jfer

HISTOGRAMS = np.array([[0.5, 0.5, 0], [1, 0, 0], [0, 0, 0]], np.float32)
FLOW, CLIP = (5, 6, 2), (4, 5, 6)
FUNCTIONS = {
    "chi-square, first": (lambda x: jfer.chi_square_kernel(x, HISTOGRAMS), (2, 3)),
    "chi-square, both": (lambda x: jfer.chi_square_kernel(x, x), (2, 3)),
    "intersection": (lambda x: jfer.intersection_kernel(x, HISTOGRAMS), (2, 3)),
    "fisher": (lambda x: jfer.fisher_score(x, np.arange(8) % 2, np.arange(8) > 0), (8, 2)),
    "gabor": (functools.partial(jfer.gabor_magnitudes, scales=1, directions=4), (12, 12)),
    "strain": (jfer.optical_strain, FLOW),
    "minmax": (jfer.normalize_flow, FLOW),
    "median": (functools.partial(jfer.normalize_flow, mode="median"), FLOW),
    "mirror": (jfer.mirror_flow, FLOW),
    "augment": (lambda x: jfer.augment_flow(jax.random.key(0), x), FLOW),
    "interpolate": (jfer.interpolate_time, CLIP),
    "magnify": (jfer.magnify_motion, CLIP),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_gradient_equals_finite_differences_and_is_finite_at_zeros(name, rng):
    function, shape = FUNCTIONS[name]

    def total(x):
        result = function(x).ravel()
        return result @ np.cos(np.arange(len(result), dtype="f"))

    both = jax.jit(jax.value_and_grad(total))
    # Evenly spaced values, so that no step crosses the kink of a minimum or a median.
    point = rng.permutation(np.linspace(0.1, 2.1, np.prod(shape))).reshape(shape).astype("f")
    gradient, step = both(point)[1], 2e-3
    for direction in rng.uniform(-1, 1, (3, *shape)).astype("f"):
        slope = (both(point + step * direction)[0] - both(point - step * direction)[0]) / (2 * step)
        np.testing.assert_allclose(np.vdot(gradient, direction), slope, rtol=0.01, atol=0.005)

    one_value = np.where(point == point.max(), point, 0)
    for flat in (0 * point, np.ones_like(point), point * (point > 1), one_value):
        assert np.isfinite(both(flat)[1]).all()


def test_an_empty_bin_has_the_slope_with_which_it_would_fill():
    @jax.jit
    def total(x):
        return jfer.chi_square_kernel(x, HISTOGRAMS[:1]).sum()

    empty = np.zeros((1, 3), np.float32)
    slopes = [total(empty + 1e-5 * one) / 1e-5 for one in np.eye(3, dtype="f")]
    np.testing.assert_allclose(jax.grad(total)(empty)[0], slopes, atol=1e-3)
