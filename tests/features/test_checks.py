"""What a user is told about a wrong array."""

import re

import jax
import jax.numpy as jnp
import jaxtyping
import numpy as np
import pytest

import jfer

ROWS, COLOUR, CLIP = np.zeros((4, 3)), np.zeros((8, 8, 3)), np.zeros((4, 8, 8, 3))


@pytest.fixture
def as_for_users():
    jaxtyping.config.update("jaxtyping_disable", True)
    yield
    jaxtyping.config.update("jaxtyping_disable", False)


@pytest.mark.usefixtures("as_for_users")
@pytest.mark.parametrize(
    ("function", "arguments", "name", "shapes"),
    [
        ("tvl1_flow", (COLOUR, COLOUR), "first", "(H, W), not (8, 8, 3)"),
        ("tvl1_flow", (ROWS, ROWS.T), "second", "(4, 3), not (3, 4)"),
        ("optical_strain", (COLOUR,), "flow", "(H, W, 2), not (8, 8, 3)"),
        ("normalize_flow", (CLIP,), "flow", "(H, W, C), not (4, 8, 8, 3)"),
        ("mirror_flow", (ROWS,), "flow", "(H, W, C), not (4, 3)"),
        ("augment_flow", (None, CLIP), "flow", "(H, W, C), not (4, 8, 8, 3)"),
        ("gabor_magnitudes", (COLOUR,), "image", "(H, W), not (8, 8, 3)"),
        ("lbp_top", (CLIP,), "clip", "(T, H, W), not (4, 8, 8, 3)"),
        ("hog_top", (CLIP,), "clip", "(T, H, W), not (4, 8, 8, 3)"),
        ("higo_top", (ROWS,), "clip", "(T, H, W), not (4, 3)"),
        ("interpolate_time", (CLIP,), "clip", "(T, H, W), not (4, 8, 8, 3)"),
        ("magnify_motion", (CLIP,), "clip", "(T, H, W), not (4, 8, 8, 3)"),
        ("fisher_score", (ROWS, np.arange(3)), "labels", "(4), not (3)"),
        ("chi_square_kernel", (ROWS, ROWS.T), "second", "(M, 3), not (3, 4)"),
        ("intersection_kernel", (ROWS[0], ROWS), "first", "(N, D), not (3)"),
    ],
)
def test_a_wrong_shape_is_refused_by_name(function, arguments, name, shapes):
    with pytest.raises(ValueError, match=re.escape(f"{name} must have shape {shapes}.")):
        getattr(jfer, function)(*arguments)


@pytest.mark.usefixtures("as_for_users")
def test_only_arrays_of_real_numbers_are_taken():
    with pytest.raises(TypeError, match="flow must hold real numbers, not complex128"):
        jfer.normalize_flow(COLOUR * 1j)
    with pytest.raises(TypeError, match="flow must be a NumPy or JAX array, not list"):
        jfer.normalize_flow(COLOUR.tolist())
    for dtype in (bool, np.uint8, jnp.bfloat16):
        assert jax.eval_shape(jfer.normalize_flow, COLOUR.astype(dtype)).dtype == np.float32
