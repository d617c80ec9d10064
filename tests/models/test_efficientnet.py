import chex
import jax
import numpy as np
import pytest
from flax import nnx

from jfer import JferError
from jfer.models import EfficientNet
from jfer.models.efficientnet.convolution import convolve
from jfer.models.efficientnet.weights import efficientnet_state
from jfer.platforms import accelerator_forms


@pytest.mark.parametrize(
    ("kernel", "stride"),
    [((3, 3, 1, 3), 1), ((5, 5, 1, 3), 2), ((3, 3, 3, 4), 2), ((1, 1, 3, 4), 1)],
)
def test_the_form_for_inference_on_a_cpu_and_its_gradients_equal_xlas(kernel, stride, rng):
    arrays = [rng.normal(size=shape).astype(np.float32) for shape in [(2, 4, 7, 3), kernel]]

    def with_gradients(*arrays):
        value, pull = jax.vjp(lambda *pair: convolve(*pair, stride, training=False), *arrays)
        return value, *pull(jax.numpy.sin(value))

    with accelerator_forms():
        wanted = jax.jit(with_gradients)(*arrays)
    chex.assert_trees_all_close(jax.jit(with_gradients)(*arrays), wanted, atol=1e-4)


# timm's published counts, less the classifier's.
@pytest.mark.parametrize("variant, count", [("b0", 4_007_548), ("b2", 7_700_994)])
def test_the_variants_have_their_known_sizes(variant, count):
    model = nnx.eval_shape(lambda: EfficientNet(variant, rngs=nnx.Rngs(0)))
    assert sum(leaf.size for leaf in jax.tree.leaves(nnx.state(model, nnx.Param))) == count


def timm_stem(rng, channels=32):
    norm = {key: rng.uniform(0.5, 1.5, channels) for key in ("weight", "bias", "running_mean")}
    return {
        "conv_stem.weight": rng.normal(size=(channels, 3, 3, 3)),
        "bn1.running_var": np.full(channels, 4.0),
        **{f"bn1.{key}": value for key, value in norm.items()},
    }


def test_converted_weights_give_the_plain_convolution(rng):
    arrays, images = timm_stem(rng), rng.integers(0, 256, (2, 9, 8, 3), np.uint8)
    model = EfficientNet("b0", last=1, rngs=nnx.Rngs(0))
    nnx.update(model, efficientnet_state(arrays, "b0", last=1))

    standard = (images / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    plain = jax.lax.conv_with_general_padding(
        standard.transpose(0, 3, 1, 2), arrays["conv_stem.weight"], (2, 2), [(1, 1)] * 2, None, None
    ).transpose(0, 2, 3, 1)
    plain = (np.array(plain) - arrays["bn1.running_mean"]) / 2 * arrays["bn1.weight"]
    expected = jax.nn.silu(plain + arrays["bn1.bias"])
    np.testing.assert_allclose(nnx.jit(EfficientNet.__call__)(model, images), expected, atol=1e-4)


def test_a_batch_that_goes_in_groups_gives_each_images_own_maps(rng):
    structure, shapes = nnx.split(nnx.eval_shape(lambda: EfficientNet(last=3, rngs=nnx.Rngs(0))))
    state = jax.tree.map(lambda leaf: rng.uniform(0.01, 0.2, leaf.shape), shapes)
    images, run = (
        rng.integers(0, 256, (6, 24, 24, 3)),
        jax.jit(lambda s, x: nnx.merge(structure, s)(x)),
    )
    alone = np.concatenate([run(state, image[None]) for image in images])
    assert np.ptp(alone, axis=0).min() > 1e-4
    np.testing.assert_allclose(run(state, images), alone, rtol=1e-5)


def test_weights_of_another_network_are_refused_by_name(rng):
    with pytest.raises(JferError, match=r"efficientnet_b3: 'bn1.bias'.*has the shape \(32,\)"):
        efficientnet_state(timm_stem(rng), "b3", last=1)
    with pytest.raises(JferError, match="'blocks.0.0.*is missing"):
        efficientnet_state(timm_stem(rng), "b0", last=2)
