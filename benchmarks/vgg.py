"""VGG-16's convolutions, beside timm in channels-last, on the same random weights."""

import functools

import numpy as np
lazy import jax
lazy import timm
lazy import torch
lazy from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from benchmarks.timing import CORES, in_new_process, processes, row, timed
lazy from jfer.config import FaceSettings
lazy from jfer.extraction.pipeline import Pipeline
lazy from jfer.extraction.vgg_frames import VggFrames
lazy from jfer.models.vgg.weights import convolution_params

CASES = [(224, 32), (96, 128), (160, 64)]  # side, images


@functools.cache
def peer_model():
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return timm.create_model("vgg16").features.eval().to(device, memory_format=torch.channels_last)


def peer_weights():
    return {name: value.cpu().numpy() for name, value in peer_model().state_dict().items()}


def peer_features(images, batch, threads, blocks=5):
    torch.set_num_threads(threads)
    model = peer_model()[: (5, 10, 17, 24, 31)[blocks - 1]]
    device = model[0].weight.device
    mean, std = torch.tensor([IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD], device=device)
    with torch.inference_mode():
        parts = [
            model(((part.to(device) / 255 - mean) / std).permute(0, 3, 1, 2))
            for part in torch.from_numpy(images).split(batch)
        ]
        return torch.cat(parts).permute(0, 2, 3, 1).flatten(1).cpu().numpy()


def _with_own_threads(images, batch, blocks):
    return timed(lambda: peer_features(images, batch, CORES, blocks), repeats=1)


def fastest_peer(images, blocks=5):
    """The peer's seconds, with its own threads or a process per core, and its features."""
    on_cpu = jax.default_backend() == "cpu"
    threaded = in_new_process(_with_own_threads, images, 8 if on_cpu else 32, blocks)
    seconds = [threaded.seconds]
    with processes() as pool:
        for batch in (1, 8) if on_cpu else ():
            run = functools.partial(peer_features, batch=batch, threads=1, blocks=blocks)
            shares = np.array_split(images, CORES)
            seconds.append(timed(lambda: list(pool.map(run, shares)), repeats=1).seconds)  # noqa: B023
    return min(seconds), threaded.result


def pipeline(blocks=5):
    frames = VggFrames(weights="", preprocessing="imagenet", blocks=blocks, stride=1, mirror=False)
    params = convolution_params(in_new_process(peer_weights), blocks)
    return Pipeline(frames, FaceSettings(), (params,))


def measure(case):
    side, count = case
    images = np.random.default_rng(0).integers(0, 256, (count, side, side, 3), np.uint8)
    compute = pipeline().compute
    ours = timed(lambda: compute([images])[0][:, 0])
    seconds, expected = fastest_peer(images)
    error = abs(ours.result - expected).max() / abs(expected).max()
    work = f"VGG-16's convolutions on {side}×{side}, per image"
    return row(work, ours, seconds, count, f"within {error:.0e} of the largest feature")
