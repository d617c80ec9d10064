"""Tiny ViTs and DINOv2s with random weights, saved as the transformers library saves them."""

import json

import numpy as np
from safetensors.numpy import save_file

WIDTH, HEADS, PATCH, SIDE = 8, 2, 4, 16
LABELS = ("Happy", "sad", "calm", "surprised")
MEAN, STD = (0.4, 0.5, 0.6), (0.2, 0.3, 0.25)
PROBE = {"face.size": SIDE, "backbone": {"size": SIDE, "blocks": [1, 2], "grid": 2, "frames": 3}}
FINETUNE = {
    "face.size": SIDE,
    "backbone": {"size": SIDE, "frozen": 1, "last": 2},
    "train": {"epochs": 20, "batch_size": 6, "learning_rate": 0.003},
}
LAYER_NAMES = {
    "vit": ("layernorm_before", "layernorm_after", "intermediate.dense", "output.dense"),
    "dinov2": ("norm1", "norm2", "mlp.fc1", "mlp.fc2"),
}


def draw_weights(kind):
    """Two blocks, under the names that the kind's files have."""
    rng, weights = np.random.default_rng(0), {}

    def add(name, *shape, scale=0.3, mean=0):
        weights[name] = rng.normal(mean, scale, shape).astype(np.float32)

    def add_layer(name, *shape):
        add(f"{name}.weight", *shape, mean=len(shape) == 1)
        add(f"{name}.bias", shape[0])

    add("embeddings.cls_token", 1, 1, WIDTH)
    add("embeddings.position_embeddings", 1, 1 + (SIDE // PATCH) ** 2, WIDTH)
    add_layer("embeddings.patch_embeddings.projection", WIDTH, 3, PATCH, PATCH)
    first_norm, second_norm, widen, narrow = LAYER_NAMES[kind]
    for block in ("encoder.layer.0", "encoder.layer.1"):
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            add_layer(f"{block}.attention.{name}", WIDTH, WIDTH)
        add_layer(f"{block}.{first_norm}", WIDTH)
        add_layer(f"{block}.{second_norm}", WIDTH)
        add_layer(f"{block}.{widen}", 3 * WIDTH, WIDTH)
        add_layer(f"{block}.{narrow}", WIDTH, 3 * WIDTH)
        for number in (1, 2) if kind == "dinov2" else ():
            add(f"{block}.layer_scale{number}.lambda1", WIDTH, mean=0.5)
    add_layer("layernorm", WIDTH)
    return weights


def write_transformer(folder, kind="dinov2", labels=(), **processor):
    """A model's folder, for images of `SIDE`. With labels it is an image classifier."""
    weights = draw_weights(kind)
    config = {"model_type": kind, "num_attention_heads": HEADS, "layer_norm_eps": 1e-3}
    if labels:
        shape = len(labels), WIDTH if kind == "vit" else 2 * WIDTH
        kernel = np.random.default_rng(1).normal(size=shape).astype(np.float32)
        weights = {f"{kind}.{name}": array for name, array in weights.items()}
        weights |= {"classifier.weight": kernel, "classifier.bias": kernel[:, 0].copy()}
        config["id2label"] = dict(enumerate(labels))
    steps = {"size": {"height": SIDE, "width": SIDE}, "image_mean": MEAN, "image_std": STD}
    folder.mkdir(parents=True)
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text(json.dumps(steps | processor))
    return folder
