"""Samples' aligned faces on disk, so that a second method need not decode and align them again."""

import dataclasses
from pathlib import Path

import numpy as np

from jfer.config import FaceSettings
from jfer.datasets.dataset import Dataset
from jfer.datasets.identity import HashedClip, Identity
from jfer.extraction.cache import CacheFolder, limit_bytes
from jfer.extraction.extractor import Extractor
from jfer.faces import detectors
from jfer.faces.aligned_clips import AlignedClip, align_clip
from jfer.faces.reading import Faces, read_faces
from jfer.media.opening import Clip, open_clip
from jfer.media.spans import Span, annotated_ends

_FEW_FRAMES = 12  # cropped ones are decoded again about as quickly as they are saved and read
_MOST_FRAMES = 1000  # of a longer clip, a method may need only a small part
_SHARE_OF_CACHE = 0.5  # that one dataset's faces may take, since features are worth more


def _restored(arrays: dict[str, np.ndarray]) -> AlignedClip | None:
    if not arrays.keys() >= set(AlignedClip._fields):
        return None
    return AlignedClip(
        span=Span(*arrays["span"].tolist()),
        shown=arrays["shown"],
        faces=arrays["faces"],
        transforms=arrays["transforms"],
        notes=tuple(arrays["notes"].tolist()),
        cropped=bool(arrays["cropped"]),
        surveyed=bool(arrays["surveyed"]),
    )


@dataclasses.dataclass
class FaceCache:
    """Reads samples as `read_faces` does, whatever it holds. All sizes of face share its entries.

    Attributes:
        face: prepared settings.
        entries: for each sample its identity and, where there is one, its `AlignedClip`.
        room: how many more bytes of faces it may save.
    """

    face: FaceSettings
    entries: CacheFolder
    room: float

    @classmethod
    def of(cls, root: Path, face: FaceSettings) -> FaceCache:
        entries = CacheFolder.of(root, ["faces", detectors.identity(face) | {"size": None}])
        return cls(face, entries, _SHARE_OF_CACHE * limit_bytes())

    def _save(self, name: str, aligned: AlignedClip | None, identity: Identity) -> None:
        if len(identity) <= _FEW_FRAMES and (aligned is None or aligned.cropped):
            return
        arrays = {"identity": identity}
        if aligned and aligned.faces.nbytes <= self.room:
            self.room -= aligned.faces.nbytes
            arrays |= aligned._asdict() | {"notes": np.array(aligned.notes, str)}
        self.entries.save(name, arrays)

    def read(
        self,
        dataset: Dataset,
        row: int,
        source: Path | np.ndarray | Clip,
        name: str,
        extractor: Extractor,
    ) -> tuple[Faces, Identity]:
        """The faces that the extractor picks of the sample with that digest, and its identity."""
        keys, hints = dataset.key_frames(row), dataset.hints(row)

        def picked(aligned: AlignedClip | None, source: Path | np.ndarray | Clip) -> Faces:
            pick, colour, face = extractor.pick, extractor.colour, self.face
            if aligned and aligned.cropped:  # so the question is not asked again
                face = face.model_copy(update={"detector": "none", "yunet_file": ""})
            taken = aligned and aligned.take(source, pick, face.size, colour)
            return taken or read_faces(source, keys, pick, face, hints, colour)

        stored = self.entries.load(name)
        if stored and "identity" in stored:
            return picked(_restored(stored), source), stored["identity"]
        with open_clip(source) as clip:
            first, last = annotated_ends(clip, keys, hints.fps)
            hashed, is_long = HashedClip(clip, first, last), last - first >= _MOST_FRAMES
            aligned = None if is_long else align_clip(hashed, keys, self.face, hints)
            faces = picked(aligned, hashed if aligned or is_long else source)
            identity = hashed.identity()
        self._save(name, aligned, identity)
        return faces, identity
