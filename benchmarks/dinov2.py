"""DINOv2-small's forward pass, beside transformers with fused attention, on the same weights."""

import functools
import json
import tempfile
from pathlib import Path

import numpy as np
lazy import jax
lazy import torch
lazy import transformers

from benchmarks.timing import CORES, in_new_process, processes, row, timed_in_turns
lazy from jfer.config import FaceSettings
lazy from jfer.extraction.pipeline import Pipeline
lazy from jfer.extraction.transformer_features import TransformerFeatures

CASES = [(112, 96), (224, 16)]  # side, images

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def write_random_model(folder, side):
    """The positions are those of this side, so that the peer need not resize them in each call."""
    torch.manual_seed(0)
    config = transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=side)
    transformers.utils.logging.disable_progress_bar()
    transformers.Dinov2Model(config).save_pretrained(folder)
    steps = {"image_mean": MEAN, "image_std": STD}
    Path(folder, "preprocessor_config.json").write_text(json.dumps(steps))


@functools.cache
def peer_model(folder):
    transformers.utils.logging.disable_progress_bar()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return transformers.Dinov2Model.from_pretrained(folder, attn_implementation="sdpa").to(device)


def peer_features(images, folder, batch, threads):
    """Each image's class token, and the mean of its patches."""
    torch.set_num_threads(threads)
    model, rows = peer_model(folder), []
    mean, std = torch.tensor([MEAN, STD], device=model.device)
    with torch.inference_mode():
        for part in torch.from_numpy(images).split(batch):
            pixels = ((part.to(model.device) / 255 - mean) / std).permute(0, 3, 1, 2)
            tokens = model(pixels).last_hidden_state
            rows.append(torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], dim=1))
        return torch.cat(rows).cpu().numpy()


def peers(pool, single, images, folder):
    """The peer with its own threads and, on a CPU, with a process per core."""
    on_cpu = jax.default_backend() == "cpu"
    run = functools.partial(peer_features, folder=folder, batch=8 if on_cpu else len(images))

    def threaded():
        return single.submit(run, images, threads=CORES).result()

    def apart():
        return list(pool.map(functools.partial(run, threads=1), np.array_split(images, CORES)))

    return [threaded, apart] if on_cpu else [threaded]


def measure(case):
    side, count = case
    images = np.random.default_rng(0).integers(0, 256, (count, side, side, 3), np.uint8)
    with tempfile.TemporaryDirectory() as folder, processes() as pool, processes(1) as single:
        in_new_process(write_random_model, folder, side)
        extractor = TransformerFeatures(
            weights=folder, size=side, rgb=True, blocks=[12], grid=1, frames=1
        )
        compute = Pipeline(extractor, FaceSettings(), extractor.constants()).compute
        ours, *theirs = timed_in_turns(
            lambda: np.stack(compute(images[:, None])), *peers(pool, single, images, folder)
        )
    expected = theirs[0].result
    error = abs(ours.result - expected).max() / abs(expected).max()
    agreement = f"within {error:.0e} of the largest feature, as float16"
    seconds = min(one.seconds for one in theirs)
    return row(f"DINOv2-small on {side}×{side}, per image", ours, seconds, count, agreement)
