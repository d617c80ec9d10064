"""ViT and DINOv2 against a plain NumPy form, and their files. tests/peers has the real weights."""

import json
from unittest.mock import Mock

import cv2
import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from safetensors.numpy import load_file, save_file
from scipy import special, stats
from tiny_transformers import (
    HEADS,
    LAYER_NAMES,
    MEAN,
    PATCH,
    SIDE,
    STD,
    WIDTH,
    draw_weights,
    write_transformer,
)

import jfer
from jfer.media.spans import Span
from jfer.store.transformer_files import TransformerFiles


def plain_tokens(kind, image):
    """One image's tokens after each block and the last norm, a patch and a head at a time."""
    weights, grid = draw_weights(kind), len(image) // PATCH

    def dense(name, values):
        return (
            values @ weights[f"{name}.weight"].reshape(-1, values.shape[1]).T
            + weights[f"{name}.bias"]
        )

    def norm(name, values):
        centred = values - values.mean(1, keepdims=True)
        standard = centred / np.sqrt(values.var(1, keepdims=True) + 1e-3)
        return standard * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    pixels = ((image / 255 - MEAN) / STD).transpose(2, 0, 1)
    tiles = [one.ravel() for row in np.split(pixels, grid, 1) for one in np.split(row, grid, 2)]
    patches = dense("embeddings.patch_embeddings.projection", np.array(tiles))
    first, *places = weights["embeddings.position_embeddings"][0]
    square = np.reshape(places, (SIDE // PATCH, -1, WIDTH))
    places = cv2.resize(square, (grid, grid), interpolation=cv2.INTER_CUBIC).reshape(-1, WIDTH)
    tokens = np.vstack([weights["embeddings.cls_token"][0] + first, patches + places])
    first_norm, second_norm, widen, narrow = LAYER_NAMES[kind]
    for block in ("encoder.layer.0", "encoder.layer.1"):
        seen = norm(f"{block}.{first_norm}", tokens)
        parts = [
            np.split(dense(f"{block}.attention.attention.{name}", seen), HEADS, 1)
            for name in ("query", "key", "value")
        ]
        heads = [special.softmax(q @ k.T / np.sqrt(q.shape[1]), 1) @ v for q, k, v in zip(*parts)]
        attended = dense(f"{block}.attention.output.dense", np.hstack(heads))
        tokens = tokens + attended * weights.get(f"{block}.layer_scale1.lambda1", 1)
        wide = dense(f"{block}.{widen}", norm(f"{block}.{second_norm}", tokens))
        hidden = dense(f"{block}.{narrow}", wide * stats.norm.cdf(wide))
        tokens = tokens + hidden * weights.get(f"{block}.layer_scale2.lambda1", 1)
        yield norm("layernorm", tokens)


@pytest.mark.parametrize(("kind", "side"), [("vit", SIDE), ("dinov2", 12)])
def test_tokens_equal_the_plain_form(kind, side, tmp_path, rng):
    network = jfer.load_transformer(write_transformer(tmp_path / "model", kind), size=side)
    images = rng.integers(256, size=(2, side, side, 3), dtype=np.uint8)
    expected = [list(plain_tokens(kind, image))[-1] for image in images]
    np.testing.assert_allclose(
        nnx.jit(type(network).__call__)(network, images), expected, atol=1e-4
    )


def test_a_clips_features_pool_the_class_token_and_the_cells(tmp_path, rng):
    folder = write_transformer(tmp_path / "model")
    extractor = jfer.TransformerFeatures(weights=str(folder), size=SIDE, blocks=[1, 2], grid=2)
    faces = rng.integers(256, size=(3, SIDE, SIDE), dtype=np.uint8)

    def describe(face):
        for tokens in plain_tokens("dinov2", np.dstack([face] * 3)):
            yield tokens[0]
            yield from tokens[1:].reshape(2, 2, 2, 2, WIDTH).mean((1, 3)).reshape(4, WIDTH)

    rows = np.array([np.concatenate([*describe(face)]) for face in faces])
    expected = np.concatenate([rows.mean(0), rows.std(0), rows[0] - rows[1]])
    found = jax.jit(extractor.__call__)(faces, *extractor.constants())
    np.testing.assert_allclose(found, expected, atol=2e-3)


@pytest.mark.parametrize(
    ("span", "frames", "expected"),
    [
        ((0, 0, 0), 8, [0]),
        ((0, 1, 1), 8, [1, 0]),
        ((10, 22, 40), 4, [22, 10, 30, 40]),
        ((10, 11, 40), 4, [11, 10, 30, 40]),
        ((10, 10, 40), 4, [10, 20, 30, 40]),
        ((10, 22, 40), 1, [22]),
    ],
)
def test_the_apex_is_picked_first_and_the_onset_second(span, frames, expected):
    assert jfer.TransformerFeatures(frames=frames).pick(Span(*span)) == expected


def test_weights_in_bfloat16_are_read(tmp_path):
    file = write_transformer(tmp_path / "model") / "model.safetensors"
    rounded = {name: array.astype(jnp.bfloat16) for name, array in load_file(file).items()}
    save_file(rounded, file)
    scale = TransformerFiles.open(str(file.parent)).params(SIDE)["norm"]["scale"]
    np.testing.assert_array_equal(scale, rounded["layernorm.weight"].astype(np.float32))


def edit_config(folder, **keys):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | keys))


def edit_weights(folder, name, array):
    weights = load_file(folder / "model.safetensors") | {name: array}
    save_file(
        {name: one for name, one in weights.items() if one is not None},
        folder / "model.safetensors",
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda at: (at / "model.safetensors").rename(at / "pytorch_model.bin"), "no pickled"),
        (lambda at: (at / "model.safetensors").write_bytes(b"\x80\x04"), "not a whole safetensors"),
        (lambda at: (at / "config.json").write_text("{"), "config.json: Invalid JSON"),
        (lambda at: edit_config(at, model_type="resnet"), "model_type is 'resnet'"),
        (lambda at: edit_config(at, hidden_act="relu"), "hidden_act is 'relu'"),
        (lambda at: edit_config(at, num_attention_heads=3), "not a ViT or DINOv2"),
        (lambda at: edit_weights(at, "layernorm.bias", None), "no array 'layernorm.bias'"),
        (lambda at: edit_weights(at, "layernorm.bias", np.ones(3)), "norm.bias has shape"),
    ],
)
def test_a_folder_that_cannot_be_run_is_explained(damage, message, tmp_path):
    damage(write_transformer(tmp_path / "model"))
    with pytest.raises(jfer.JferError, match=message):
        jfer.load_transformer("model", size=SIDE)


def test_a_size_that_is_not_in_whole_patches_is_refused(tmp_path):
    with pytest.raises(jfer.JferError, match="multiple of 4, such as 16"):
        jfer.load_transformer(write_transformer(tmp_path / "model"), size=18)


def test_without_a_network_the_error_says_which_files_to_put_where(tmp_path, monkeypatch):
    monkeypatch.setenv("JFER_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", Mock(side_effect=ConnectionError))
    folder = tmp_path / "weights" / "someone" / "model"
    with pytest.raises(jfer.JferError) as error:
        jfer.load_transformer("someone/model", size=SIDE)
    files = "config.json, preprocessor_config.json, model.safetensors"
    assert f"{files} from https://huggingface.co/someone/model" in str(error.value)
    assert f"save them in {folder}" in str(error.value)

    write_transformer(folder)
    assert jfer.load_transformer("someone/model", size=SIDE).sizes.width == WIDTH


def test_a_name_that_the_hub_does_not_know_is_not_blamed_on_the_network(monkeypatch):
    unknown = huggingface_hub.errors.RepositoryNotFoundError("401", response=Mock(headers={}))
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", Mock(side_effect=unknown))
    with pytest.raises(jfer.JferError, match="no public model on the hub"):
        jfer.load_transformer("someone/misspelt")
