"""VGG-16: the network, its fast convolution for CPUs, and PyTorch's weights for it."""

from jfer.models.vgg.network import VggConvolutions, VggDense, feature_count

__all__ = ["VggConvolutions", "VggDense", "feature_count"]
