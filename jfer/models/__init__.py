"""Flax NNX modules."""

from jfer.models.autoencoder import Autoencoder
from jfer.models.efficientnet import EfficientNet
from jfer.models.instance_attention import InstanceAttention

__all__ = ["Autoencoder", "EfficientNet", "InstanceAttention"]
