"""TV-L1 beside OpenCV's DualTVL1, on onset and apex frames of synthetic faces."""

import functools
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np

import jfer
from benchmarks.timing import CORES, row, timed
from jfer.datasets import synthetic

CASES = [(128, 128), (170, 170), (231, 197), (340, 280)]


def opencv_flow(first, second):
    return cv2.optflow.DualTVL1OpticalFlow_create().calc(first, second, None)


def measure(shape):
    height, width = shape
    clips = synthetic.draw_dataset(subjects=4 * CORES, repeats=1, frames=3, side=height)["frames"]
    left = (height - width) // 2
    firsts, seconds = (clips[:, frame, :, left : left + width].copy() for frame in (0, 1))

    ours = timed(functools.partial(jfer.map_samples, jfer.tvl1_flow, firsts, seconds))
    own_threads = timed(lambda: list(map(opencv_flow, firsts[:4], seconds[:4], strict=True)), 1)
    cv2.setNumThreads(1)
    with ThreadPoolExecutor(CORES) as pool:
        pair_per_core = timed(lambda: list(pool.map(opencv_flow, firsts, seconds)), 1)

    peer = min(own_threads.seconds * len(clips) / 4, pair_per_core.seconds)
    gap = np.linalg.norm(ours.result - pair_per_core.result, axis=-1).mean()
    return row(f"TV-L1, {height}×{width}, per pair", ours, peer, len(clips), f"{gap:.3f} px")
