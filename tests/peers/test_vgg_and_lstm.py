"""VGG-16 against timm with the real weights, and the LSTM against PyTorch's."""

import jax
import numpy as np
import timm
import torch
from flax import nnx

from jfer.models import SkipLstm, VggConvolutions, VggDense
from jfer.models.vgg import weights as vgg_weights
from jfer.store.weight_files import load_weights

NAME = "timm/vgg16.tv_in1k"


def holding(module, params):
    return nnx.merge(nnx.graphdef(nnx.eval_shape(lambda: module(rngs=nnx.Rngs(0)))), params)


def test_vgg_matches_timm(clips, rng):
    faces = np.pad(clips["frames"][:2, 0], [(0, 0), (32, 32), (32, 32)], "edge")[..., None]
    faces = np.concatenate([faces * [1, 0.8, 0.6], rng.uniform(0, 255, (1, 224, 224, 3))])
    peer, weights = timm.create_model(NAME[5:], pretrained=True).eval(), load_weights(NAME)
    scaled = (faces / 255 - peer.pretrained_cfg["mean"]) / peer.pretrained_cfg["std"]
    with torch.no_grad():
        maps = peer.forward_features(torch.tensor(scaled).float().permute(0, 3, 1, 2))
        expected = maps.permute(0, 2, 3, 1), peer.forward_head(maps, True), peer.forward_head(maps)

    convolutions = holding(VggConvolutions, vgg_weights.convolution_params(weights))
    maps = convolutions(vgg_weights.preprocess(faces, "imagenet"))
    fc7 = holding(VggDense, vgg_weights.dense_params(weights))(maps.reshape(3, -1))
    logits = fc7 @ weights["head.fc.weight"].T + weights["head.fc.bias"]
    gaps = [
        np.abs(ours - theirs.numpy()).max() for ours, theirs in zip((maps, fc7, logits), expected)
    ]
    assert max(gaps) < 1e-3


def test_the_lstm_and_its_gradients_match_pytorchs(rng):
    torch.manual_seed(0)
    steps, peer = rng.normal(size=(10, 4, 24)).astype("float32"), torch.nn.LSTM(24, 16, 2)
    expected = peer(torch.tensor(steps))[0]
    expected.square().sum().backward()

    def converted(part, second_bias):
        def layer(index):
            into, back, bias, more = (part(one).numpy() for one in peer.all_weights[index])
            bias = bias + second_bias * more
            return {"input": {"kernel": into.T, "bias": bias}, "recurrent": {"kernel": back.T}}

        return {"layers": {0: layer(0), 1: layer(1)}}

    def outputs(params):
        return holding(lambda rngs: SkipLstm(24, (16, 16), skip=False, rngs=rngs), params)(steps)

    params = converted(torch.detach, 1)
    np.testing.assert_allclose(outputs(params), expected.detach(), atol=1e-5)
    gradient = jax.grad(lambda params: (outputs(params) ** 2).sum())(params)
    for ours, theirs in zip(*map(jax.tree.leaves, (gradient, converted(lambda p: p.grad, 0)))):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
