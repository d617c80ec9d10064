"""EfficientNet's forward pass, beside timm in channels-last, on the same random weights."""

import functools

import numpy as np
lazy import jax
lazy import timm
lazy import torch
lazy from flax import nnx
lazy from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from benchmarks.timing import CORES, in_new_process, processes, row, timed
lazy import jfer
lazy from jfer.models import EfficientNet
lazy from jfer.models.efficientnet.weights import efficientnet_state

CASES = [("b3", 288, 32), ("b3", 112, 112), ("b0", 224, 64)]  # variant, side, images
BATCH, PEER_BATCHES = 8, (1, 8, 32)


@functools.cache
def peer_model(variant):
    """With statistics from a batch, since the initial ones let all activations fade to zero.

    The biases keep it nearly linear. Without them it is so chaotic that timm's own float32 and
    float64 results differ by a fifth.
    """
    torch.manual_seed(0)
    model = timm.create_model(f"efficientnet_{variant}", bn_momentum=1.0)
    with torch.no_grad():
        for layer in model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.bias.fill_(2)
        model(torch.randn(8, 3, 128, 128))
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return model.eval().to(device, memory_format=torch.channels_last)


def peer_weights(variant):
    return {name: value.cpu().numpy() for name, value in peer_model(variant).state_dict().items()}


def peer_features(images, variant, batch, threads):
    torch.set_num_threads(threads)
    model = peer_model(variant)
    device = model.conv_stem.weight.device
    mean, std = torch.tensor([IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD], device=device)
    with torch.inference_mode():
        parts = [
            model.forward_features(((part.to(device) / 255 - mean) / std).permute(0, 3, 1, 2))
            for part in torch.from_numpy(images).split(batch)
        ]
        return torch.cat(parts).mean((2, 3)).cpu().numpy()


def peer_with_own_threads(images, variant, batch):
    return timed(lambda: peer_features(images, variant, batch, CORES), repeats=1)


def measure(case):
    variant, side, count = case
    images = np.random.default_rng(0).integers(0, 256, (count, side, side, 3), np.uint8)
    state = efficientnet_state(in_new_process(peer_weights, variant), variant)
    structure = nnx.graphdef(nnx.eval_shape(lambda: EfficientNet(variant, rngs=nnx.Rngs(0))))

    def features(batch, state):
        return nnx.merge(structure, state)(batch).mean((1, 2))

    batched = images.reshape(-1, BATCH, side, side, 3)
    mapped = functools.partial(jfer.map_samples, features, batched, shared=(state,))
    ours = timed(lambda: np.concatenate(mapped()))

    on_cpu = jax.default_backend() == "cpu"
    batches = PEER_BATCHES[:2] if on_cpu else PEER_BATCHES[1:]
    with processes(1) as pool:
        peers = [pool.submit(peer_with_own_threads, images, variant, n).result() for n in batches]
    seconds = [peer.seconds for peer in peers]
    if on_cpu:
        with processes() as pool:
            for batch in batches:
                run = functools.partial(peer_features, variant=variant, batch=batch, threads=1)
                shares = np.array_split(images, CORES)
                seconds.append(timed(lambda: list(pool.map(run, shares)), repeats=2).seconds)  # noqa: B023

    error = abs(ours.result - peers[0].result).max() / abs(peers[0].result).max()
    work = f"EfficientNet-{variant.upper()} on {side}×{side}, per image"
    return row(work, ours, min(seconds), count, f"within {error:.0e} of the largest feature")
