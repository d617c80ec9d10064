"""Vision transformers: ViT and DINOv2."""

from jfer.models.vit.network import Architecture, VisionTransformer

__all__ = ["Architecture", "VisionTransformer"]
