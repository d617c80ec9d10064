"""From PyTorch's VGG-16 weights to jfer's, and the input that each kind of weights expects.

Layers are found by their shapes and the order of their names, so timm's, torchvision's and the
VGG-Face conversions all serve.
"""

import itertools
import math
from collections.abc import Mapping
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Real
from natsort import natsorted

from jfer.errors import JferError
from jfer.models.vgg.network import BLOCKS
from jfer.types import Array, Tree

type Preprocessing = Literal["imagenet", "vgg-face", "vgg-face-bgr"]

_IMAGENET_MEAN, _IMAGENET_SCALE = 255 * np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
_FACE_MEAN = np.array([129.1863, 104.7624, 93.5940])
_WIDTH, _LAST_MAPS = 4096, (512, 7, 7)


def preprocess(faces: Real[Array, "... 3"], kind: Preprocessing) -> Float[jax.Array, "... 3"]:
    """RGB values from 0 to 255, as the weights of that kind were trained on them."""
    faces = jnp.asarray(faces, jnp.float32)
    leading_axes = tuple(range(faces.ndim - 1))
    if kind == "imagenet":
        centred = faces - np.expand_dims(_IMAGENET_MEAN, leading_axes)
        return centred / np.expand_dims(_IMAGENET_SCALE, leading_axes)
    centred = faces - np.expand_dims(_FACE_MEAN, leading_axes)
    return centred[..., ::-1] if kind == "vgg-face-bgr" else centred


def _layers(weights: Mapping[str, np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
    """The kernel and bias of each layer, in the order of their names."""
    names = natsorted(name.removesuffix("weight") for name in weights if name.endswith("weight"))
    return [
        (
            np.asarray(weights[f"{name}weight"], "float32"),
            np.asarray(weights[f"{name}bias"], "float32"),
        )
        for name in names
        if f"{name}bias" in weights
    ]


def convolution_params(weights: Mapping[str, np.ndarray], blocks: int = 5) -> Tree:
    """Convert PyTorch's arrays to the parameters of `VggConvolutions`."""
    layers = [(k, bias) for k, bias in _layers(weights) if k.ndim == 1 or k.shape[2:] == (3, 3)]
    widths = itertools.pairwise(itertools.chain([3], *BLOCKS))
    if [kernel.shape for kernel, _ in layers] != [(out, into, 3, 3) for into, out in widths]:
        raise JferError(
            "The weights are not VGG-16's: they need its 13 convolutions, without batch norm, "
            "each as NAME.weight and NAME.bias in PyTorch's layout."
        )
    used = layers[: sum(map(len, BLOCKS[:blocks]))]
    return {
        "layers": {
            index: {"kernel": np.ascontiguousarray(kernel.transpose(2, 3, 1, 0)), "bias": bias}
            for index, (kernel, bias) in enumerate(used)
        }
    }


def dense_params(weights: Mapping[str, np.ndarray]) -> Tree:
    """The parameters of `VggDense` at its default sizes."""
    layers = {(len(kernel), kernel[0].size): (kernel, bias) for kernel, bias in _layers(weights)}
    if not layers.keys() >= {(_WIDTH, math.prod(_LAST_MAPS)), (_WIDTH, _WIDTH)}:
        raise JferError(
            "The weights lack VGG-16's two dense layers. To start those from random values, set "
            "cnn.pretrained_dense=false."
        )
    (fc6, bias6), (fc7, bias7) = layers[_WIDTH, math.prod(_LAST_MAPS)], layers[_WIDTH, _WIDTH]
    channels_last = fc6.reshape(_WIDTH, *_LAST_MAPS).transpose(2, 3, 1, 0).reshape(-1, _WIDTH)
    return {
        "fc6": {"kernel": channels_last, "bias": bias6},
        "fc7": {"kernel": fc7.reshape(_WIDTH, _WIDTH).T, "bias": bias7},
    }
