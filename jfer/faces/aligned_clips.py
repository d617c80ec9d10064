"""All faces of a clip, aligned once, from which any method takes what `read_faces` would give."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt8

from jfer.config import FaceSettings
from jfer.errors import UnusableSampleError
from jfer.faces.cutting import SIDE, cut_at_size
from jfer.faces.reading import Faces, check_room, locate
from jfer.media.annotations import Hints, KeyFrames
from jfer.media.black import LitFrames
from jfer.media.opening import Clip, open_clip
from jfer.media.spans import Span


class AlignedClip(NamedTuple):
    """A clip's faces from its onset to its offset.

    Attributes:
        span: its onset, apex and offset, on a clock that ticks evenly.
        shown: the position of the frame at each tick from the onset to the offset.
        faces: the face in each frame, in grey and at `SIDE`.
        transforms: where they were cut. There are none for cropped faces, or after a survey.
        notes: what there is to say of the clip.
        cropped: whether its frames are taken as faces that are cropped already.
        surveyed: whether the face changes abruptly. Some of the frames alone might not show that.
    """

    span: Span
    shown: Int[np.ndarray, " T"]
    faces: UInt8[np.ndarray, "T side side"]
    transforms: Float[np.ndarray, "_T 2 3"]
    notes: tuple[str, ...]
    cropped: bool
    surveyed: bool

    def take(
        self,
        source: Path | np.ndarray | Clip,
        pick: Callable[[Span], Sequence[int]],
        size: int,
        colour: bool,
    ) -> Faces | None:
        """The picked faces, or None if only `read_faces` can tell them.

        The source is opened only for another size or for colour, and no face is searched for.
        """
        onset, _, offset = self.span
        ticks = np.array(pick(self.span), int)
        if not len(ticks) or ticks.min() < onset or ticks.max() > offset:
            return None
        check_room(len(ticks), size, colour)
        frames, order = np.unique(self.shown[ticks - onset] - onset, return_inverse=True)
        if self.surveyed and len(frames) < len(self.faces):
            return None
        if size == SIDE and not colour:
            return Faces(self.faces[frames[order]], self.notes, self.cropped)
        if not len(self.transforms):
            return None
        with open_clip(source) as clip:
            read = LitFrames(clip, onset, onset, offset)
            faces = [
                cut_at_size(read(onset + frame, colour), self.transforms[frame], size)
                for frame in frames.tolist()
            ]
        return Faces(np.stack(faces)[order], self.notes, self.cropped)


def align_clip(clip: Clip, keys: KeyFrames, face: FaceSettings, hints: Hints) -> AlignedClip | None:
    """Align every frame. None if one of them cannot be used, which may shorten the clip."""
    try:
        located = locate(clip, keys, face, hints)
        onset, _, offset = located.span
        cuts = located.cut(list, range(onset, offset + 1), SIDE)
    except UnusableSampleError:  # it may be a frame that the method does not need
        return None
    transforms = [cut.transform for cut in cuts if cut.transform is not None]
    return AlignedClip(
        span=located.span,
        shown=located.shown[onset : offset + 1],
        faces=np.stack([cut.face for cut in cuts]),
        transforms=np.reshape(transforms, (-1, 2, 3)),
        notes=located.notes(),
        cropped=located.cropped,
        surveyed=located.cut.has_surveyed,
    )
