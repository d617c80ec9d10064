"""From the files that the transformers library writes to the arrays of a `VisionTransformer`."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
import pydantic
from jaxtyping import Float
from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt

from jfer.models.vit.network import hidden_parts
from jfer.types import Tree

MOST_LABELS = 100_000

# ViT and DINOv2 name the same layers differently, and so does a state dict that was saved by hand.
_SPELLINGS = (
    (r"^(vit|dinov2)\.", ""),
    (r"^(encoder\.layer|layers)\.", "blocks."),
    (r"attention\.(attention\.query|q_proj)", "query"),
    (r"attention\.(attention\.key|k_proj)", "key"),
    (r"attention\.(attention\.value|v_proj)", "value"),
    (r"attention\.(output\.dense|o_proj)", "merge"),
    (r"intermediate\.dense|mlp\.(fc1|weights_in)", "widen"),
    (r"output\.dense|mlp\.(fc2|weights_out)", "narrow"),
    ("layernorm_before", "norm1"),
    ("layernorm_after", "norm2"),
)


class ModelConfig(pydantic.BaseModel, frozen=True):
    """What jfer reads of `config.json`. The arrays' shapes tell the rest."""

    model_type: Literal["vit", "dinov2"]
    num_attention_heads: PositiveInt = 12
    hidden_act: Literal["gelu"] = "gelu"
    layer_norm_eps: PositiveFloat | None = None
    id2label: dict[int, str] = Field({}, max_length=MOST_LABELS)
    problem_type: str | None = None

    @property
    def epsilon(self) -> float:
        """That of the layer norms."""
        return self.layer_norm_eps or {"vit": 1e-12, "dinov2": 1e-6}[self.model_type]


def _one_side(size: Any) -> Any:
    """A size is a number, or a table such as `{"height": 224, "width": 224}`."""
    if not isinstance(size, Mapping):
        return size
    sides = {side for name, side in size.items() if side and name != "longest_edge"}
    if len(sides) != 1:
        raise ValueError("only square images are supported")
    return sides.pop()


def _per_channel(value: Any) -> Any:
    return value if isinstance(value, list) else [value] * 3


type _Side = Annotated[int, Field(ge=1, le=1024), BeforeValidator(_one_side)]
type _Channels[Value] = Annotated[tuple[Value, Value, Value], BeforeValidator(_per_channel)]


class Preprocessing(pydantic.BaseModel, frozen=True, allow_inf_nan=False):
    """What jfer reads of `preprocessor_config.json`, with the defaults of ViT's processor."""

    size: _Side = 224
    resample: Literal[0, 1, 2, 3, 4, 5] = 2  # Pillow's numbers, of which 2 is bilinear
    do_center_crop: bool | None = False
    crop_size: _Side | None = None
    do_rescale: bool = True
    rescale_factor: PositiveFloat = 1 / 255
    do_normalize: bool = True
    image_mean: _Channels[float] = (0.5, 0.5, 0.5)
    image_std: _Channels[PositiveFloat] = (0.5, 0.5, 0.5)

    @property
    def side(self) -> int:
        """The side of the images that reach the network."""
        return self.crop_size if self.do_center_crop and self.crop_size else self.size

    def mean_and_scale(self) -> tuple[Float[np.ndarray, " 3"], Float[np.ndarray, " 3"]]:
        """What standardises pixels from 0 to 255."""
        factor = self.rescale_factor if self.do_rescale else 1
        if not self.do_normalize:
            return np.zeros(3), np.full(3, 1 / factor)
        return np.divide(self.image_mean, factor), np.divide(self.image_std, factor)


def _bicubic_matrix(old: int, new: int) -> Float[np.ndarray, "new old"]:
    """PyTorch's bicubic resizing of one axis, which has a = −0.75 and no antialiasing."""
    places = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(places).astype(int)[:, None] + np.arange(-1, 3)
    distances = np.abs(places[:, None] - taps)
    near = np.polyval([1.25, -2.25, 0, 1], distances)
    far = np.polyval([-0.75, 3.75, -6, 3], distances)
    weights = np.where(distances <= 1, near, far)
    return np.einsum("nt,nto->no", weights, np.eye(old)[taps.clip(0, old - 1)])


def _positions(arrays: Mapping[str, np.ndarray], grid: int) -> Float[np.ndarray, "T D"]:
    """The class token, and the patches' positions on a grid of that side."""
    (stored,) = arrays["embeddings.position_embeddings"]
    old = math.isqrt(len(stored) - 1)
    resize = _bicubic_matrix(old, grid)
    square = stored[1:].reshape(old, old, -1)
    resized = np.einsum("ij,kl,jld->ikd", resize, resize, square, optimize=True)
    first = stored[:1] + arrays["embeddings.cls_token"][0]
    return np.concatenate([first, resized.reshape(grid**2, -1)])


def _linear(arrays: Mapping[str, np.ndarray], name: str) -> dict[str, np.ndarray]:
    kernel = arrays[f"{name}.weight"]
    return {"kernel": kernel.T, "bias": arrays.get(f"{name}.bias", np.zeros(len(kernel)))}


def _norm(arrays: Mapping[str, np.ndarray], name: str, epsilon: float) -> Tree:
    return {"scale": arrays[f"{name}.weight"], "bias": arrays[f"{name}.bias"], "epsilon": epsilon}


def _hidden_layer(widen: Tree, narrow: Tree) -> Tree:
    """The arrays of each `HiddenPart`. A gated layer has all its gates, and then all its values."""
    hidden, width = narrow["kernel"].shape
    parts = np.arange(hidden).reshape(hidden_parts(width, hidden), -1)

    def of_units(array: np.ndarray, units: np.ndarray) -> np.ndarray:
        rows = array.shape[:-1]
        return array.reshape(*rows, -1, hidden).take(units, axis=-1).reshape(*rows, -1)

    return {
        index: {
            "widen": {name: of_units(array, units) for name, array in widen.items()},
            "narrow": {"kernel": narrow["kernel"][units]},
        }
        for index, units in enumerate(parts)
    }


def _block(arrays: Mapping[str, np.ndarray], name: str, heads: int, epsilon: float) -> Tree:
    parts = [_linear(arrays, f"{name}.{part}") for part in ("query", "key", "value")]
    widen, narrow = _linear(arrays, f"{name}.widen"), _linear(arrays, f"{name}.narrow")
    ones = np.ones(len(parts[0]["kernel"]))
    return {
        "attention_norm": _norm(arrays, f"{name}.norm1", epsilon),
        "attention": {"kernel": np.hstack([part["kernel"] for part in parts])},
        "attention_bias": np.stack([part["bias"].reshape(heads, -1) for part in parts]),
        "merge": _linear(arrays, f"{name}.merge"),
        "attention_gain": arrays.get(f"{name}.layer_scale1.lambda1", ones),
        "hidden_norm": _norm(arrays, f"{name}.norm2", epsilon),
        "hidden": _hidden_layer(widen, narrow),
        "hidden_bias": narrow["bias"],
        "hidden_gain": arrays.get(f"{name}.layer_scale2.lambda1", ones),
    }


def _respelt(name: str) -> str:
    for pattern, spelling in _SPELLINGS:
        name = re.sub(pattern, spelling, name)
    return name


def _as_float32(tree: Tree) -> Tree:
    if isinstance(tree, dict):
        return {name: _as_float32(part) for name, part in tree.items()}
    return np.array(tree, np.float32, order="C")


def transformer_params(
    weights: Mapping[str, np.ndarray],
    *,
    heads: int,
    epsilon: float,
    preprocessing: Preprocessing,
    side: int,
) -> Tree:
    """The arrays of a `VisionTransformer` for images of that side, in whole patches.

    Raises:
        KeyError: with the name of an array that is missing.
        ValueError: if the arrays do not fit together.
    """
    arrays = {_respelt(name): np.asarray(array, np.float32) for name, array in weights.items()}
    projection = arrays["embeddings.patch_embeddings.projection.weight"]
    width, channels, patch, patch_width = projection.shape
    if channels != 3 or patch != patch_width:
        raise ValueError("its patches must be square, with three channels")
    count = sum(name.endswith(".norm1.weight") for name in arrays)
    mean, scale = preprocessing.mean_and_scale()
    params = {
        "pixel_mean": mean,
        "pixel_scale": scale,
        "patches": {
            "kernel": projection.transpose(2, 3, 1, 0).reshape(-1, width),
            "bias": arrays["embeddings.patch_embeddings.projection.bias"],
        },
        "positions": _positions(arrays, max(1, side // patch)),
        "blocks": {i: _block(arrays, f"blocks.{i}", heads, epsilon) for i in range(max(1, count))},
        "norm": _norm(arrays, "layernorm", epsilon),
    }
    return _as_float32(params)


def classifier_params(weights: Mapping[str, np.ndarray]) -> Tree:
    """The `kernel` and `bias` of an image classifier's last layer."""
    return _as_float32(_linear(weights, "classifier"))
