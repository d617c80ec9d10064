"""Gabor magnitudes beside OpenCV: a `filter2D` bank, and separable filters that share passes."""

import functools
import math
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np

from benchmarks.timing import CORES, processes, row, timed
lazy import jfer
lazy from jfer.datasets import synthetic

CASES = [
    ("filter2D", 128, 4),
    ("filter2D", 200, 4),
    ("filter2D", 96, 1),
    ("sepFilter2D", 128, 4),
]
WAVELENGTHS = 4 * 2 ** (np.arange(5) / 2)
ANGLES = np.pi * np.arange(8) / 8


@functools.cache
def wave(wavelength, cosine):
    """A complex kernel along one axis."""
    sigma = 0.56 * wavelength
    taps = np.arange(-math.ceil(3 * sigma), math.ceil(3 * sigma) + 1)
    envelope = cv2.getGaussianKernel(len(taps), sigma)[:, 0]
    return (envelope * np.exp(2j * np.pi * cosine * taps / wavelength)).astype(np.complex64)


@functools.cache
def parts(*factors):
    kernel = functools.reduce(np.outer, [wave(*factor) for factor in factors])
    return kernel.real.copy(), kernel.imag.copy()


def by_filter_2d(grey, length, kept):
    for angle in ANGLES:
        kernels = parts((length, np.sin(angle)), (length, np.cos(angle)))
        yield np.hypot(*(cv2.filter2D(grey, -1, kernel)[kept, kept] for kernel in kernels))


def by_separable(grey, length, kept):
    """Rows are thinned between the passes, and mirrored directions share both."""
    one, maps = np.ones(1, np.float32), {}
    for index, angle in enumerate(ANGLES[:5]):
        halves = [cv2.sepFilter2D(grey, -1, one, k)[kept] for k in parts((length, np.sin(angle)))]
        a, b, c, d = (
            cv2.sepFilter2D(half, -1, kernel, one)[:, kept]
            for half in halves
            for kernel in parts((length, np.cos(angle)))
        )
        maps[8 - index], maps[index] = np.hypot(a + d, c - b), np.hypot(a - d, c + b)
    return [maps[index] for index in range(8)]


def peer_all(name, stride, faces):
    cv2.setNumThreads(1)  # each core has its own share of the faces
    scale = by_filter_2d if name == "filter2D" else by_separable
    kept = slice(stride // 2, None, stride)
    greys = faces.astype(np.float32)
    return np.array([[list(scale(grey, n, kept)) for n in WAVELENGTHS] for grey in greys])


def measure(case):
    name, side, stride = case
    drawn = synthetic.draw_dataset(subjects=CORES, repeats=2, side=side)["frames"]
    faces = drawn.reshape(-1, side, side)
    describe = functools.partial(jfer.gabor_magnitudes, stride=stride)
    ours = timed(functools.partial(jfer.map_samples, describe, faces), 9)

    work, shares = functools.partial(peer_all, name, stride), np.array_split(faces, CORES)
    peers = []
    for pool in (ThreadPoolExecutor(CORES), processes()):
        with pool:
            peers.append(timed(lambda pool=pool: np.concatenate(list(pool.map(work, shares))), 2))
    gap = np.abs(ours.result - peers[0].result).mean()
    title = f"Gabor, 40 filters, {side}×{side}, stride {stride}, beside `{name}`, per face"
    return row(title, ours, min(peer.seconds for peer in peers), len(faces), f"{gap:.0e}")
