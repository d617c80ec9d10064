"""Finding expressions in whole recordings."""

from jfer.tasks.spotting.definition import Spotting

__all__ = ["Spotting"]
