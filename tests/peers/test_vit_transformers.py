"""ViT and DINOv2 against the transformers library, with the real weights."""

import numpy as np
import pytest
from flax import nnx
from PIL import Image
from skimage import data

import jfer
from jfer.methods.transformers.hub_classifier import open_classifier

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
pytestmark = [
    pytest.mark.usefixtures("optimised"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),  # of what transformers imports
]


def portrait(side):
    return np.array(Image.fromarray(data.astronaut()[30:230, 120:320]).resize((side, side)))


def tokens_of_both(source, side):
    processor = transformers.AutoImageProcessor.from_pretrained(source)
    pixels = processor(portrait(side), do_resize=False, do_center_crop=False, return_tensors="pt")
    with torch.inference_mode():
        expected = transformers.AutoModel.from_pretrained(source)(**pixels).last_hidden_state
    network = jfer.load_transformer(source, size=side)
    return nnx.jit(type(network).__call__)(network, portrait(side)[None]), expected.numpy()


def logits_of_both(source, side):
    processor = transformers.AutoImageProcessor.from_pretrained(source)
    model = transformers.AutoModelForImageClassification.from_pretrained(source)
    with torch.inference_mode():
        expected = model(**processor(portrait(side), return_tensors="pt")).logits[0].numpy()
    ready = open_classifier(source, {"face.size": side})
    (features,) = ready.pipeline.compute([portrait(side)[None]])
    return features[: len(ready.labels)], expected


# At 112 pixels, transformers' own float32 is 1.3e-4 from its float64 in a few patch tokens.
@pytest.mark.parametrize(("side", "patch_tolerance"), [(112, 2.5e-4), (224, 1e-4)])
def test_dinov2_gives_the_same_tokens(side, patch_tolerance):
    found, expected = tokens_of_both("facebook/dinov2-small", side)
    np.testing.assert_allclose(found[:, 0], expected[:, 0], rtol=0, atol=1e-4)
    np.testing.assert_allclose(found, expected, rtol=0, atol=patch_tolerance)


def test_vit_gives_the_same_logits():
    found, expected = logits_of_both("google/vit-base-patch16-224", 224)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("gated", [False, True])
def test_a_dinov2_classifier_that_transformers_saved_gives_the_same_logits(gated, tmp_path):
    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=24,
        num_hidden_layers=2,
        num_attention_heads=3,
        image_size=70,
        initializer_range=0.2,
        num_labels=5,
        qkv_bias=gated,
        use_swiglu_ffn=gated,
    )
    transformers.Dinov2ForImageClassification(config).save_pretrained(tmp_path)
    steps = transformers.BitImageProcessor(size={"shortest_edge": 49}, crop_size=42)
    steps.save_pretrained(tmp_path)
    np.testing.assert_allclose(*logits_of_both(tmp_path, 49), rtol=0, atol=1e-4)
    # transformers rounds the pixels that it resizes, and jfer does not.
    np.testing.assert_allclose(*logits_of_both(tmp_path, 64), rtol=0, atol=0.03)
