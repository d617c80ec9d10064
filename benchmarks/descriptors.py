"""LBP-TOP beside scikit-image, and HOG-TOP and HIGO-TOP beside vectorised NumPy."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from skimage.feature import local_binary_pattern

from benchmarks.timing import CORES, processes, row, timed
lazy import jfer
lazy from jfer.datasets import synthetic

CASES = [
    (name, shape, blocks)
    for name in ("lbp", "hog", "higo")
    for shape, blocks in [((10, 128, 128), (6, 6, 3)), ((30, 231, 190), (5, 4, 1))]
]


@functools.cache
def first_bins(shape, blocks, bins):
    t, y, x = np.indices(shape, sparse=True)
    cell = (y * blocks[0] // shape[1], x * blocks[1] // shape[2], t * blocks[2] // shape[0])
    return np.ravel_multi_index(cell, blocks) * bins


def histograms(labels, weights, blocks, bins):
    index = (first_bins(labels.shape, blocks, bins) + labels).ravel()
    counts = np.bincount(index, weights, np.prod(blocks) * bins).reshape(-1, bins)
    return counts / np.maximum(counts.sum(1, keepdims=True), 1e-9)


def peer_lbp(clip, blocks):
    planes = []
    for axis in range(3):
        slices = np.moveaxis(clip, axis, 0)[1:-1]
        codes = np.stack([local_binary_pattern(one, 8, 1, "nri_uniform") for one in slices])
        labels = np.moveaxis(codes[:, 1:-1, 1:-1], 0, axis).astype(int)
        planes.append(histograms(labels, None, blocks, 59))
    return np.stack(planes, 1).ravel()


def peer_gradients(clip, blocks, weighted):
    grey = clip.astype(np.float32)
    dt = grey[2:, 1:-1, 1:-1] - grey[:-2, 1:-1, 1:-1]
    dy = grey[1:-1, 2:, 1:-1] - grey[1:-1, :-2, 1:-1]
    dx = grey[1:-1, 1:-1, 2:] - grey[1:-1, 1:-1, :-2]
    planes = []
    for down, across in [(dy, dx), (dt, dx), (dt, dy)]:
        labels = (np.arctan2(down, across) * np.float32(4 / np.pi) + 4.00001).astype(np.int32) & 7
        square = down * down + across * across
        planes.append(
            histograms(labels, (np.sqrt(square) if weighted else square > 0).ravel(), blocks, 8)
        )
    return np.stack(planes, 1).ravel()


PEERS = {
    "lbp": peer_lbp,
    "hog": functools.partial(peer_gradients, weighted=True),
    "higo": functools.partial(peer_gradients, weighted=False),
}


def peer_all(name, blocks, clips):
    return np.stack([PEERS[name](clip, blocks) for clip in clips])


def measure(case):
    name, (frames, height, width), blocks = case
    drawn = synthetic.draw_dataset(subjects=CORES, repeats=1, frames=frames, side=height)["frames"]
    clips = np.tile(drawn[..., :width], (400 // frames, 1, 1, 1))
    describe = functools.partial(getattr(jfer, f"{name}_top"), blocks=blocks)
    ours = timed(functools.partial(jfer.map_samples, describe, clips), 9)

    work, shares = functools.partial(peer_all, name, blocks), np.array_split(clips, CORES)
    peers = []
    for pool in (ThreadPoolExecutor(CORES), processes()):
        with pool:
            peers.append(timed(lambda pool=pool: np.concatenate(list(pool.map(work, shares)))))
    gap = np.abs(ours.result - peers[0].result).mean()
    title = f"{name.upper()}-TOP, {frames}×{height}×{width}, per clip"
    return row(title, ours, min(peer.seconds for peer in peers), len(clips), f"{gap:.0e}")
