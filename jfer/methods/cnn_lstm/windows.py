"""Clips of any length as overlapping windows of one length, which share their frames."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from pydantic import Field

from jfer.config import Settings
from jfer.extraction.stacks import Sequences
from jfer.types import Array


class WindowBatch(NamedTuple):
    steps: Float[Array, "... T D"]  # a short clip's last frame fills up its window
    lengths: Int[Array, "..."]
    labels: Array  # the `packed` targets


class Windows(NamedTuple):
    """Each window once per view of its frames, in the order of clip, time and view."""

    frames: Float[Array, "frames views D"]
    positions: Int[Array, "W T"]
    views: Int[Array, "W 1"]
    lengths: Int[Array, " W"]
    labels: Array

    def batch(self, rows: Int[Array, "..."] | slice) -> WindowBatch:
        steps = self.frames[self.positions[rows], self.views[rows]]
        return WindowBatch(steps, self.lengths[rows], self.labels[rows])


class WindowSettings(Settings):
    length: int = Field(10, ge=1, le=1000)
    """In frames used. A shorter clip is one masked window."""
    stride: int = Field(5, ge=1)
    """The step between windows. The last one ends with the clip."""

    def starts(self, frames: int) -> Int[np.ndarray, " windows"]:
        """The last window ends with the clip, so that no frame at the end is lost.

        >>> WindowSettings().starts(22).tolist(), WindowSettings().starts(3).tolist()
        ([0, 5, 10, 12], [0])
        """
        last = max(frames - self.length, 0)
        return np.append(np.arange(0, last, self.stride), last)

    def cut(self, clips: Sequences, labels: np.ndarray | None = None) -> tuple[Windows, Sequences]:
        """The windows, and for each clip the numbers of its own."""
        views = clips.frames.shape[1]
        starts = [np.repeat(self.starts(frames), views) for frames in clips.lengths]
        counts = np.array([len(some) for some in starts])
        clip = np.repeat(np.arange(len(clips)), counts)
        numbers, lengths = np.arange(len(clip)), np.minimum(clips.lengths, self.length)[clip]
        last_steps = lengths[:, None] - 1
        offsets = np.minimum(np.arange(self.length), last_steps)
        positions = (clips.starts[clip] + np.concatenate(starts))[:, None] + offsets
        labels = np.zeros(len(clip), int) if labels is None else labels[clip]
        windows = Windows(clips.frames, positions, numbers[:, None] % views, lengths, labels)
        return windows, Sequences.of(numbers, counts)
