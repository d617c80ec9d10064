"""Finding faces and their eyes with the Haar cascades in OpenCV's wheel."""

import threading
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float

from jfer.errors import JferError
from jfer.faces import alignment
from jfer.faces.alignment import Eyes
from jfer.media.opening import Frame

# The largest face is taken, so a quick search for a large one can come first.
_SEARCH_SIDES = (128, 480)
_MARGIN = 0.12  # the cascade needs some room around a face that fills the frame
_FACE_SIDE = 128  # at which eyes are searched
_USUAL_EYES = np.array([[0.32, 0.39], [0.68, 0.39]])  # in a detected box of side one
_EYE_REACH = 0.2
_SMALLEST_SCANNED = 22  # pixels, a little over the window of the cascade
_PACKAGE = "opencv-contrib-python-headless"

_loaded = threading.local()  # a classifier cannot be shared between threads


def _load(cascade: str) -> cv2.CascadeClassifier:
    folder = getattr(getattr(cv2, "data", None), "haarcascades", "")
    file = Path(folder) / f"haarcascade_{cascade}.xml"
    if not (hasattr(cv2, "CascadeClassifier") and folder and file.is_file()):
        raise JferError(
            f"This OpenCV has no Haar cascades. jfer needs {_PACKAGE}, which another OpenCV "
            "package has probably overwritten. Uninstall every opencv-* package, then run "
            f"`pip install {_PACKAGE}`."
        )
    return cv2.CascadeClassifier(str(file))


def _detections(
    cascade: str, image: np.ndarray, neighbours: int, smallest: int, growth: float
) -> np.ndarray:
    """Detections as rows of left, top, width, height, in an order that threads do not change."""
    if not hasattr(_loaded, cascade):
        setattr(_loaded, cascade, _load(cascade))
    found = getattr(_loaded, cascade).detectMultiScale(
        image, scaleFactor=growth, minNeighbors=neighbours, minSize=(smallest, smallest)
    )
    return np.array(sorted(map(tuple, found)), float).reshape(-1, 4)


def _boxes(cascade: str, image: np.ndarray, neighbours: int, smallest: int) -> np.ndarray:
    return _detections(cascade, image, neighbours, smallest, growth=1.1)


def widest_face(
    image: Frame, margin: int, smallest: int, neighbours: int, cascade: str = "frontalface_alt2"
) -> float:
    """The width of the widest face in an image padded by `margin` pixels; zero if there is none.

    A detection counts if that many `neighbours` confirm it.
    """
    padded = cv2.copyMakeBorder(image, margin, margin, margin, margin, cv2.BORDER_REPLICATE)
    return _boxes(cascade, padded, neighbours, smallest)[:, 2].max(initial=0)


def _face_boxes(frame: Frame) -> Float[np.ndarray, "faces 4"]:
    for side in _SEARCH_SIDES:
        scale = min(1.0, side / min(frame.shape))
        small = cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        margin = round(_MARGIN * min(small.shape))
        padded = np.pad(small, margin, mode="edge")
        boxes = _boxes("frontalface_alt2", padded, neighbours=3, smallest=24)
        if len(boxes) or scale == 1:
            break
    return (boxes - [margin, margin, 0, 0]) / scale


def _eye(face: Frame, usual: Float[np.ndarray, "2"]) -> Float[np.ndarray, "2"] | None:
    left, top = np.rint((usual - _EYE_REACH) * _FACE_SIDE).astype(int)
    side = round(2 * _EYE_REACH * _FACE_SIDE)
    boxes = _boxes("eye", face[top : top + side, left : left + side], neighbours=2, smallest=20)
    centres = (boxes[:, :2] + boxes[:, 2:] / 2 + [left, top]) / _FACE_SIDE
    return min(centres, key=lambda centre: np.hypot(*(centre - usual)), default=None)


def _eyes_in(face: Frame) -> Eyes:
    """In a face's box of side one. Eyes that are shut or hidden are placed where they are usual."""
    left, right = (_eye(face, usual) for usual in _USUAL_EYES)
    if left is not None and right is not None:
        across, down = right - left
        if 0.28 < across < 0.5 and abs(down) < 0.4 * across:
            return np.stack([left, right])
    return _USUAL_EYES


def _eyes(frame: Frame, box: Float[np.ndarray, "4"]) -> Eyes:
    corner, side = box[:2], box[2]
    patch = cv2.getRectSubPix(frame, (round(side),) * 2, tuple(corner + side / 2 - 0.5))
    shrinking = cv2.INTER_AREA if side > _FACE_SIDE else cv2.INTER_LINEAR
    face = cv2.resize(patch, (_FACE_SIDE, _FACE_SIDE), interpolation=shrinking)

    return corner + side * _eyes_in(face) - 0.5


def refine_eyes(frame: Frame, rough: Eyes) -> Eyes:
    """The eye centres near another detector's `rough` ones, or those where no eye is seen."""
    lower = alignment.similarity(1, (alignment.EYES - _USUAL_EYES)[0] @ [1, 1j] * _FACE_SIDE)
    transform = alignment.compose(alignment.transform_from_eyes(rough, _FACE_SIDE), lower)
    eyes = _eyes_in(alignment.cut_face(frame, transform, _FACE_SIDE))
    return alignment.in_frame(transform, eyes * _FACE_SIDE - 0.5)


def find_faces(frame: Frame) -> list[Eyes]:
    """The eyes of each face, from the largest face to the smallest."""
    return [_eyes(frame, box) for box in sorted(_face_boxes(frame), key=lambda box: -box[2])]


def rough_faces(frame: Frame, smallest: float) -> list[Eyes]:
    """Where the eyes usually are in every face of at least `smallest` pixels, the largest first."""
    scale = _SMALLEST_SCANNED / smallest
    if min(frame.shape) * scale < _SMALLEST_SCANNED / 2:
        return []
    small = cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    margin = round(_MARGIN * min(small.shape) / 2)
    padded = cv2.copyMakeBorder(small, margin, margin, margin, margin, cv2.BORDER_REPLICATE)
    boxes = _detections("frontalface_alt2", padded, neighbours=2, smallest=20, growth=1.15)
    boxes = (boxes[np.argsort(-boxes[:, 2], stable=True)] - [margin, margin, 0, 0]) / scale
    return [box[:2] + box[2] * _USUAL_EYES - 0.5 for box in boxes]
