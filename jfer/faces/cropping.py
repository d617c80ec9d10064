"""The one rule for whether a picture is a cropped face already, or a scene with faces to align.

It sees one sample's row and pixels, and the first line that applies decides:

1. With `face.detector=none`, or marked `cropped` and without `face.realign`: a crop.
2. With a `box` or `eyes`: aligned by those.
3. With `face.realign`: searched for a face.
4. At most 64 pixels on its longer side: a crop.
5. At most 128 pixels: a crop, unless it shows a face whose eyes are under 0.2 of that side apart.
6. Larger, square or upright, and filled by a face, with `face.detector=auto`: a crop.
7. Any other: searched for a face, in the onset frame and then in up to four later ones.

A face fills a picture if its box takes 85% of the longer side or its eyes are 0.3 of it apart.
Where the detector finds nothing, tilted and turned faces of the picture's size are tried too.
"""

import cv2
import numpy as np

from jfer.config import FaceSettings
from jfer.faces import alignment, haar
from jfer.faces.alignment import Eyes
from jfer.faces.detectors import detector
from jfer.media.opening import Frame

_TINY, _SMALL = 64, 128  # pixels on the longer side
_NARROWEST, _WIDEST = 0.6, 1.25  # a crop's width over its height
_SMALLEST_SIDE, _LONGEST_SHAPE = 16, 20  # of a frame in which a face is sought

# The distance between the eyes, as a share of the longer side. In an aligned face it is 0.36.
_SCENE_BELOW, _CROP_FROM = 0.2, 0.3

_TILTS = (0, 20, -20)  # degrees


def _shrunk(frame: Frame, side: int) -> Frame:
    """With `side` pixels on the longer side."""
    scale = side / max(frame.shape)
    return cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def _has_crop_shape(frame: Frame) -> bool:
    return _NARROWEST <= frame.shape[1] / frame.shape[0] <= _WIDEST


def _may_be_filled(frame: Frame) -> bool:
    """The quickest look for a face that fills the frame. It also passes looser framings."""
    return haar.widest_face(_shrunk(frame, 22), margin=2, smallest=20, neighbours=0) > 0


def _is_plainly_filled(frame: Frame) -> bool:
    """Whether a frontal face takes up 85% of the frame or more."""
    return haar.widest_face(_shrunk(frame, 32), margin=8, smallest=20, neighbours=2) >= 0.85 * 32


def is_filled(frame: Frame) -> bool:
    """Whether a face fills the frame, even a tilted or turned one that a detector would miss.

    So few places are tried that weak evidence seldom arises by chance.
    """
    small = _shrunk(frame, 48)
    height, width = small.shape
    for view in (small, cv2.flip(small, 1)):
        if haar.widest_face(view, margin=14, smallest=48, neighbours=1, cascade="profileface"):
            return True
        for degrees in _TILTS:
            turn = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1)
            turned = cv2.warpAffine(view, turn, (width, height), borderMode=cv2.BORDER_REPLICATE)
            if haar.widest_face(turned, margin=14, smallest=38, neighbours=1):
                return True
    return False


def _detect(frame: Frame, face: FaceSettings) -> list[Eyes]:
    has_room = min(frame.shape) >= max(_SMALLEST_SIDE, max(frame.shape) / _LONGEST_SHAPE)
    return detector(face)(frame) if has_room else []


def _eye_share(eyes: Eyes, frame: Frame) -> float:
    return float(np.linalg.norm(eyes[1] - eyes[0])) / max(frame.shape)


def _is_doubtful(eyes: Eyes, frame: Frame) -> bool:
    """Whether a small face is not seen again once aligned. It may be an eye of a large one."""
    transform = alignment.transform_from_eyes(eyes, _TINY)
    is_small = _eye_share(eyes, frame) < _SCENE_BELOW
    return is_small and not _may_be_filled(alignment.cut_face(frame, transform, _TINY))


def _in_small_picture(frame: Frame, face: FaceSettings) -> list[Eyes] | None:
    could_be_crop = _has_crop_shape(frame)
    if max(frame.shape) <= _TINY or (could_be_crop and _may_be_filled(frame)):
        return None
    faces = _detect(frame, face)
    if not faces or _eye_share(faces[0], frame) >= _SCENE_BELOW:
        return None
    return None if could_be_crop and is_filled(frame) else faces


def _in_large_picture(frame: Frame, face: FaceSettings) -> list[Eyes] | None:
    if face.detector != "auto" or face.yunet_file or not _has_crop_shape(frame):
        return _detect(frame, face)
    if _is_plainly_filled(frame):
        return None
    faces = _detect(frame, face)
    if not faces or _is_doubtful(faces[0], frame):
        return None if is_filled(frame) else faces
    return None if _eye_share(faces[0], frame) >= _CROP_FROM else faces


def faces_to_align(frame: Frame, face: FaceSettings) -> list[Eyes] | None:
    """The faces in a grey frame, the largest first; or None if the frame is a cropped face.

    A picture of up to 128 pixels is a crop unless it plainly shows a small face in a scene. A
    larger one is a crop if a face fills it and the settings name no detector. With `face.realign`,
    none is.
    """
    if face.realign:
        return _detect(frame, face)
    if max(frame.shape) <= _SMALL:
        return _in_small_picture(frame, face)
    return _in_large_picture(frame, face)
