"""Choosing the face detector that the settings name."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jfer.config import FaceSettings
from jfer.errors import JferError, UnusableSampleError
from jfer.faces import haar, yunet
from jfer.faces.alignment import Eyes
from jfer.media.content import content_digest
from jfer.media.opening import Frame
from jfer.storage import once_per_file

type Detector = Callable[[Frame], list[Eyes]]
"""Gives the eyes of each face in a frame, from the largest face to the smallest."""

type Scanner = Callable[[Frame, float], list[Eyes]]
"""A quicker and rougher detector, which need not find faces of fewer pixels than it is given."""


def prepare(face: FaceSettings) -> FaceSettings:
    """Settings whose model, if they need one, is on this machine and works."""
    if face.detector not in ("auto", "yunet") and face.yunet_file:
        raise JferError(f"face.yunet_file is set, but face.detector is {face.detector}. Drop one.")
    if face.detector != "yunet" and not face.yunet_file:
        return face
    return face.model_copy(update={"yunet_file": str(yunet.model_file(face.yunet_file))})


def detector(face: FaceSettings) -> Detector:
    """The detector of prepared settings."""
    if face.yunet_file:
        return functools.partial(yunet.find_faces, model=Path(face.yunet_file))
    return haar.find_faces


def scanner(face: FaceSettings) -> Scanner:
    """The scanner of prepared settings."""
    if face.yunet_file:
        return lambda frame, smallest: yunet.find_faces(frame, Path(face.yunet_file))
    return haar.rough_faces


def no_face_error(face: FaceSettings) -> UnusableSampleError:
    """Why a sample cannot be used, with the settings that may help."""
    better = "" if face.yunet_file else "face.detector=yunet finds more; "
    return UnusableSampleError(
        f"no face was found ({better}for cropped faces, set face.detector=none)"
    )


@once_per_file
def _model_digest(file: Path) -> str:
    return content_digest(file)


def identity(face: FaceSettings) -> dict[str, Any]:
    """All in prepared settings that decides the faces: a model's weights, and not its path."""
    weights = face.yunet_file and _model_digest(Path(face.yunet_file))
    return face.model_dump() | {"yunet_file": weights}
