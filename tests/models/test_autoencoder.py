import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from jfer.models import Autoencoder
from jfer.models.grouping import mean_loss_by_groups


def conv(maps, layer):
    layout = ("NHWC", "HWIO", "NHWC")
    kernel, bias = layer()
    return jax.lax.conv_general_dilated(maps, kernel, (1, 1), "SAME", None, None, layout) + bias


def plain(model, images):
    """The network as the paper draws it."""
    maps = images[..., None]
    for layer in (model.down1, model.down2):
        maps = nnx.max_pool(jax.nn.relu(conv(maps, layer)), (2, 2), (2, 2))
    code = maps
    for layer in (model.up1, model.up2):
        maps = jax.nn.relu(conv(maps.repeat(2, 1).repeat(2, 2), layer))
    return code, jax.nn.sigmoid(conv(maps, model.output))[..., 0]


def fast(model, images):
    return model.encode(images), model(images)


@pytest.mark.parametrize(
    ("filters", "shape"), [((16, 8), (5, 28, 28)), ((3, 5), (2, 8, 20)), ((4, 4), (1, 4, 4))]
)
def test_fast_form_equals_the_plain_network_in_outputs_and_gradients(rng, filters, shape, request):
    if filters == (16, 8):  # the method's own sizes
        request.getfixturevalue("optimised")
    model = nnx.eval_shape(lambda: Autoencoder(filters=filters, rngs=nnx.Rngs(0)))
    structure, params = nnx.split(model)
    params = jax.tree.map(lambda leaf: rng.uniform(-0.15, 0.2, leaf.shape).astype("f"), params)
    images = rng.random(shape, np.float32)
    images[0, :, : shape[2] // 2] = 0.5  # a flat area, where pooling meets ties

    def evaluate(form):
        def loss(params):
            outputs = form(nnx.merge(structure, params), images)
            return jnp.square(outputs[1] - images).sum(), outputs

        with jax.default_matmul_precision("highest"):
            return jax.jit(jax.grad(loss, has_aux=True))(params)

    expected = evaluate(plain)
    assert all(np.any(leaf) for leaf in jax.tree.leaves(expected))
    chex.assert_trees_all_close(evaluate(fast), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("pixels", [1, 50, 1000])
def test_a_loss_by_groups_has_the_value_and_gradient_of_the_whole_batch(rng, pixels):
    images, weights = rng.random((6, 4, 4), np.float32), rng.random(4, np.float32)

    def loss(weights, images):
        return jnp.square(images @ weights).mean()

    def tripled(weights):
        return 3 * mean_loss_by_groups(loss, weights, jnp.asarray(images), pixels)

    rows = images.reshape(-1, 4)
    expected = 3 * np.square(rows @ weights).mean(), 6 * rows.T @ (rows @ weights) / len(rows)
    chex.assert_trees_all_close(jax.value_and_grad(tripled)(weights), expected, rtol=1e-5)


def test_sides_that_four_does_not_divide_are_refused():
    with pytest.raises(ValueError, match="divisible"):
        jax.eval_shape(lambda: Autoencoder(rngs=nnx.Rngs(0))(jnp.zeros((1, 30, 28))))
