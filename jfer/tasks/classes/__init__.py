"""The task `classes`: each sample has one label."""

from jfer.tasks.classes.definition import Classes

__all__ = ["Classes"]
