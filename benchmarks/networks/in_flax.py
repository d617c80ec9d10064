"""Six ordinary networks in plain Flax, as a user would write them, with no thought for speed.

Each takes the shape of one sample, with channels last, and gives the logits of `CLASSES` classes.
"""

import math

import jax
import jax.numpy as jnp
from flax import nnx

from jfer.models import EfficientNet

CLASSES = 3


class SmallCnn(nnx.Module):
    def __init__(self, shape, rngs):
        height, width, channels = shape
        self.first = nnx.Conv(channels, 32, (3, 3), rngs=rngs)
        self.second = nnx.Conv(32, 64, (3, 3), rngs=rngs)
        self.hidden = nnx.Linear(64 * (height // 4) * (width // 4), 128, rngs=rngs)
        self.output = nnx.Linear(128, CLASSES, rngs=rngs)

    def __call__(self, x):
        for conv in (self.first, self.second):
            x = nnx.max_pool(nnx.relu(conv(x)), (2, 2), (2, 2))
        return self.output(nnx.relu(self.hidden(x.reshape(len(x), -1))))


class ConvNorm(nnx.Module):
    def __init__(self, inputs, outputs, side, rngs, stride=1, groups=1):
        self.conv = nnx.Conv(
            inputs,
            outputs,
            (side, side),
            stride,
            padding=side // 2,
            feature_group_count=groups,
            use_bias=False,
            rngs=rngs,
        )
        self.norm = nnx.BatchNorm(outputs, momentum=0.9, rngs=rngs)

    def __call__(self, x):
        return self.norm(self.conv(x))


class ResidualBlock(nnx.Module):
    def __init__(self, inputs, outputs, stride, rngs):
        self.first = ConvNorm(inputs, outputs, 3, rngs, stride)
        self.second = ConvNorm(outputs, outputs, 3, rngs)
        self.shortcut = ConvNorm(inputs, outputs, 1, rngs, stride) if stride > 1 else None

    def __call__(self, x):
        shortcut = self.shortcut(x) if self.shortcut else x
        return nnx.relu(self.second(nnx.relu(self.first(x))) + shortcut)


class ResNet(nnx.Module):
    def __init__(self, shape, rngs):
        self.stem = ConvNorm(shape[-1], 16, 3, rngs)
        sizes = [(16, 16, 1), (16, 32, 2), (32, 64, 2)]
        self.blocks = nnx.Sequential(*[ResidualBlock(*size, rngs) for size in sizes])
        self.output = nnx.Linear(64, CLASSES, rngs=rngs)

    def __call__(self, x):
        return self.output(self.blocks(nnx.relu(self.stem(x))).mean((1, 2)))


class SeparableCnn(nnx.Module):
    def __init__(self, shape, rngs):
        layers = [ConvNorm(shape[-1], 32, 3, rngs, stride=2), nnx.relu]
        for inputs, outputs, stride in [(32, 64, 1), (64, 128, 2), (128, 128, 1)]:
            layers += [ConvNorm(inputs, inputs, 3, rngs, stride, groups=inputs), nnx.relu]
            layers += [ConvNorm(inputs, outputs, 1, rngs), nnx.relu]
        self.layers = nnx.Sequential(*layers)
        self.output = nnx.Linear(128, CLASSES, rngs=rngs)

    def __call__(self, x):
        return self.output(self.layers(x).mean((1, 2)))


class Cnn3d(nnx.Module):
    def __init__(self, shape, rngs):
        *sides, channels = shape
        self.first = nnx.Conv(channels, 16, (3, 3, 3), rngs=rngs)
        self.second = nnx.Conv(16, 32, (3, 3, 3), rngs=rngs)
        self.hidden = nnx.Linear(32 * math.prod(side // 4 for side in sides), 64, rngs=rngs)
        self.output = nnx.Linear(64, CLASSES, rngs=rngs)

    def __call__(self, x):
        for conv in (self.first, self.second):
            x = nnx.max_pool(nnx.relu(conv(x)), (2, 2, 2), (2, 2, 2))
        return self.output(nnx.relu(self.hidden(x.reshape(len(x), -1))))


class EncoderLayer(nnx.Module):
    def __init__(self, width, rngs):
        self.before_attention = nnx.LayerNorm(width, epsilon=1e-5, rngs=rngs)
        self.attention = nnx.MultiHeadAttention(4, width, decode=False, rngs=rngs)
        self.before_dense = nnx.LayerNorm(width, epsilon=1e-5, rngs=rngs)
        self.widen = nnx.Linear(width, 4 * width, rngs=rngs)
        self.narrow = nnx.Linear(4 * width, width, rngs=rngs)

    def __call__(self, x):
        x += self.attention(self.before_attention(x))
        return x + self.narrow(nnx.gelu(self.widen(self.before_dense(x))))


class Transformer(nnx.Module):
    def __init__(self, shape, rngs):
        height, width, channels = shape
        self.patches = nnx.Conv(channels, 64, (4, 4), 4, rngs=rngs)
        self.places = nnx.Param(0.02 * jax.random.normal(rngs(), (1, height * width // 16, 64)))
        self.layers = nnx.Sequential(EncoderLayer(64, rngs), EncoderLayer(64, rngs))
        self.output = nnx.Linear(64, CLASSES, rngs=rngs)

    def __call__(self, x):
        tokens = self.patches(x).reshape(len(x), -1, 64) + self.places[...]
        return self.output(self.layers(tokens).mean(1))


class Gru(nnx.Module):
    def __init__(self, shape, rngs):
        self.gru = nnx.RNN(nnx.GRUCell(shape[-1], 128, rngs=rngs), rngs=False)
        self.output = nnx.Linear(128, CLASSES, rngs=rngs)

    def __call__(self, x):
        return self.output(self.gru(x, initial_carry=jnp.zeros((len(x), 128)))[:, -1])


class EfficientNetB0(nnx.Module):
    """jfer's own, with all layers trained."""

    def __init__(self, shape, rngs):
        self.backbone = EfficientNet("b0", rngs=rngs)
        self.output = nnx.Linear(1280, CLASSES, rngs=rngs)

    def __call__(self, x):
        return self.output(self.backbone(128 + 64 * x, training=True).mean((1, 2)))
