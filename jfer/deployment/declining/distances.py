"""How far a sample lies from a model's training data: by its features, and by the look of its face.

Neither distance needs a label or the fitted state, so both serve every method and task. What they
keep of the training data are means and deviations, and no sample.
"""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from jfer.extraction.extractor import Extractor
from jfer.faces.cropping import is_filled

_MOST_FEATURES = 20_000  # evenly spread ones say as much as all
_MAP_SIDE = 28
_FACE_SIDE, _CELL = 48, 3
_FAINT_EDGE = 0.5  # in grey levels per pixel
_VARIANCE_FLOOR = 0.01  # of the mean variance, so that nearly dead features are not blown up
_NO_FACE_PENALTY = 0.5
_TINY = 1e-6


def _standardised(picture: np.ndarray) -> Float[np.ndarray, "pixels channels"]:
    """A flow or a picture at one size, without the offset and the scale of each channel."""
    small = cv2.resize(
        picture.astype(np.float32), (_MAP_SIDE, _MAP_SIDE), interpolation=cv2.INTER_AREA
    )
    values = small.reshape(_MAP_SIDE**2, -1)
    values -= np.median(values, axis=0)
    return values / (values.std(0) + _TINY)


def feature_vector(extractor: Extractor, features: np.ndarray) -> Float[np.ndarray, " D"]:
    """What is compared of one sample's features.

    Methods scale each flow and each picture by itself, and ready-made flows come in any unit. So
    only the pattern of those counts.
    """
    if extractor.per_frame:
        features = features.mean(0, dtype=np.float32)
    elif extractor.yields == "flow" and features.ndim == 3:
        features = _standardised(features[..., :2])
    elif extractor.yields == "image" and features.ndim > 1:
        features = _standardised(features)
    values = np.ravel(features)
    spread = np.linspace(0, len(values) - 1, min(len(values), _MOST_FEATURES)).astype(int)
    return values[spread].astype(np.float32)


class FeatureSpread(NamedTuple):
    """The mean and the deviation of each of the training samples' features."""

    mean: Float[np.ndarray, " D"]
    scale: Float[np.ndarray, " D"]

    @classmethod
    def of(cls, vectors: Float[np.ndarray, "N D"]) -> FeatureSpread:
        """The spread of some samples' `feature_vector`s."""
        variance = vectors.var(0, dtype=float)
        scale = np.sqrt(variance + _VARIANCE_FLOOR * (variance.mean() or 1))
        return cls(vectors.mean(0, dtype=float).astype(np.float32), scale.astype(np.float32))

    def distances(self, vectors: Float[np.ndarray, "N D"]) -> Float[np.ndarray, " N"]:
        """The root mean square of each sample's standardised features. Near 1 is usual."""
        standard = (vectors.astype(float) - self.mean) / self.scale
        return np.sqrt(np.square(standard).mean(1))


def middle_face(faces: UInt8[np.ndarray, "T H W ..."]) -> UInt8[np.ndarray, "H W"]:
    """The middle one of the faces that an extractor has picked, in grey."""
    face = faces[len(faces) // 2]
    return cv2.cvtColor(face, cv2.COLOR_RGB2GRAY) if face.ndim == 3 else face


def face_vector(face: UInt8[np.ndarray, "H W"]) -> Float[np.ndarray, " L"]:
    """The main direction of the edges in each small cell, and last whether a detector sees a face.

    Directions change little with the light, the skin or the camera. They cancel in noise, and a
    blank picture has none.
    """
    small = cv2.resize(face, (_FACE_SIDE, _FACE_SIDE), interpolation=cv2.INTER_AREA)
    down, across = np.gradient(small.astype(np.float32))
    gradient = np.asarray(across + 1j * down)
    strength = np.abs(gradient)

    def by_cell(values: np.ndarray) -> np.ndarray:
        return values.reshape(-1, _CELL, _FACE_SIDE // _CELL, _CELL).mean((1, 3)).ravel()

    # Squaring doubles the angle, so that light-to-dark and dark-to-light edges count alike.
    directions = by_cell(np.square(gradient) / (strength + _TINY))
    directions /= by_cell(strength) + _FAINT_EDGE
    parts = [directions.real, directions.imag, np.array([is_filled(face)])]
    return np.concatenate(parts, dtype=np.float32)


class MeanFace(NamedTuple):
    """The mean of the training faces' edge directions, at length one."""

    directions: Float[np.ndarray, " E"]

    @classmethod
    def of(cls, vectors: Float[np.ndarray, "N L"]) -> MeanFace:
        """The mean of some faces' `face_vector`s."""
        mean = vectors[:, :-1].mean(0)
        return cls(mean / (np.linalg.norm(mean) + np.float32(_TINY)))

    def distances(self, vectors: Float[np.ndarray, "N L"]) -> Float[np.ndarray, " N"]:
        """One less the cosine with the mean face, and more where the detector sees no face."""
        directions, is_seen = vectors[:, :-1], vectors[:, -1]
        cosines = directions @ self.directions / (np.linalg.norm(directions, axis=1) + _TINY)
        return 1 - cosines + _NO_FACE_PENALTY * (1 - is_seen)
