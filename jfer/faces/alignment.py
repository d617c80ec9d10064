"""Cutting a face out of a frame. A transform is a 2×3 map from face pixels to frame pixels."""

import math

import cv2
import numpy as np
from jaxtyping import Float

from jfer.media.opening import Frame

EYES = np.array([[0.32, 0.33], [0.68, 0.33]])
"""Where the eye centres of an aligned face lie, as (x, y) in a square of side one."""

type Transform = Float[np.ndarray, "2 3"]
type Eyes = Float[np.ndarray, "2 2"]
"""Eye centres as (x, y), the left one in the picture first."""


def similarity(turn: complex, shift: complex) -> Transform:
    """The map from z to turn × z + shift, where a point is z = x + iy."""
    return np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag]])


def compose(outer: Transform, inner: Transform) -> Transform:
    return outer @ np.array([*inner.tolist(), (0, 0, 1)])


def transform_from_eyes(eyes: Eyes, size: int) -> Transform:
    """The turn, scale and shift that put `eyes` at `EYES`."""
    found, wanted = eyes @ [1, 1j], (EYES * size - 0.5) @ [1, 1j]
    turn = (found[1] - found[0]) / (wanted[1] - wanted[0])
    return similarity(turn, found[0] - turn * wanted[0])


def in_frame(transform: Transform, eyes: Eyes) -> Eyes:
    """Where points of the aligned face are in the frame."""
    return eyes @ transform[:, :2].T + transform[:, 2]


def distance(eyes: Eyes, other: Eyes) -> float:
    """How far one face is from another, in eye distances of the first."""
    return np.linalg.norm(other - eyes, axis=1).mean() / np.linalg.norm(eyes[1] - eyes[0])


def transform_from_box(
    left: float, top: float, width: float, height: float, size: int
) -> Transform:
    x, y = width / size, height / size
    return np.array([[x, 0, left + (x - 1) / 2], [0, y, top + (y - 1) / 2]])


def warp(frame: Frame, transform: Transform, size: int) -> Frame:
    """The aligned face, with no averaging: quick, but a large face is aliased."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(
        frame, transform, (size, size), flags=flags, borderMode=cv2.BORDER_REPLICATE
    )


def cut_face(frame: Frame, transform: Transform, size: int) -> Frame:
    """The aligned face. A large one is averaged down, since aliasing would look like motion."""
    factor = max(1, math.ceil(max(map(math.hypot, *transform[:, :2].tolist(), strict=True)) - 0.25))
    factor = min(factor, math.ceil(max(frame.shape) / size))  # a given box may dwarf the frame
    if factor == 1:
        return warp(frame, transform, size)
    finer = compose(transform, transform_from_box(0, 0, 1, 1, factor))
    return cv2.resize(warp(frame, finer, size * factor), (size, size), interpolation=cv2.INTER_AREA)
