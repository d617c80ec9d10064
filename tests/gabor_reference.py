"""Gabor magnitudes by OpenCV, as a reference."""

import math

import cv2
import numpy as np


def by_opencv(image, scales=5, directions=8, wavelength=4.0):
    """The magnitudes at every pixel."""
    maps = np.zeros((scales, directions, *image.shape))
    for scale, direction in np.ndindex(scales, directions):
        length = wavelength * 2 ** (scale / 2)
        sigma = 0.56 * length
        shape = (2 * math.ceil(3 * sigma) + 1,) * 2
        angle = np.pi * direction / directions
        total = cv2.getGaborKernel(shape, sigma, 0, 1e12, 1, 0).sum()
        kernels = [cv2.getGaborKernel(shape, sigma, angle, length, 1, p) for p in (0, np.pi / 2)]
        parts = [cv2.filter2D(image.astype(float), -1, kernel / total) for kernel in kernels]
        maps[scale, direction] = np.hypot(*parts)
    return maps
