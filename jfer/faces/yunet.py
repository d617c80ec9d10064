"""Finding faces and their eyes with YuNet (Wu, Peng and Yu, 2023), which OpenCV runs."""

import threading
from pathlib import Path

import cv2
import numpy as np
lazy import huggingface_hub

from jfer.errors import JferError
from jfer.faces import haar
from jfer.faces.alignment import Eyes
from jfer.media.opening import Frame

_REPOSITORY, _FILE = "opencv/face_detection_yunet", "face_detection_yunet_2023mar.onnx"
_REVISION = "3cc26e7f1014a5ee5d74a42acee58bafc9d0a310"
_REMEDY = (
    f"Get {_FILE} from https://huggingface.co/{_REPOSITORY}, put it in any folder, "
    "and set face.yunet_file to its path."
)
_LARGEST_MODEL_BYTES = 2**26
# It is trained on faces of up to about 300 pixels, so large ones are sought in a small copy.
_SEARCH_SIDES = (320, 960)
_LEAST_SCORE = 0.6
_EYE_TO_MOUTH_RATIO = 0.9  # the distance between the eyes over that from the eyes to the mouth

_loaded = threading.local()  # a detector cannot be shared between threads


def _download() -> str:
    try:
        return str(huggingface_hub.hf_hub_download(_REPOSITORY, _FILE, revision=_REVISION))
    except Exception as error:  # the client lets its HTTP library's own errors through
        raise JferError(f"The YuNet model cannot be downloaded. {_REMEDY}") from error


def model_file(given: str) -> Path:
    """The user's file, or else the model hub's, tried once so that a bad one fails early."""
    file = Path(given or _download()).expanduser()
    if not file.is_file():
        raise JferError(f"The YuNet model {file} does not exist. {_REMEDY}")
    try:
        if file.stat().st_size > _LARGEST_MODEL_BYTES:
            raise cv2.error("too large")
        find_faces(np.zeros((64, 64), np.uint8), file)
    except cv2.error as error:
        raise JferError(f"{file} is not a YuNet model that OpenCV can run. {_REMEDY}") from error
    return file


def _detector(model: Path) -> cv2.FaceDetectorYN:
    key = model, model.stat().st_mtime_ns
    if getattr(_loaded, "key", None) != key:
        weights, no_config = np.fromfile(model, np.uint8), np.empty(0, np.uint8)
        _loaded.detector = cv2.FaceDetectorYN.create(
            "onnx", weights, no_config, (64, 64), _LEAST_SCORE
        )
        _loaded.key = key
    return _loaded.detector


def find_faces(frame: Frame, model: Path) -> list[Eyes]:
    """The eyes of each face, from the largest face to the smallest."""
    detector = _detector(model)
    for side in _SEARCH_SIDES:
        scale = min(1.0, side / max(frame.shape))
        small = cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        detector.setInputSize(small.shape[::-1])
        _, rows = detector.detect(cv2.cvtColor(small, cv2.COLOR_GRAY2BGR))
        if rows is not None:  # a box, five landmarks with the eyes first, and a score
            rows = rows[np.argsort(-rows[:, 2] * rows[:, 3])].astype(float)
            return [haar.refine_eyes(frame, _eyes(row) / scale - 0.5) for row in rows]
        if scale == 1:
            break
    return []


def _eyes(row: np.ndarray) -> Eyes:
    """In a profile the eyes nearly coincide, so the eye-to-mouth line gives scale and turn."""
    left, right, _, *corners = row[4:14].reshape(5, 2) @ [1, 1j]
    centre, across = (left + right) / 2, right - left
    upright = (np.mean(corners) - centre) * -1j * _EYE_TO_MOUTH_RATIO
    if abs(across) < 0.75 * abs(upright):
        across = upright
    points = centre + np.array([-0.5, 0.5]) * across
    return np.stack([points.real, points.imag], axis=1)
