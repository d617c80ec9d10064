"""Against timm, with the hub's weights. These need the `bench` extra and a download."""

import jax
import numpy as np
import pytest
from flax import nnx

from jfer import JferError
from jfer.models import EfficientNet
from jfer.models.efficientnet.weights import efficientnet_state

timm, torch = pytest.importorskip("timm"), pytest.importorskip("torch")


def arrays_of(peer):
    return {name: value.numpy().copy() for name, value in peer.state_dict().items()}


def converted(peer, variant, **stages):
    model = nnx.eval_shape(lambda: EfficientNet(variant, **stages, rngs=nnx.Rngs(0)))
    return nnx.merge(nnx.graphdef(model), efficientnet_state(arrays_of(peer), variant, **stages))


def as_input(peer, images):
    standard = (images / 255 - peer.pretrained_cfg["mean"]) / peer.pretrained_cfg["std"]
    return torch.tensor(standard, dtype=torch.float32).permute(0, 3, 1, 2)


@pytest.mark.parametrize(
    "name, shape",
    [("b0.ra_in1k", (224, 224)), ("b2.ra_in1k", (97, 130)), ("b3.ra2_in1k", (288, 288))],
)
def test_maps_and_logits_match(name, shape):
    from skimage import data

    peer = timm.create_model(f"efficientnet_{name}", pretrained=True).eval()
    images = data.astronaut()[None, : shape[0], 80 : 80 + shape[1]]
    ours = np.array(nnx.jit(EfficientNet.__call__)(converted(peer, name[:2]), images))
    with torch.inference_mode():
        maps = peer.forward_features(as_input(peer, images))
        logits = [peer.forward_head(one) for one in (maps, torch.tensor(ours).permute(0, 3, 1, 2))]
    np.testing.assert_allclose(ours, maps.permute(0, 2, 3, 1), atol=1e-3)
    np.testing.assert_allclose(*logits, atol=1e-3)


def test_training_mode_gives_the_same_gradients_and_running_means(rng):
    torch.manual_seed(0)
    peer = timm.create_model("efficientnet_b1.ft_in1k").train()
    images = rng.integers(0, 256, (4, 33, 33, 3))
    model = converted(peer, "b1", last=4)

    @nnx.jit
    def gradients(model):
        return nnx.grad(lambda model: jax.numpy.sin(model(images, training=True)).mean())(model)

    ours = gradients(model)["layers"]
    stem = peer.bn1(peer.conv_stem(as_input(peer, images)))
    peer.blocks[:3](stem).sin().mean().backward()
    grads = {name: p.grad.numpy() for name, p in peer.named_parameters() if p.grad is not None}
    theirs = efficientnet_state(arrays_of(peer) | grads, "b1", last=4)["layers"]
    for name in ("stage2_1", "stage3_0", "stage4_0"):
        wanted = theirs[name]["filter"]
        got = ours[name]["filter"]["kernel"][...]
        np.testing.assert_allclose(got, wanted["kernel"], atol=1e-3 * abs(wanted["kernel"]).max())
        np.testing.assert_allclose(model.layers[name].filter.mean[...], wanted["mean"], atol=1e-5)


def test_a_deeper_variant_of_the_same_width_is_refused():
    with pytest.raises(JferError, match="more blocks than efficientnet_b0"):
        efficientnet_state(arrays_of(timm.create_model("efficientnet_b1.ft_in1k")), "b0")
