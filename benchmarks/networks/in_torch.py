"""The networks of `in_flax`, as a skilled user would write them in PyTorch.

Maps are channels-last in memory, ReLU comes after pooling or works in place, and attention and the
GRU are PyTorch's own fused layers. The sample's shape is given with channels last.
"""

import math

import torch
from torch import nn
lazy import timm

CLASSES = 3


def _pooled_cnn(shape, conv, pool, widths):
    *sides, channels = shape
    first, second, hidden = widths
    return nn.Sequential(
        *[conv(channels, first, 3, padding=1), pool(2), nn.ReLU(True)],
        *[conv(first, second, 3, padding=1), pool(2), nn.ReLU(True)],
        nn.Flatten(),
        nn.Linear(second * math.prod(side // 4 for side in sides), hidden),
        nn.ReLU(True),
        nn.Linear(hidden, CLASSES),
    )


def small_cnn(shape):
    return _pooled_cnn(shape, nn.Conv2d, nn.MaxPool2d, (32, 64, 128))


def cnn_3d(shape):
    return _pooled_cnn(shape, nn.Conv3d, nn.MaxPool3d, (16, 32, 64))


def _conv_norm(inputs, outputs, side, stride=1, groups=1):
    conv = nn.Conv2d(inputs, outputs, side, stride, side // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


def _classifier(channels):
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, CLASSES)]


class ResidualBlock(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.first = _conv_norm(inputs, outputs, 3, stride)
        self.second = _conv_norm(outputs, outputs, 3)
        self.shortcut = _conv_norm(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return self.second(self.first(x).relu_()).add_(self.shortcut(x)).relu_()


def resnet(shape):
    blocks = [ResidualBlock(*size) for size in [(16, 16, 1), (16, 32, 2), (32, 64, 2)]]
    return nn.Sequential(_conv_norm(shape[-1], 16, 3), nn.ReLU(True), *blocks, *_classifier(64))


def separable_cnn(shape):
    layers = [_conv_norm(shape[-1], 32, 3, stride=2), nn.ReLU(True)]
    for inputs, outputs, stride in [(32, 64, 1), (64, 128, 2), (128, 128, 1)]:
        layers += [_conv_norm(inputs, inputs, 3, stride, groups=inputs), nn.ReLU(True)]
        layers += [_conv_norm(inputs, outputs, 1), nn.ReLU(True)]
    return nn.Sequential(*layers, *_classifier(128))


class Transformer(nn.Module):
    def __init__(self, shape):
        super().__init__()
        height, width, channels = shape
        self.patches = nn.Conv2d(channels, 64, 4, 4)
        self.places = nn.Parameter(0.02 * torch.randn(1, height * width // 16, 64))
        options = {"dropout": 0, "activation": "gelu", "batch_first": True, "norm_first": True}
        self.layers = nn.Sequential(
            *[nn.TransformerEncoderLayer(64, 4, 256, **options) for _ in range(2)]
        )
        self.output = nn.Linear(64, CLASSES)

    def forward(self, x):
        tokens = self.patches(x).flatten(2).transpose(1, 2) + self.places
        return self.output(self.layers(tokens).mean(1))


class Gru(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.gru = nn.GRU(shape[-1], 128, batch_first=True)
        self.output = nn.Linear(128, CLASSES)

    def forward(self, x):
        return self.output(self.gru(x)[1][0])


def efficientnet_b0(shape):
    return timm.create_model("efficientnet_b0", num_classes=CLASSES)


def sssnet(shape):
    def block(inputs, outputs, side, pool):
        convolution = [nn.Conv2d(inputs, outputs, side), nn.MaxPool2d(pool), nn.ReLU(True)]
        return [*convolution, nn.BatchNorm2d(outputs), nn.Dropout2d(0.5)]

    side = ((shape[0] - 4) // 3 - 2) // 2
    dense = [nn.Linear(64 * side**2, 256), nn.ReLU(True), nn.Dropout(0.5), nn.Linear(256, 12)]
    return nn.Sequential(*block(3, 32, 5, 3), *block(32, 64, 3, 2), nn.Flatten(), *dense)
