"""The task `units`: each of some action units is present in a sample, absent, or not coded."""

from jfer.tasks.units.definition import Units

__all__ = ["Units"]
