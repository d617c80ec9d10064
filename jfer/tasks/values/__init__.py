"""The task `values`: each sample has one or more numbers, such as valence and arousal."""

from jfer.tasks.values.definition import Values

__all__ = ["Values"]
