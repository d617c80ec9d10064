"""EfficientNet: the network, its depthwise convolution, and timm's weights for it."""

from jfer.models.efficientnet.network import STAGES, EfficientNet, Variant, stage

__all__ = ["STAGES", "EfficientNet", "Variant", "stage"]
