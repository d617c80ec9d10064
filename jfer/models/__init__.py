"""Flax NNX modules."""

from jfer.models.autoencoder import Autoencoder

__all__ = ["Autoencoder"]
