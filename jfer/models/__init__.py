"""Flax NNX modules."""

from jfer.models.autoencoder import Autoencoder
from jfer.models.efficientnet import EfficientNet
from jfer.models.instance_attention import InstanceAttention
from jfer.models.lstm import Lstm, SkipLstm
from jfer.models.sssnet import SSSNet
from jfer.models.ststnet import STSTNet
from jfer.models.vgg import VggConvolutions, VggDense
from jfer.models.video import VideoNet
from jfer.models.vit import VisionTransformer

__all__ = [
    "Autoencoder",
    "EfficientNet",
    "InstanceAttention",
    "Lstm",
    "SSSNet",
    "STSTNet",
    "SkipLstm",
    "VggConvolutions",
    "VggDense",
    "VideoNet",
    "VisionTransformer",
]
