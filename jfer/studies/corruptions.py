"""Damage to aligned faces, for testing a model on worse pictures than it learned from."""

import math
from typing import Literal

import cv2
import numpy as np
from jaxtyping import Real, UInt8
from pydantic import Field

from jfer.config import Settings
from jfer.storage import digest

type CorruptionKind = Literal["occlusion", "gaussian", "salt-and-pepper", "resolution"]
type FaceStack = Real[np.ndarray, "T H W ..."]


def _occluded(faces: FaceStack, share: float, generator: np.random.Generator) -> FaceStack:
    """One black square, in the same place in all frames."""
    sides = [round(side * math.sqrt(share)) for side in faces.shape[1:3]]
    top, left = generator.integers(np.subtract(faces.shape[1:3], sides) + 1)
    covered = faces.copy()
    covered[:, top : top + sides[0], left : left + sides[1]] = 0
    return covered


def _per_pixel(values: Real[np.ndarray, "T H W"], faces: FaceStack) -> FaceStack:
    """Channels share their noise, so that methods in colour and in grey meet the same damage."""
    return values.reshape(values.shape + (1,) * (faces.ndim - 3))


def _noisy(faces: FaceStack, deviation: float, generator: np.random.Generator) -> FaceStack:
    noise = generator.standard_normal(faces.shape[:3], np.float32)
    return faces + 255 * deviation * _per_pixel(noise, faces)


def _speckled(faces: FaceStack, share: float, generator: np.random.Generator) -> FaceStack:
    draws = _per_pixel(generator.random(faces.shape[:3]), faces)
    return np.where(draws < share, 255 * (draws < share / 2), faces)


def _blurred(faces: FaceStack, scale: float, generator: np.random.Generator) -> FaceStack:
    full = faces.shape[2], faces.shape[1]
    small = [max(1, round(side * scale)) for side in full]
    shrunk = (cv2.resize(face, small, interpolation=cv2.INTER_AREA) for face in faces)
    return np.stack([cv2.resize(face, full, interpolation=cv2.INTER_LINEAR) for face in shrunk])


_DAMAGE = {
    "occlusion": _occluded,
    "gaussian": _noisy,
    "salt-and-pepper": _speckled,
    "resolution": _blurred,
}


class Corruption(Settings):
    """One kind of damage. What it draws depends on the seed and the sample, and on nothing else.

    `level` is the share of the face that is covered, the noise's standard deviation as a share of
    the grey range, the share of pixels turned black or white, or the share of each side kept.
    """

    kind: CorruptionKind
    level: float = Field(gt=0, le=1)
    seed: int = Field(0, ge=0)

    def __call__(self, faces: FaceStack, sample: str) -> UInt8[np.ndarray, "T H W ..."]:
        generator = np.random.default_rng(int(digest([self.seed, self.kind, sample]), 16))
        damaged = _DAMAGE[self.kind](faces, self.level, generator)
        return np.rint(damaged.astype(np.float32)).clip(0, 255).astype(np.uint8)
