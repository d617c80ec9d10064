"""What a row of a dataset says about its clip."""

from typing import NamedTuple

MICRO, MACRO = KINDS = ("micro", "macro")
LONGEST_MICRO_SECONDS = 0.5


def kind_of(seconds: float) -> str:
    """`micro` or `macro`, by how long an expression is shown: its last frame counts whole."""
    return MICRO if seconds <= LONGEST_MICRO_SECONDS + 1e-3 else MACRO  # timestamps are rounded


class KeyFrames(NamedTuple):
    """Frame numbers and times as annotated; None where there is no annotation.

    `start` and `end` are seconds from the first frame. They stand in for a missing onset or offset.
    """

    onset: int | None = None
    apex: int | None = None
    offset: int | None = None
    start: float | None = None
    end: float | None = None


class Hints(NamedTuple):
    """What is known of a sample's face and timing, so that it need not be found or assumed."""

    cropped: bool = False
    eyes: tuple[float, ...] = ()  # x and y of one eye, then of the other
    box: tuple[float, ...] = ()  # left, top, width, height
    fps: float | None = None
